#pragma once

// Runs a program on another machine, by copying `rushlight-runner` and the files there.

#include "cli/commands.h"
#include "io/arrays/npy.h"
#include "rushlight/runtime.h"

namespace rushlight::cli {

std::vector<io::Array> run_on_device(const Request& request, const Program& program, const Signature& method,
                                     const std::vector<io::Array>& inputs);

/// What the runner reports for `check`, `record`, `bench` or `bench-json`.
Bytes report_from_device(std::string_view action, const Request& request, const Program& program,
                         const std::vector<io::Array>& inputs);

}  // namespace rushlight::cli
