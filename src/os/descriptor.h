#pragma once

// POSIX's files. Only the sources of `os` and `process` include this.

#include <sys/stat.h>
#include <unistd.h>

#include "base/throw.h"
#include "os/inputs.h"

namespace rushlight::os {

struct Descriptor {
  const int number;

  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

[[noreturn]] inline void fail_to(std::string_view verb, const std::filesystem::path& path, int code = errno) {
  fail(ErrorKind::kFailure, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(code));
}

inline int64_t nanoseconds(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

inline InputFile describe(const std::filesystem::path& path, const struct stat& facts) {
  return {path,
          facts.st_dev,
          facts.st_ino,
          facts.st_size,
          nanoseconds(facts.st_mtim),
          nanoseconds(facts.st_ctim)};
}

/// Returns whether all of it was written. If not, `errno` says why.
inline bool write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = write(descriptor, content.data(), content.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) content.remove_prefix(count);
  }
  return true;
}

/// Returns whether all of the bytes were there.
inline bool read_at(int descriptor, int64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    offset += count;
    bytes = bytes.subspan(count);
  }
  return true;
}

}  // namespace rushlight::os
