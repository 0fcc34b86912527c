#pragma once

#include "debug/report.h"

namespace rushlight::debug {

struct InspectOptions : Options {
  /// A folder for the delegates' payloads, unless empty.
  std::filesystem::path extract;
};

/// `Program::report`, and what the bytes are spent on.
Report summarize(const Program& program);

Report inspect(const Program& program, const InspectOptions& options);

/// Of ExecuTorch's file or a `.pt2` it gives what that holds, and then what it compiles to for the CPU.
Report inspect(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data,
               const InspectOptions& options);

}  // namespace rushlight::debug
