#pragma once

// Parts of what `Program::report` says.

#include "base/json.h"
#include "host/program.h"

namespace rushlight::host {

/// Such as "12 kB".
std::string bytes_text(int64_t bytes);

/// A line for each call that runs on the CPU.
std::string describe_cpu_calls(const plan::Plan& plan);

Json json_of(const plan::Origin& origin);
Json json_of(const Partition& partition);
Json json_of(const Program& program);

}  // namespace rushlight::host
