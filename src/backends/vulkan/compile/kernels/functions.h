#pragma once

// The elementwise functions, with the meanings of the CPU's. These throw for a kind that the GPU lacks.

#include "backends/vulkan/compile/kernels/kernel.h"

namespace rushlight::vulkan {

/// Vulkan's own division may be off by 2.5 in the last place, which a `floor` after it would show.
Scalar quotient(Scalar a, Scalar b);

Scalar unary_function(std::string_view kind, Scalar x, double alpha = 0, double beta = 0);

/// An int64 is held in 32 bits, and one that outgrows them fails the run. Unless it `wraps`, as narrower
/// types do.
Scalar binary_function(Kernel& kernel, std::string_view kind, Scalar a, Scalar b, bool wraps = false);

/// `steps::Quantize`, with the step's levels.
Scalar quantized(Kernel& kernel, Scalar x, Scalar inverse_scale, Scalar zero_point);

/// The step's `steps::WithStages`, and its quantizing if it has a scale.
Scalar run_stages(Kernel& kernel, Scalars operands);

/// The stages of a layer, and the store, for some neighbours along the `axis` of `out`. `sides` have its
/// shape, and `base_in` gives the place of those neighbours in each.
void finish_layer(Kernel& kernel, const Accessor& out, const List<Accessor>& sides,
                  FunctionRef<Scalar(const Accessor&)> base_in, int64_t axis, Scalar first, Scalars values,
                  Scalar is_wanted);

}  // namespace rushlight::vulkan
