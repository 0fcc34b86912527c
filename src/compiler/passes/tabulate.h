#pragma once

// An elementwise function of one quantized tensor has few enough inputs to be computed for all at compile
// time.

#include "ir/ops.h"

namespace rushlight::compiler {

/// The `dequantize` of the one tensor that `x` is an elementwise function of, if it has one scale. Or null.
const ir::Node* sole_source(ir::Value x);

/// That function again, of `samples`.
ir::Value tabulate(ir::Value x, ir::Value samples);

}  // namespace rushlight::compiler
