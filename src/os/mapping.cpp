#include "os/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <thread>

#include "base/arithmetic.h"
#include "format/identify.h"
#include "os/descriptor.h"
#include "os/platform.h"

namespace rushlight::os {

/// Reading a mapped page that its file no longer has raises SIGBUS. In these ranges such a page reads as
/// zeros instead, and any other SIGBUS goes to the earlier handler. Ours walks the list without a lock, so
/// entries are reused and never freed.
struct GuardedRange {
  std::atomic<bool> is_taken = true;
  std::atomic<bool> was_read = false;
  std::atomic<std::byte*> start = nullptr;
  std::atomic<size_t> size = 0;
  GuardedRange* next = nullptr;
};

namespace {

std::atomic<GuardedRange*> ranges = nullptr;
struct sigaction earlier;
size_t page_bytes = 0;

bool put_zeros_at(const void* address) {
  for (GuardedRange* range = ranges; range != nullptr; range = range->next) {
    std::byte* const start = range->start;
    const size_t size = range->size;
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= size || range->start != start) continue;
    range->was_read = true;
    // The pages after it are gone too.
    const size_t kept = offset - offset % page_bytes;
    return mmap(start + kept, size - kept, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
           MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* facts, void* context) {
  const int code = errno;
  const bool is_fault = facts->si_code > 0;
  const bool had_handler = earlier.sa_handler != SIG_DFL && earlier.sa_handler != SIG_IGN;
  if (is_fault && put_zeros_at(facts->si_addr)) {
    errno = code;
  } else if (had_handler && (earlier.sa_flags & SA_SIGINFO) != 0) {
    earlier.sa_sigaction(number, facts, context);
  } else if (had_handler) {
    earlier.sa_handler(number);
  } else if (is_fault || earlier.sa_handler == SIG_DFL) {
    static_cast<void>(signal(number, SIG_DFL));
    static_cast<void>(raise(number));
  }
}

int install_handler() {
  struct sigaction ours {};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  page_bytes = sysconf(_SC_PAGESIZE);
  return sigaction(SIGBUS, &ours, &earlier);
}

GuardedRange* take_range() {
  // Only once: a handler that the app sets later may pass the signal on to ours.
  [[maybe_unused]] static const int kInstalled = install_handler();
  for (GuardedRange* range = ranges; range != nullptr; range = range->next) {
    if (!range->is_taken.exchange(true)) return range;
  }
  auto* range = new GuardedRange{.next = ranges};
  while (!ranges.compare_exchange_weak(range->next, range)) {
  }
  return range;
}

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
  if (guard_ != nullptr) {
    guard_->start = nullptr;
    guard_->is_taken = false;
  }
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
  GuardedRange* guard = mapping->guard_ = take_range();
  guard->was_read = false;
  guard->size = pages.size();
  guard->start = pages.data();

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
  if (guard_->was_read || fstat(descriptor_, &now) != 0 || now.st_size != file_.bytes) return false;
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
