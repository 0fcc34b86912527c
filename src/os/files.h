#pragma once

#include <filesystem>

#include "base/function_ref.h"
#include "os/inputs.h"
#include "rushlight/bytes.h"

namespace rushlight::os {

/// Maps a large file read-only. A small one or a pipe is read whole.
Bytes map_file(const std::filesystem::path& path);

/// The same for part of an open file. The descriptor stays the caller's.
Bytes map_part(int descriptor, int64_t offset, int64_t size);

/// A file that people edit, without its byte order mark.
std::string read_text(const std::filesystem::path& path);

/// For after reading bytes. Throws if they are of a mapped file that has changed since it was opened.
void throw_if_changed(const Bytes& bytes);

/// If the bytes are of a mapped file, they take no memory until they are read again.
void release_pages(const Bytes& bytes);

/// Writes under a temporary name and then renames, so that a failure leaves any earlier file as it was.
/// It refuses to replace one of the thread's `Inputs`.
void write_file(const std::filesystem::path& path, std::string_view content);
/// The same, for bytes that may be of a mapped file.
void write_bytes(const std::filesystem::path& path, const Bytes& content);
/// The same, for a file that was read in order to add to it.
void update_file(const std::filesystem::path& path, const Bytes& content);

/// Runs `change` while no other thread or process does so for a file in the same folder.
void while_locked(const std::filesystem::path& path, FunctionRef<void()> change);
/// The same for long work, which holds up only others on the same file. It makes a hidden file beside that.
void with_lock_file(const std::filesystem::path& path, FunctionRef<void()> change);

}  // namespace rushlight::os
