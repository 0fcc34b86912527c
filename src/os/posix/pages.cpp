#include "os/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/arithmetic.h"
#include "os/descriptor.h"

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

}  // namespace

Pages::Pages(int descriptor, int64_t offset, size_t size, const std::filesystem::path& name)
    : lead_(offset % sysconf(_SC_PAGESIZE)), guard_(take_range()) {
  void* start = mmap(nullptr, lead_ + size, PROT_READ, MAP_PRIVATE, descriptor, offset - lead_);
  if (start == MAP_FAILED) {
    guard_->is_taken = false;
    fail_to("map", name);
  }
  all_ = {static_cast<std::byte*>(start), lead_ + size};
  guard_->was_read = false;
  guard_->size = all_.size();
  guard_->start = all_.data();
}

Pages::~Pages() {
  guard_->start = nullptr;
  guard_->is_taken = false;
  munmap(all_.data(), all_.size());
}

// Writing to the mapped pages would copy them too, but truncating a file takes such copies away.
bool Pages::copy_first(size_t count, int descriptor, int64_t offset) {
  copied_ = round_up(static_cast<int64_t>(lead_ + count), static_cast<int64_t>(page_bytes));
  if (mmap(all_.data(), copied_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
      MAP_FAILED)
    throw std::bad_alloc();
  return read_at(descriptor, offset - static_cast<int64_t>(lead_),
                 all_.first(std::min(copied_, all_.size())));
}

bool Pages::has_holes() const { return guard_->was_read; }

void Pages::release(std::span<const std::byte> part) const {
  const size_t offset = part.data() - all_.data();
  const size_t first = std::max(offset - offset % page_bytes, copied_);
  if (first < offset + part.size()) madvise(&all_[first], offset + part.size() - first, MADV_DONTNEED);
}

}  // namespace rushlight::os
