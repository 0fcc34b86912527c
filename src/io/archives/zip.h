#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"
#include "rushlight/bytes.h"

namespace rushlight::io {

struct ZipEntry {
  std::string name;
  Bytes content;
};

/// The entries in order. One that is not compressed is a slice of `archive`, and not a copy.
std::vector<ZipEntry> read_zip(const Bytes& archive);

/// Reads the entries that `read_zip` does not, and throws if one is damaged. `done` gets each in turn.
void verify_zip(const Bytes& archive, FunctionRef<void(const Bytes&)> done);

/// An archive without compression or dates.
std::string write_zip(const std::vector<ZipEntry>& entries);

}  // namespace rushlight::io
