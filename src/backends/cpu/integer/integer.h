#pragma once

// Turns float nodes between `dequantize` and `quantize` into the CPU's integer kernels. It makes no
// difference who put those there. What matches no rule stays as it is, and runs in float.

#include "backends/cpu/rules.h"

namespace rushlight::cpu {

inline constexpr const ir::Primitive& kIntegerConv = ir::kPrimitive<steps::IntegerConv>;
inline constexpr const ir::Primitive& kIntegerMatmul = ir::kPrimitive<steps::IntegerMatmul>;
inline constexpr const ir::Primitive& kIntegerPool = ir::kPrimitive<steps::IntegerPool>;
inline constexpr const ir::Primitive& kIntegerBinary = ir::kPrimitive<steps::IntegerBinary>;
inline constexpr const ir::Primitive& kLookUp = ir::kPrimitive<steps::LookUp>;

/// Also adds the calls that still compute in float to the graph's list.
void choose_integer_kernels(ir::Graph& graph);

/// Make bytes unsigned, as the microkernels want them.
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

}  // namespace rushlight::cpu
