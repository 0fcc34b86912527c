#pragma once

// The rewrites that all targets share.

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

ir::Rule permute_merging();

/// Drops a `quantize` that undoes the `dequantize` before it.
ir::Rule round_trip_cancelling();

/// Replaces each primitive that is no step.
ir::Rule decomposition();

ir::Rule rope_recognition();

/// Turns state into a KV cache where all methods only write it by position and attend to it. Methods that
/// write any state by position are simplified first. In a language model each token sees itself, so more ways
/// of writing attention count.
void recognise_kv_caches(std::list<ir::Graph>& methods, bool is_language_model = false);

/// Lets a model in float16 or bfloat16 keep float32 between its calls, and marks those with its precision.
/// That is only from its first layers on, unless it is `for_quantizer`.
void widen_activations(ir::Graph& method, bool for_quantizer);

/// Whether `x` is a `dequantize`, or views of one.
bool is_dequantized(ir::Value x);

/// The layer behind `x`, if it is of one of the primitives, has no activation yet, and nothing else uses it.
const ir::Node* open_layer(ir::Value x, const ir::List<const ir::Primitive*>& layers);

/// `x` as a vector, if it varies only along `axis`.
ir::Value as_channel_vector(ir::Value x, int64_t axis);

}  // namespace rushlight::compiler
