#pragma once

// Nodes in terms of simpler ones, for the back ends that lack them. Each gives null where it does not apply.

#include "ir/ops.h"

namespace rushlight::compiler {

ir::Value truncated(ir::Value x);
/// A unary node in terms of additions, products and clamps.
ir::Value as_arithmetic(const ir::Node& node);
/// Or in terms of the common functions of floats.
ir::Value as_floats(const ir::Node& node);
/// A small, whole power.
ir::Value as_products(ir::Value base, std::optional<double> power);
/// Those of `levels` that the result of a clamp can round to. Quantizing to them does the clamp's work.
ir::Levels as_levels(const ir::Node& clamp, const Affine& affine, const ir::Levels& levels);

/// The index of a `gather` as a vector, if it varies only along the axis.
ir::Value index_vector(const ir::Node& gather);
/// Constant indices that mostly count up, as those of reflecting and rolling do, are a few slices. Those of
/// enlarging are too, once each element is repeated.
ir::Value as_slices(const ir::Node& node);
/// For an `update`: puts the rest of the base around the values, one axis at a time. The steps must be 1.
ir::Value as_concatenation(const ir::Node& node);
/// Of a `resample`.
ir::Value as_weighted_sum(const ir::Node& node);
/// Of a `strided`.
ir::Value as_gather(const ir::Node& node);

// An elementwise function of one quantized tensor has few enough inputs to be computed for all at compile
// time.

/// The `dequantize` of the one tensor that `x` is an elementwise function of, if it has one scale. Or null.
const ir::Node* sole_source(ir::Value x);

/// That function again, of `samples`.
ir::Value tabulate(ir::Value x, ir::Value samples);

}  // namespace rushlight::compiler
