#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace rushlight::os {

/// Reading a mapped page that its file no longer has raises SIGBUS. While one of these lives, such pages of
/// its range read as zeros instead. Any other SIGBUS goes to the handler that the process had before.
class ZeroPages {
 public:
  /// It starts at a page.
  explicit ZeroPages(std::span<std::byte> range);
  ZeroPages(const ZeroPages&) = delete;
  ZeroPages& operator=(const ZeroPages&) = delete;
  ~ZeroPages();

  bool were_read() const { return entry_->was_read; }

  /// The handler walks a list of these without a lock, so they are used again and never freed.
  struct Entry {
    std::atomic<bool> is_taken = true;
    std::atomic<bool> was_read = false;
    std::atomic<std::byte*> start = nullptr;
    std::atomic<size_t> size = 0;
    Entry* next = nullptr;
  };

 private:
  Entry* entry_;
};

}  // namespace rushlight::os
