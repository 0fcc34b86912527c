// WebAssembly maps nothing, so all of it is a copy.

#include "os/pages.h"

#include "os/descriptor.h"
#include "os/heap.h"

namespace rushlight::os {

Pages::Pages(int descriptor, int64_t offset, size_t size, const std::filesystem::path& name)
    : all_(heap().allocate(size), size), lead_(0), copied_(size) {
  if (all_.data() == nullptr) throw std::bad_alloc();
  if (read_at(descriptor, offset, all_)) return;
  heap().release(all_.data(), copied_);
  fail_to("read", name);
}

Pages::~Pages() { heap().release(all_.data(), copied_); }

bool Pages::copy_first(size_t /*count*/, int /*descriptor*/, int64_t /*offset*/) { return true; }
bool Pages::has_holes() const { return false; }
void Pages::release(std::span<const std::byte> /*part*/) const {}

}  // namespace rushlight::os
