#pragma once

// The CPU's own primitives and rewrites. lower.cpp gives their order.

#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::cpu {

using compiler::as_channel_vector;
using compiler::open_layer;

/// Layers whose weights are in panels.
inline constexpr ir::Primitive kPackedMatmul{"packed_matmul", ir::Role::kCompute, &steps::Matmul::kStep};
inline constexpr ir::Primitive kPackedConv{"packed_conv", ir::Role::kCompute, &steps::Conv::kStep};

/// The caches get this type.
void lower_kv_caches(ir::Graph& graph, DType dtype);

ir::Rule last_token_slicing();

/// Moves residual additions and activations into the epilogues of layers of these primitives.
ir::List<ir::Rule> epilogue_fusions(const ir::List<const ir::Primitive*>& layers);
/// The attributes of a layer that applies this function.
ir::Attributes as_activation(const ir::Node& unary);

/// Repeats the channels of a convolution that has a few filters for each.
ir::Rule depthwise_conversion();

/// Moves biases and gated linear units into `block_matmul`s.
ir::List<ir::Rule> block_fusions();

/// QKV fusion: makes one of the `block_matmul`s that have the same input.
void merge_projections(ir::Graph& graph);

/// Rearranges constant weights into the panels that the microkernels read.
ir::List<ir::Rule> packing(DType precision);

/// Lets embeddings read the packed weights of a float layer that is tied to them.
void share_tied_weights(ir::Graph& graph);

/// Lets a convolution read an image of bytes, and scale and shift them itself.
ir::List<ir::Rule> normalization_fusions();

/// Joins the layers of an inverted residual block, and its squeeze-and-excite.
ir::List<ir::Rule> inverted_residual_fusions();

/// Joins elementwise functions that follow each other.
ir::Rule elementwise_fusion();

}  // namespace rushlight::cpu
