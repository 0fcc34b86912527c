#pragma once

#include "compiler/backend.h"
#include "compiler/options.h"

namespace rushlight::qnn {

/// `soc` is such as "SM8650". Its payload is a context binary.
std::shared_ptr<const compiler::Backend> make_backend(std::string_view soc, compiler::Options& options,
                                                      bool is_for_executorch);

}  // namespace rushlight::qnn
