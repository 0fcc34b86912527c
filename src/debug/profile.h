#pragma once

#include "debug/report.h"
#include "host/array.h"

namespace rushlight::debug {

struct ProfileOptions : Options {
  /// Made elsewhere. Without one, the method runs here.
  std::optional<Bytes> recording;
  /// A file for a Chrome trace, unless empty.
  std::filesystem::path trace;
};

/// Floats are random. Integers are zero, the one value that is safe as an index.
host::Arrays invent_inputs(const Signature& signature);

/// With a recording the inputs give only their shapes, and may be left out.
Report profile(const Program& program, const host::Arrays& inputs, const ProfileOptions& options);

}  // namespace rushlight::debug
