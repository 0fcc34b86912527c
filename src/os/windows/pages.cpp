#include "os/pages.h"

#include "os/descriptor.h"
#include "os/windows/win32.h"

namespace rushlight::os {
namespace {

constexpr int64_t kViewBoundary = 64 << 10;
constexpr size_t kPageBytes = 4 << 10;

}  // namespace

Pages::Pages(int descriptor, int64_t offset, size_t size, const std::filesystem::path& name)
    : lead_(offset % kViewBoundary) {
  HANDLE section = CreateFileMappingW(handle_of(descriptor), nullptr, PAGE_WRITECOPY, 0, 0, nullptr);
  if (section == nullptr) fail_to("map", name, take_error());
  const uint64_t first = offset - lead_;
  void* start = MapViewOfFile(section, FILE_MAP_COPY, static_cast<DWORD>(first >> 32),
                              static_cast<DWORD>(first), lead_ + size);
  const int code = take_error();
  CloseHandle(section);
  if (start == nullptr) fail_to("map", name, code);
  all_ = {static_cast<std::byte*>(start), lead_ + size};
}

Pages::~Pages() { UnmapViewOfFile(all_.data()); }

bool Pages::copy_first(size_t count, int /*descriptor*/, int64_t /*offset*/) {
  copied_ = lead_ + count;
  volatile std::byte* const pages = all_.data();
  for (size_t at = 0; at < copied_; at += kPageBytes) pages[at] = pages[at];
  return true;
}

// Windows lets nobody shorten a mapped file.
bool Pages::has_holes() const { return false; }

// Unlocking pages that are not locked takes them out of the working set.
void Pages::release(std::span<const std::byte> part) const {
  VirtualUnlock(const_cast<std::byte*>(part.data()), part.size());
}

}  // namespace rushlight::os
