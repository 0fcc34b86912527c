#pragma once

// Chooses the front end for each file.

#include "ir/graph.h"
#include "rushlight/compiler.h"

namespace rushlight::driver {

/// Whether it is a `.pte` file that needs compiling before we can run it.
bool is_executorchs(const Bytes& file);

/// Whether it is a `.pt2` file. A pipe is not looked into, since it can be read only once.
bool is_exported(const std::filesystem::path& path);

/// One for each method, where a source has no name.
std::vector<MethodSource> name_methods(const std::vector<MethodSource>& sources);

void import_method(const MethodSource& source, const CompileOptions& options, ir::Graph& graph);

// Payloads that are compiled already, as a JSON file describes them. See docs/accelerators.md.

/// Whether it is such a file, or a payload with one beside it.
bool names_parts(const std::filesystem::path& path);

void import_parts(const std::filesystem::path& path, const CompileOptions& options, ir::Graph& graph);

}  // namespace rushlight::driver
