#pragma once

#include <atomic>

#include "runtime/memory.h"
#include "rushlight/bytes.h"

namespace rushlight::os {

/// The process's heap. Pages of a large block cost nothing until they are touched.
runtime::Memory& heap();

/// The heap, up to so many bytes at a time. Threads that allocate at once may pass the limit together.
class LimitedMemory final : public runtime::Memory {
 public:
  explicit LimitedMemory(int64_t limit);

  std::byte* allocate(size_t bytes) override;
  void release(std::byte* data, size_t bytes) override;
  int64_t limit() const { return limit_; }
  /// Throws if so much could never fit.
  void admit(int64_t bytes, std::string_view what) const;

 private:
  int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

/// Aligned memory that is filled in, and then shared as `Bytes`.
class Allocation {
 public:
  explicit Allocation(int64_t bytes);

  std::byte* data() const { return block_->data(); }
  Bytes first(size_t bytes) const { return {{data(), bytes}, block_}; }

 private:
  std::shared_ptr<runtime::Block> block_;
};

/// The same bytes, copied if they are not aligned to `kAlignment`.
Bytes aligned(Bytes bytes);

}  // namespace rushlight::os
