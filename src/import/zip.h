#pragma once

#include <string>
#include <vector>

#include "rushlight/bytes.h"

namespace rushlight::import {

struct ZipEntry {
  std::string name;
  Bytes content;
};

/// The entries in order. One that is not compressed is a slice of `archive`, and not a copy.
std::vector<ZipEntry> read_zip(const Bytes& archive);

/// An archive without compression or dates.
std::string write_zip(const std::vector<ZipEntry>& entries);

}  // namespace rushlight::import
