#include "os/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>
#include <thread>

#include "base/arithmetic.h"
#include "format/container.h"
#include "format/data_file.h"
#include "os/platform.h"

namespace rushlight::os {
namespace {

/// A second change within one tick of the files' clock could leave the file's times as they are.
void wait_for_tick_after(const timespec& change) {
  while (nanoseconds(file_clock()) == nanoseconds(change))
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

template <class Header>
std::optional<Header> header_of(std::span<const std::byte> file) {
  Header header;
  if (file.size() < Header::kPosition + sizeof header) return std::nullopt;
  std::memcpy(&header, &file[Header::kPosition], sizeof header);
  return header.magic == Header::kMagic ? std::optional(header) : std::nullopt;
}

/// How much of a `.pte` or `.ptd` file comes before its segments. It is 0 for any other.
size_t table_bytes(std::span<const std::byte> file) {
  if (const auto header = header_of<format::ExtendedHeader>(file)) return header->program_bytes;
  const auto header = header_of<format::DataHeader>(file);
  return header ? header->table_start + header->table_bytes : 0;
}

}  // namespace

Mapping::Mapping(int descriptor, const struct stat& facts, std::string name)
    : file_(fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)),
      name_(std::move(name)),
      file_bytes_(facts.st_size),
      modified_(nanoseconds(facts.st_mtim)),
      changed_(nanoseconds(facts.st_ctim)) {
  if (file_.number < 0) fail_to("open", name_);
  wait_for_tick_after(facts.st_ctim);
}

Mapping::~Mapping() {
  zeros_.reset();
  if (!pages_.empty()) munmap(pages_.data(), pages_.size());
}

Bytes Mapping::map(int descriptor, const struct stat& facts, int64_t offset, size_t size, std::string name) {
  const std::shared_ptr<Mapping> mapping(new Mapping(descriptor, facts, std::move(name)), Unmap());
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t lead = offset % page;
  void* start = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, descriptor, offset - lead);
  if (start == MAP_FAILED) fail_to("map", mapping->name_);
  const std::span pages = mapping->pages_ = {static_cast<std::byte*>(start), lead + size};
  mapping->zeros_.emplace(pages);

  const Bytes bytes{pages.subspan(lead), mapping};
  if (const auto tables = static_cast<int64_t>(std::min(table_bytes(bytes.span), size)); tables > 0) {
    // Writing to the mapped pages would copy them too, but truncating a file takes such copies away.
    mapping->private_bytes_ = round_up(lead + tables, page);
    if (mmap(start, mapping->private_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
             -1, 0) == MAP_FAILED)
      fail_to("map", mapping->name_);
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
  if (zeros_->were_read() || fstat(file_.number, &now) != 0 || now.st_size != file_bytes_) return false;
  const int64_t modified = nanoseconds(now.st_mtim);
  const int64_t changed = nanoseconds(now.st_ctim);
  const bool is_modified = modified != modified_;
  if (!is_modified && changed == changed_) return true;

  // A write sets these two times, and `touch` all three. After a write the content proves nothing: more of it
  // may be on its way, or the old content may be back.
  if (is_modified && modified == changed && nanoseconds(now.st_atim) < modified) return false;
  wait_for_tick_after(now.st_ctim);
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
       name_);
}

void Mapping::release_pages(std::span<const std::byte> bytes) const {
  const size_t offset = bytes.data() - pages_.data();
  const size_t first = std::max(offset - offset % sysconf(_SC_PAGESIZE), private_bytes_);
  if (first < offset + bytes.size()) madvise(&pages_[first], offset + bytes.size() - first, MADV_DONTNEED);
}

}  // namespace rushlight::os
