#pragma once

// The list of targets.

#include "compiler/partition/partition.h"
#include "rushlight/compiler.h"

namespace rushlight::driver {

/// Those before the CPU. Throws on a name or an option that does not exist.
ir::List<compiler::Accelerator> open_targets(const std::vector<Target>& targets,
                                             bool is_for_executorch = false);

/// One model is quantized one way: that of the first accelerator that has integers.
compiler::TargetRules quantization_of(const std::vector<Target>& targets,
                                      const ir::List<compiler::Accelerator>& accelerators);

/// By PyTorch's name, such as "float16", or the short one, such as "fp16".
std::optional<DType> float_type(std::string_view name);

}  // namespace rushlight::driver
