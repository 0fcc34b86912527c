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

inline Precision precision_of(const Node& node) {
  return node.origin ? node.origin->precision : Precision::kFloat32;
}

/// An adapter adds to a float layer's stored result, so that layer's epilogue may only add.
inline bool is_adapted_last(const Node& layer) {
  return layer.has(steps::Adaptable::kModules) && !layer.is(kBlockMatmul);
}

/// The caches get this type.
void lower_kv_caches(std::list<Graph>& methods, DType dtype);

List<Rule> last_token_slicing();

Rule expert_lowering();

/// Finds the layers that the CPU has a better form for than the one that all targets share.
List<Rule> own_recognitions();
Rule attention_fusion();

Rule recurrent_lowering();

/// Moves a pointwise convolution before the upsampling of its input.
Rule projection_before_upsampling();

/// Moves residual additions and activations into the epilogues of layers of these primitives.
List<Rule> epilogue_fusions(const List<const Primitive*>& layers);
/// The attributes of a layer that applies this function.
Attributes as_activation(const Node& unary);

/// Drops the taps of a convolution that only ever see its padding.
Rule dead_tap_removal();

/// Swaps the last two axes of a convolution or pool whose rows are short.
Rule narrow_image_turning();

/// Repeats the channels of a convolution that has a few filters for each.
Rule depthwise_conversion();

/// Moves biases and gated linear units into `block_matmul`s.
List<Rule> block_fusions();

/// QKV fusion: joins the `block_matmul`s that have the same input.
void merge_projections(Graph& graph);

/// Splits an axis of the weights into panels of this width, whose columns become the last axis.
Value in_panels(Value weight, int64_t axis, int64_t width);

/// Rearranges constant weights into the panels that the microkernels read.
List<Rule> packing();

/// Keeps tables as narrow as they came, and lets them read the weights of a layer that is tied to them.
void store_embeddings(Graph& graph);

/// Lets a convolution read an image of bytes, and scale and shift them itself.
List<Rule> normalization_fusions();

/// Joins the layers of an inverted residual block, and its squeeze-and-excite.
List<Rule> inverted_residual_fusions();

/// The steps that can end in stages.
struct Epilogues {
  /// Each with the place of its first side.
  std::map<const Primitive*, int64_t> layers;
  int64_t most_sides = steps::StagedLayer::kMostSides;
  /// Whether their stages may end in another type than float32.
  bool convert = false;
};

/// Joins elementwise functions to each other, to the reduction after them, or to the layer before them.
void fuse_elementwise(Graph& graph, const Epilogues& epilogues);

/// Runs chains of steps whose results outgrow the cache a strip of rows at a time.
void cut_into_strips(Graph& graph);

}  // namespace rushlight::cpu
