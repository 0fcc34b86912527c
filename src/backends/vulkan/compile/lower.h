#pragma once

// From a partition's graph to the steps that the GPU has kernels for.

#include "ir/rewrite.h"

namespace rushlight::vulkan {

/// Every device can bind a buffer of so many bytes.
inline constexpr int64_t kLargestBuffer = 1 << 27;

void lower(ir::Graph& partition);

/// Halve the layers and tables whose weights some device could not bind.
ir::List<ir::Rule> weight_splitting();
/// Makes the GPU's own steps of matmuls and convolutions.
ir::Rule layer_lowering();
/// Joins elementwise functions to each other, to reductions, and to those layers.
void fuse_elementwise(ir::Graph& partition);

/// Attention, RoPE and recurrent layers.
ir::List<ir::Rule> sequence_lowering();
/// Makes each KV cache of a method plain state of this type.
void open_kv_caches(ir::Graph& method, DType dtype);

/// Keeps on the CPU the calls whose integers are likely to outgrow the GPU's.
void hold_wide_integers(ir::Graph& method);

}  // namespace rushlight::vulkan
