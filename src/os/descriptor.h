#pragma once

// Open files, as each system's folder implements them. After a failure, `errno` says why.

#include <optional>
#include <span>

#include "base/function_ref.h"
#include "base/paths.h"
#include "base/throw.h"
#include "os/inputs.h"

namespace rushlight::os {

/// `kWrite` needs the file to be there, and `kCreate` not to be.
enum class Access : uint8_t { kRead, kWrite, kCreate };

struct Descriptor {
  /// Negative if it could not be opened.
  const int number;

  explicit Descriptor(int number) : number(number) {}
  Descriptor(const std::filesystem::path& path, Access access);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();
};

[[noreturn]] inline void fail_to(std::string_view verb, const std::filesystem::path& path, int code = errno) {
  fail(ErrorKind::kFailure, "cannot {} {}: {}", verb, to_utf8(path), std::generic_category().message(code));
}

std::optional<FileFacts> facts_of(int descriptor);
std::optional<FileFacts> facts_of(const std::filesystem::path& path);

/// The copy is none of the standard streams, and child processes do not get it.
int duplicate(int descriptor);

/// Windows and macOS refuse a single read or write of some gigabytes.
inline constexpr size_t kMostAtOnce = size_t{1} << 30;

/// Returns how many bytes came, which is zero at the end and negative after a failure.
int64_t read_some(int descriptor, std::span<char> bytes);
/// Returns whether all of the bytes were there.
bool read_at(int descriptor, int64_t offset, std::span<std::byte> bytes);
/// Returns whether all of it was written.
bool write_all(int descriptor, std::string_view content);
/// Returns whether what was written has reached the file system, or with `to_disk` the disk.
bool flush(int descriptor, bool to_disk);

/// Runs `change` while no other thread or process holds the lock file, which is there only meanwhile.
/// `target` is for messages.
void hold_lock_file(const std::filesystem::path& lock, const std::filesystem::path& target,
                    FunctionRef<void()> change);
void hold_folder(const std::filesystem::path& folder, FunctionRef<void()> change);

}  // namespace rushlight::os
