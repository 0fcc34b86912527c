#pragma once

#include <string_view>

namespace rushlight::format {

enum class FileKind : unsigned char { kOther, kPte, kPt2 };

struct Identity {
  FileKind kind;
  /// Completes "it is ...", with advice on how to get from there to a program that runs.
  std::string_view description;
};

/// Guesses what a file is, so that an error can say more than that it is the wrong one.
Identity identify(std::string_view content);

/// How much of a `.pte` or `.ptd` file comes before its segments, by its unchecked header. It is 0 for
/// others.
size_t table_bytes(std::string_view content);

}  // namespace rushlight::format
