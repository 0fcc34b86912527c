#include "os/heap.h"

#include <algorithm>
#include <new>

#include "base/arithmetic.h"
#include "base/throw.h"
#include "os/platform.h"

namespace rushlight::os {
namespace {

// Huge pages spare the first run thousands of faults, and every run its misses in the TLB.
constexpr size_t kHugePage = size_t{2} << 20;

class Heap final : public runtime::Memory {
 public:
  std::byte* allocate(size_t bytes) override {
    // The system may promise more than it has, and then kill the process that uses it.
    if (bytes >= kHugePage && bytes > static_cast<uint64_t>(machine_memory())) return nullptr;
    void* data = bytes < kLarge ? operator new(bytes, kUsual, std::nothrow) : allocate_large(bytes);
    if (data != nullptr && bytes >= kHugePage) prefer_huge_pages(data, bytes - bytes % kHugePage);
    return static_cast<std::byte*>(data);
  }

  void release(std::byte* data, size_t bytes) override {
    if (bytes < kLarge) {
      operator delete(data, kUsual);
    } else {
      operator delete(reinterpret_cast<void**>(data)[-1]);
    }
  }

 private:
  static constexpr size_t kLarge = 128 << 10;
  static constexpr std::align_val_t kUsual{kAlignment};

  /// A block that glibc has aligned is too small to serve the same request again, so a process that keeps
  /// freeing and taking such blocks would grow. The start of the allocation stands before the data.
  static void* allocate_large(size_t bytes) {
    const size_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
    void* start = bytes <= SIZE_MAX - alignment ? operator new(bytes + alignment, std::nothrow) : nullptr;
    if (start == nullptr) return nullptr;
    void* data =
        static_cast<std::byte*>(start) + (alignment - reinterpret_cast<uintptr_t>(start) % alignment);
    static_cast<void**>(data)[-1] = start;
    return data;
  }
};

}  // namespace

runtime::Memory& heap() {
  static constinit Heap instance;
  return instance;
}

LimitedMemory::LimitedMemory(int64_t limit) : limit_(limit) {
  if (limit < 0) fail(ErrorKind::kInput, "memory_limit is {}, but cannot be negative", limit);
}

std::byte* LimitedMemory::allocate(size_t bytes) {
  std::byte* data =
      bytes <= static_cast<uint64_t>(std::max<int64_t>(limit_ - used_, 0)) ? heap().allocate(bytes) : nullptr;
  if (data != nullptr) used_ += static_cast<int64_t>(bytes);
  return data;
}

void LimitedMemory::release(std::byte* data, size_t bytes) {
  used_ -= static_cast<int64_t>(bytes);
  heap().release(data, bytes);
}

void LimitedMemory::admit(int64_t bytes, std::string_view what) const {
  if (bytes > limit_)
    fail(ErrorKind::kFailure, "out of memory: {} needs {} bytes, and the memory_limit is {}", what, bytes,
         limit_);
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

}  // namespace rushlight::os
