#pragma once

// Payloads that are compiled already, as a JSON file describes them. See docs/accelerators.md.

#include "ir/graph.h"
#include "rushlight/compiler.h"

namespace rushlight::driver {

/// Whether it is such a file, or a payload with one beside it.
bool names_parts(const std::filesystem::path& path);

void import_parts(const std::filesystem::path& path, const CompileOptions& options, ir::Graph& graph);

}  // namespace rushlight::driver
