#pragma once

// A program's weights in a `.ptd` file, which several programs may share.

#include "host/program.h"

namespace rushlight::host {

/// The name in a `.ptd` file of the weights with this `weights_id`.
std::string weights_name(uint64_t id);

/// Throws unless one of the files has them.
Bytes find_weights(uint64_t id, const std::vector<DataSource>& data);

/// Adds the weights that `data` lacks to it, and writes the program without them to `path`.
void save_apart(const Program& program, const std::filesystem::path& path, const std::filesystem::path& data);

}  // namespace rushlight::host
