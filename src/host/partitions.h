#pragma once

// What a file says of its partitions.

#include "host/program.h"

namespace rushlight::host {

std::vector<Partition> read_partitions(const Program::Contents& contents, const plan::Plan& plan);

/// Writes the payload of a program that is one partition, and beside it the JSON that describes it. The path
/// `is_bare`.
void save_bare_graph(const Program& program, const std::filesystem::path& path);

/// Whether the ending is that of a target's payload.
bool is_bare(const std::filesystem::path& path);

}  // namespace rushlight::host
