#pragma once

#include "ir/rewrite.h"

namespace rushlight::compiler {

/// Turns each weight that any method writes to into state, in all of them.
void find_state(std::list<ir::Graph>& methods);

/// Rules that help on every target. They fold batch norms, biases and padding into layers.
ir::List<ir::Rule> simplifications();

/// Rules that make attention and norms whole again.
ir::List<ir::Rule> recognitions();

/// Gives each layer its own bias, and the batch norm after it if `joins` agrees. A norm that is held on the
/// CPU stays out of a layer that is not.
ir::Rule norm_folding(std::function<bool(const ir::Origin& norm, const ir::Origin& layer)> joins);

ir::Rule identity_dropping();

/// Drops a `quantize` that undoes the `dequantize` before it.
ir::Rule round_trip_cancelling();

/// Replaces each primitive that has no CPU kernel.
ir::Rule decomposition();

/// Moves residual additions and activations into the layers of these primitives.
ir::List<ir::Rule> cpu_fusions(const ir::List<const ir::Primitive*>& layers);

/// Repeats the channels of a convolution that has a few filters for each.
ir::Rule depthwise_conversion();

/// Rearranges constant weights into the panels that the CPU's tiles read.
ir::List<ir::Rule> cpu_packing(DType precision);

/// Lets a convolution read an image of bytes, and scale and shift them itself.
ir::Rule normalization_fusion();

inline constexpr ir::Primitive kInvertedResidual{"expanded_conv", ir::Role::kCompute,
                                                 ir::Layout::kChannelsLast};

/// Joins packed convolutions with their neighbours.
ir::List<ir::Rule> cpu_chains();

inline constexpr ir::Primitive kFusedElementwise{"elementwise_run", ir::Role::kCompute,
                                                 ir::Layout::kElementwise};

/// Joins elementwise functions that follow each other.
ir::Rule elementwise_fusion();

/// Leaves only primitives that have a CPU kernel. `finish_stage` is told of "simplified" and "fused".
void lower_for_cpu(ir::Graph& graph, const std::function<void(std::string_view)>& finish_stage = {},
                   DType precision = DType::kFloat32);

/// The layer behind `x`, if it is of one of the primitives, has no activation yet, and nothing else uses it.
const ir::Node* open_layer(ir::Value x, const ir::List<const ir::Primitive*>& layers);

/// `x` as a vector, if it varies only along `axis`.
ir::Value as_channel_vector(ir::Value x, int64_t axis);

/// Whether a convolution has one filter for each channel, which sees only that channel.
bool is_depthwise(const ir::Node& node);

}  // namespace rushlight::compiler
