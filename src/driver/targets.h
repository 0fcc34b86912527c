#pragma once

// The lists of targets and of runtimes.

#include "compiler/runtime.h"
#include "rushlight/compiler.h"

namespace rushlight::driver {

/// From any mix of upper and lower case.
std::string usual_name(const std::string& target);

/// Those before the CPU. Throws on a name or an option that does not exist.
ir::List<compiler::Accelerator> open_targets(const std::vector<Target>& targets);

/// It may change the accelerators' back ends.
std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                ir::List<compiler::Accelerator>& accelerators);

/// One model is quantized one way: that of the first accelerator that has integers.
compiler::TargetRules quantization_of(const std::vector<Target>& targets,
                                      const ir::List<compiler::Accelerator>& accelerators);

}  // namespace rushlight::driver
