#pragma once

// The standard streams.

#include <cstdint>
#include <string_view>

namespace rushlight::os {

enum class Stream : uint8_t { kInput, kOutput, kError };

bool is_terminal(Stream stream);

/// From now on only `print` reaches the standard output. What libraries print goes to the standard error.
void reserve_standard_output();

/// Writes to the standard output without a buffer, or throws.
void print(std::string_view text);

// By default the system ends the process at these two. From now on the write fails instead.
void survive_file_size_limit();
void survive_closed_pipe();

}  // namespace rushlight::os
