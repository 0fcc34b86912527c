#pragma once

#include <filesystem>
#include <vector>

#include "base/function_ref.h"
#include "rushlight/bytes.h"

namespace rushlight::host {

/// Maps a file read-only, or reads it whole if it is a pipe.
Bytes map_file(const std::filesystem::path& path);

/// Maps part of an open file. The descriptor stays the caller's.
Bytes map_part(int descriptor, int64_t offset, int64_t size);

/// If the bytes are of a mapped file, they take no memory until they are read again.
void release_pages(const Bytes& bytes);

/// Throws if a file to write is also one to read, or is to be written twice. Empty paths count for nothing.
void refuse_overwriting(const std::vector<std::filesystem::path>& written,
                        const std::vector<std::filesystem::path>& read);

/// Writes under a temporary name and then renames, so that a failure leaves any earlier file as it was.
void write_file(const std::filesystem::path& path, std::string_view content);

/// Runs `change` while no other thread or process does so for a file in the same folder.
void while_locked(const std::filesystem::path& path, FunctionRef<void()> change);

}  // namespace rushlight::host
