#pragma once

// Operators that only a back end can run: shaders, and what users' passes make.

#include "compiler/quantize/trial.h"
#include "rushlight/compiler.h"

namespace rushlight::driver {

/// For the importer. A shader's kernel has the name of its operator.
std::map<std::string, std::string> kernel_names(const CompileOptions& options);

/// A slip in the name of an ATen operator would leave the built-in one in use without a word.
void refuse_unused_overrides(const std::list<ir::Graph>& methods, const CompileOptions& options);

/// A trial runs on this machine's CPU, and its shaders on this machine's Vulkan driver.
compiler::StandIns stand_ins();

/// Throws if such an operator is left for the CPU.
void refuse_unplaced(const ir::Graph& method);

}  // namespace rushlight::driver
