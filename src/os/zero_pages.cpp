#include "os/zero_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>

namespace rushlight::os {
namespace {

using Entry = ZeroPages::Entry;

std::atomic<Entry*> entries = nullptr;
struct sigaction earlier;
size_t page_bytes = 0;

bool put_zeros_at(const void* address) {
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    std::byte* const start = entry->start;
    const size_t size = entry->size;
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (start == nullptr || offset >= size || entry->start != start) continue;
    entry->was_read = true;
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

Entry* take_entry() {
  for (Entry* entry = entries; entry != nullptr; entry = entry->next) {
    if (!entry->is_taken.exchange(true)) return entry;
  }
  auto* entry = new Entry{.next = entries};
  while (!entries.compare_exchange_weak(entry->next, entry)) {
  }
  return entry;
}

}  // namespace

ZeroPages::ZeroPages(std::span<std::byte> range) : entry_(take_entry()) {
  // Only once: a handler that the app sets later may pass the signal on to ours.
  [[maybe_unused]] static const int kInstalled = install_handler();
  entry_->was_read = false;
  entry_->size = range.size();
  entry_->start = range.data();
}

ZeroPages::~ZeroPages() {
  entry_->start = nullptr;
  entry_->is_taken = false;
}

}  // namespace rushlight::os
