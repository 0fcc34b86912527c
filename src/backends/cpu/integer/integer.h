#pragma once

// Turns float nodes between `dequantize` and `quantize` into the CPU's integer kernels. It makes no
// difference who put those there. What matches no rule stays as it is, and runs in float.

#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {

inline constexpr ir::Primitive kIntegerConv{"integer_conv", ir::Role::kCompute, ir::Layout::kChannelsLast};
inline constexpr ir::Primitive kIntegerMatmul{"integer_matmul", ir::Role::kCompute, ir::Layout::kRowMajor};
inline constexpr ir::Primitive kIntegerPool{"integer_pool", ir::Role::kCompute, ir::Layout::kChannelsLast};
inline constexpr ir::Primitive kIntegerBinary{"integer_binary", ir::Role::kCompute, ir::Layout::kElementwise};
inline constexpr ir::Primitive kLookUp{"look_up"};

/// Also adds the calls that still compute in float to the graph's list.
void choose_integer_kernels(ir::Graph& graph);

/// Make bytes unsigned, as the tuned kernels want them.
ir::List<ir::Rule> sign_rules();
/// Carry conversions past whatever only moves or picks elements, until they meet and cancel.
ir::List<ir::Rule> movement_rules();
ir::List<ir::Rule> elementwise_rules();
ir::List<ir::Rule> layer_rules();

/// Integers of 8 or 16 bits, with one scale.
struct Quantized {
  ir::Value integers;
  Affine affine;
};

/// What `x` is dequantized from, if that is such a tensor. Bytes come out unsigned.
std::optional<Quantized> quantized_source(ir::Value x);

/// The scale of a `quantize`, if its result is such a tensor and is not static.
std::optional<Affine> quantized_result(const ir::Node& node);

/// The same bytes in the other 8-bit type, moved by 128.
ir::Value flip_sign(ir::Value x);

/// The 256 values of a byte type, each at the place that its bits give.
ir::Value all_bytes(DType dtype);

}  // namespace rushlight::compiler
