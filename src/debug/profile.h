#pragma once

#include "debug/report.h"
#include "io/arrays/array.h"

namespace rushlight::debug {

struct ProfileOptions : Options {
  /// Made elsewhere. Without one, the method runs here.
  std::optional<Bytes> recording;
  /// A file for a Chrome trace, unless empty.
  std::filesystem::path trace;
};

/// Floats are random. Integers are zero, the one value that is safe as an index.
io::Arrays invent_inputs(const Signature& signature);

/// With a recording the inputs give only their shapes, and may be left out.
Report profile(const Program& program, const io::Arrays& inputs, const ProfileOptions& options);

}  // namespace rushlight::debug
