#include "host/heap.h"

#include <algorithm>
#include <new>

#include "base/arithmetic.h"
#include "base/throw.h"
#include "host/platform.h"

namespace rushlight::host {
namespace {

// Huge pages spare the first run thousands of faults, and every run its misses in the TLB.
constexpr size_t kHugePage = size_t{2} << 20;

class Heap final : public runtime::Memory {
 public:
  std::byte* allocate(size_t bytes) override {
    void* data = operator new(bytes, alignment(bytes), std::nothrow);
    if (data != nullptr && bytes >= kHugePage) prefer_huge_pages(data, bytes - bytes % kHugePage);
    return static_cast<std::byte*>(data);
  }

  void release(std::byte* data, size_t bytes) override { operator delete(data, alignment(bytes)); }

 private:
  static std::align_val_t alignment(size_t bytes) {
    return std::align_val_t{bytes >= kHugePage ? kHugePage : kAlignment};
  }
};

}  // namespace

runtime::Memory& heap() {
  static constinit Heap instance;
  return instance;
}

Allocation::Allocation(int64_t bytes) : block_(std::make_shared<runtime::Block>()) {
  throw_if_failed(block_->reserve(heap(), bytes));
}

Bytes aligned(Bytes bytes) {
  if (reinterpret_cast<uintptr_t>(bytes.data()) % kAlignment == 0) return bytes;
  const Allocation copy(static_cast<int64_t>(bytes.size()));
  std::ranges::copy(bytes.span, copy.data());
  return copy.first(bytes.size());
}

}  // namespace rushlight::host
