#pragma once

#include <filesystem>
#include <span>

namespace rushlight::os {

/// Part of a file, in the address space. Reading it never crashes, whatever others do to the file.
class Pages {
 public:
  /// `name` is for messages.
  Pages(int descriptor, int64_t offset, size_t size, const std::filesystem::path& name);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::span<const std::byte> bytes() const { return all_.subspan(lead_); }

  /// Turns the first bytes into a copy, which later changes to the file do not reach. Returns whether they
  /// were all there.
  bool copy_first(size_t count, int descriptor, int64_t offset);
  /// Whether a page that the file no longer has was read, as zeros.
  bool has_holes() const;
  /// They take no memory until they are read again.
  void release(std::span<const std::byte> part) const;

 private:
  /// It starts at a boundary of the system's, `lead_` bytes before the part.
  std::span<std::byte> all_;
  size_t lead_;
  size_t copied_ = 0;
  [[maybe_unused]] struct GuardedRange* guard_ = nullptr;
};

}  // namespace rushlight::os
