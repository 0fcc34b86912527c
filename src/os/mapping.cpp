#include "os/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <thread>

#include "base/arithmetic.h"
#include "format/identify.h"
#include "os/descriptor.h"
#include "os/platform.h"

namespace rushlight::os {
namespace {

/// A second change within one tick of the files' clock could leave the file's times as they are.
void wait_for_tick_after(int64_t change) {
  while (file_clock() == change) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

Mapping::Mapping(int descriptor, const InputFile& file)
    : file_(file),
      descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)),
      modified_(file.modified),
      changed_(file.changed) {
  if (descriptor_ < 0) fail_to("open", file.path);
  wait_for_tick_after(file.changed);
}

Mapping::~Mapping() {
  zeros_.reset();
  if (!pages_.empty()) munmap(pages_.data(), pages_.size());
  close(descriptor_);
}

Bytes Mapping::map(int descriptor, const InputFile& file, int64_t offset, size_t size) {
  const std::shared_ptr<Mapping> mapping(new Mapping(descriptor, file), Unmap());
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t lead = offset % page;
  void* start = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, descriptor, offset - lead);
  if (start == MAP_FAILED) fail_to("map", file.path);
  const std::span pages = mapping->pages_ = {static_cast<std::byte*>(start), lead + size};
  mapping->zeros_.emplace(pages);

  const Bytes bytes{pages.subspan(lead), mapping};
  if (const auto tables = static_cast<int64_t>(std::min(format::table_bytes(bytes.text()), size));
      tables > 0) {
    // Writing to the mapped pages would copy them too, but truncating a file takes such copies away.
    mapping->private_bytes_ = round_up(lead + tables, page);
    if (mmap(start, mapping->private_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
             -1, 0) == MAP_FAILED)
      fail_to("map", file.path);
    mapping->is_spoiled_ =
        !read_at(descriptor, offset - lead, pages.first(std::min(mapping->private_bytes_, pages.size())));
    mapping->throw_if_changed();
  }
  return bytes;
}

Mapping* Mapping::of(const Bytes& bytes) {
  return std::get_deleter<Unmap>(bytes.owner) != nullptr
             ? static_cast<Mapping*>(const_cast<void*>(bytes.owner.get()))
             : nullptr;
}

void Mapping::confirm_with(std::function<bool()> has_its_content) {
  if (!has_its_content_) has_its_content_ = std::move(has_its_content);
}

bool Mapping::is_intact() const {
  struct stat now {};
  if (zeros_->were_read() || fstat(descriptor_, &now) != 0 || now.st_size != file_.bytes) return false;
  const int64_t modified = nanoseconds(now.st_mtim);
  const int64_t changed = nanoseconds(now.st_ctim);
  const bool is_modified = modified != modified_;
  if (!is_modified && changed == changed_) return true;

  // A write sets mtime and ctime, and `touch` sets atime too. After a write, a checksum proves nothing: more
  // writes may follow, or the old content may have been restored since we read it.
  if (is_modified && modified == changed && nanoseconds(now.st_atim) < modified) return false;
  wait_for_tick_after(changed);
  if (has_its_content_ ? !has_its_content_() : is_modified) return false;
  modified_ = modified;
  changed_ = changed;
  return true;
}

void Mapping::throw_if_changed() const {
  if (!is_spoiled_ && is_intact()) return;
  is_spoiled_ = true;
  fail(ErrorKind::kFailure,
       "{} was overwritten or became unreadable while in use; load it again, and replace such a file by "
       "renaming a new one over it",
       file_.path.string());
}

void Mapping::release_pages(std::span<const std::byte> bytes) const {
  const size_t offset = bytes.data() - pages_.data();
  const size_t first = std::max(offset - offset % sysconf(_SC_PAGESIZE), private_bytes_);
  if (first < offset + bytes.size()) madvise(&pages_[first], offset + bytes.size() - first, MADV_DONTNEED);
}

}  // namespace rushlight::os
