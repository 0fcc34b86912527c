#pragma once

// What the kernels of the KV cache share.

#include "kernels/batch.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {

inline bool is_cache(const Tensor& x) {
  return x.rank == 4 && x.is_contiguous() && x.element_count() > 0 &&
         (x.dtype == DType::kFloat32 || x.dtype == DType::kFloat16 || x.dtype == DType::kUint8);
}

inline bool is_float_rows(const Tensor& x) {
  return x.rank == 3 && x.dtype == DType::kFloat32 && has_unit_stride(x, 2);
}

inline int64_t element(const Tensor& vector, int64_t i) {
  return vector.as<int64_t>()[i * vector.strides[0]];
}

/// Where the positions of a cache lie: in its own tensor, or in the pages of each row's conversation. A page
/// is laid out as a cache of `kPagePositions`.
class CachePlace {
 public:
  /// `cache` may be null, and then nothing is to be asked.
  CachePlace(const Call& call, const Tensor* cache) : cache_(cache), batch_(paged_batch(call)) {
    if (cache == nullptr) return;
    panels_ = batch_ != nullptr ? ceil_div(steps::kPagePositions, cache->sizes[3]) : cache->sizes[1];
    const Checked bytes =
        Checked(cache->sizes[0]) * panels_ * cache->sizes[2] * cache->sizes[3] * size_of(cache->dtype);
    if (batch_ != nullptr) part_ = batch_->find_part(*cache, bytes.ok() ? bytes.value() : kInt64Max);
  }

  bool exists() const { return cache_ != nullptr; }

  /// The first number of a position. It has no data if the conversation lacks the page.
  StridedSpan at(int64_t row, int64_t head, int64_t position) const {
    const StridedSpan start(batch_ != nullptr ? batch_->page(part_, row, position) : cache_->data,
                            cache_->dtype);
    if (start.data == nullptr) return start;
    if (batch_ != nullptr) position %= steps::kPagePositions;
    const int64_t panel = cache_->sizes[3];
    return start.at((head * panels_ + position / panel) * cache_->sizes[2] * panel + position % panel);
  }

 private:
  const Tensor* cache_;
  const Batch* batch_;
  int64_t panels_ = 0;
  int64_t part_ = -1;
};

}  // namespace rushlight::kernels
