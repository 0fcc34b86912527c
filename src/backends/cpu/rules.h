#pragma once

// The CPU's own primitives and rewrites. lower.cpp gives their order.

#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::cpu {

using namespace ir;  // NOLINT(google-build-using-namespace)
using compiler::as_channel_vector;
using compiler::open_layer;

/// Layers whose weights are in panels.
inline constexpr Primitive kPackedMatmul{"packed_matmul", Role::kCompute, &steps::Matmul::kStep};
inline constexpr Primitive kPackedConv{"packed_conv", Role::kCompute, &steps::Conv::kStep};

/// The caches get this type.
void lower_kv_caches(Graph& graph, DType dtype);

Rule last_token_slicing();

/// Moves residual additions and activations into the epilogues of layers of these primitives.
List<Rule> epilogue_fusions(const List<const Primitive*>& layers);
/// The attributes of a layer that applies this function.
Attributes as_activation(const Node& unary);

/// Repeats the channels of a convolution that has a few filters for each.
Rule depthwise_conversion();

/// Moves biases and gated linear units into `block_matmul`s.
List<Rule> block_fusions();

/// QKV fusion: makes one of the `block_matmul`s that have the same input.
void merge_projections(Graph& graph);

/// Rearranges constant weights into the panels that the microkernels read.
List<Rule> packing(DType precision);

/// Lets embeddings read the packed weights of a float layer that is tied to them.
void share_tied_weights(Graph& graph);

/// Lets a convolution read an image of bytes, and scale and shift them itself.
List<Rule> normalization_fusions();

/// Joins the layers of an inverted residual block, and its squeeze-and-excite.
List<Rule> inverted_residual_fusions();

/// Joins elementwise functions that follow each other.
Rule elementwise_fusion();

}  // namespace rushlight::cpu
