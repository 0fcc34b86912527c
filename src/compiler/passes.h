#pragma once

#include "ir/rewrite.h"

namespace rushlight::compiler {

/// Turns each weight that any method writes to into state, in all of them.
void find_state(std::list<ir::Graph>& methods);

/// Rules that help on every target. They fold batch norms, biases and padding into layers.
ir::List<ir::Rule> simplifications();

/// Replaces each primitive that has no CPU kernel.
ir::Rule decomposition();

/// Moves residual additions and activations into the convolutions and matmuls before them.
ir::List<ir::Rule> cpu_fusions();

/// Rearranges constant weights into the panels that the CPU's tiles read.
ir::List<ir::Rule> cpu_packing();

/// The convolution or matmul behind `x`, if nothing else uses it and it has no activation yet.
const ir::Node* open_layer(ir::Value x);

/// Whether a convolution has one filter for each channel, which sees only that channel.
bool is_depthwise(const ir::Node& node);

}  // namespace rushlight::compiler
