#pragma once

// Calls of a method on arrays that own their memory.

#include "io/arrays/array.h"
#include "rushlight/runtime.h"

namespace rushlight::host {

/// Row-major copies of the tensors of these ports, as floats where a port is quantized.
io::Arrays copy_arrays(const std::vector<Port>& ports, std::span<const Tensor> tensors);

/// Copies, in which floats are integers where the ports are quantized.
io::Arrays as_inputs_of(const Signature& signature, const io::Arrays& inputs);

/// Leaves the inputs as they are. Floats go in and come out where ports are quantized.
io::Arrays run_on_copies(Method& method, const io::Arrays& inputs);

}  // namespace rushlight::host
