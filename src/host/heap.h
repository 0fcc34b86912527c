#pragma once

#include "runtime/memory.h"
#include "rushlight/bytes.h"

namespace rushlight::host {

/// The process's heap. Pages of a large block cost nothing until they are touched.
runtime::Memory& heap();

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

}  // namespace rushlight::host
