#include <cmath>

#include "kernels/cache.h"
#include "kernels/copy.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::kernels {
namespace {

/// `halves` has room for whole panels.
bool overflowed(const float* x, const uint16_t* halves, int64_t count) {
  constexpr uint16_t kExponent = 0x7c00;
  // The carry out of a full exponent finds the rare row that needs a closer look, four numbers at a time.
  constexpr uint64_t kEach = 0x0001000100010001;
  uint64_t carries = 0;
  for (int64_t k = 0; k < count; k += 4) {
    uint64_t four = 0;
    __builtin_memcpy(&four, halves + k, sizeof four);
    carries |= (four & kExponent * kEach) + 0x400 * kEach;
  }
  for (int64_t k = 0; (carries & 0x8000 * kEach) != 0 && k < count; ++k) {
    if ((halves[k] & kExponent) == kExponent && std::isfinite(x[k])) return true;
  }
  return false;
}

class CacheWrite : public steps::CacheWrite {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& out = binding.output();
    length_ = binding.get(kLength);
    RL_EXPECT(binding.get(kWindow) >= 0);
    RL_EXPECT(is_cache(out) && same_type(binding.input(kCache), out) && is_float_rows(x));
    RL_EXPECT(x.sizes[1] == out.sizes[0] && x.sizes[2] <= out.sizes[2] &&
              length_ <= out.sizes[1] * out.sizes[3]);
    RL_EXPECT(is_optional_vector(&binding.input(kIndex), x.sizes[0], DType::kInt64));
    to_float16_ = binding.microkernels.or_portable().function(micro::kToFloat16);
    quantize_ = binding.microkernels.or_portable().function(micro::kQuantize);
    row_ = binding.reserve_per_thread(Checked(round_up(x.sizes[2], kPanel)) * sizeof(uint16_t));
    return {};
  }

  void run(Call& call) const {
    const Tensor& x = call.input(kX);
    const Tensor& index = call.input(kIndex);
    const bool is_paged = paged_batch(call) != nullptr;
    for (int64_t i = 0; !is_paged && i < x.sizes[0]; ++i) {
      if (element(index, i) < 0 || element(index, i) >= length_)
        return call.fail(
            failure(ErrorKind::kInput, "position {} is outside a cache of {}", element(index, i), length_));
    }
    if (!is_paged && call.input(kCache).data != call.output().data)
      copy(call, call.input(kCache), call.output());
    if (x.element_count() == 0) return;
    const CachePlace place(call, &call.output());
    call.for_ranges(x.sizes[1], 4 * x.sizes[0] * x.sizes[2], [&](int64_t begin, int64_t end, int thread) {
      for (int64_t head = begin; head < end; ++head) {
        for (int64_t i = 0; i < x.sizes[0]; ++i) {
          const int64_t position = element(index, i);
          write(call, x.as<float>() + i * x.strides[0] + head * x.strides[1],
                place.at(i, head, position).data, position, thread);
        }
      }
    });
  }

 private:
  void write(Call& call, const float* row, void* first, int64_t position, int thread) const {
    if (first == nullptr) return call.fail(missing_page(position));
    const Tensor& out = call.output();
    const int64_t depth = call.input(kX).sizes[2];
    const int64_t panel = out.sizes[3];
    const auto spread = [&]<class T>(const T* from) {
      T* to = static_cast<T*>(first);
      if (panel == 1) {
        std::copy_n(from, depth, to);
      } else {
        for (int64_t k = 0; k < depth; ++k) to[k * panel] = from[k];
      }
    };
    if (out.dtype == DType::kFloat32) return spread(row);
    if (out.dtype == DType::kFloat16) {
      auto* halves = call.scratch<uint16_t>(row_, thread);
      to_float16_(row, halves, depth);
      if (!overflowed(row, halves, depth)) return spread(halves);
      return call.fail(
          failure(ErrorKind::kFailure,
                  "a key or value at position {} is beyond the 65504 that a float16 cache holds; "
                  "compile with a cache of float32 or int8",
                  position));
    }
    quantize_(row, 1, {call.scratch<uint8_t>(row_, thread), kCacheZeroPoint, 0, 255}, depth);
    spread(call.scratch<uint8_t>(row_, thread));
  }

  int64_t length_;
  FunctionOf<micro::kToFloat16> to_float16_;
  FunctionOf<micro::kQuantize> quantize_;
  Scratch row_;
};

}  // namespace

extern const Kernel kCacheWrite = define<CacheWrite>();

}  // namespace rushlight::kernels
