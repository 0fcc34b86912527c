#pragma once

// Turns float nodes between `dequantize` and `quantize` into the CPU's integer kernels. It makes no
// difference who put those there. What matches no rule stays as it is, and runs in float.

#include "backends/cpu/rules.h"
#include "ir/graph.h"

namespace rushlight::cpu {

inline constexpr const Primitive& kIntegerConv = kPrimitive<steps::IntegerConv>;
inline constexpr const Primitive& kIntegerMatmul = kPrimitive<steps::IntegerMatmul>;
inline constexpr const Primitive& kIntegerPool = kPrimitive<steps::IntegerPool>;
inline constexpr const Primitive& kIntegerBinary = kPrimitive<steps::IntegerBinary>;
inline constexpr const Primitive& kLookUp = kPrimitive<steps::LookUp>;

/// Also adds the calls that still compute in float to the graph's list.
void choose_integer_kernels(Graph& graph);

/// Make bytes unsigned, as the microkernels want them.
List<Rule> sign_rules();
/// Carry conversions past whatever only moves or picks elements, until they meet and cancel.
List<Rule> movement_rules();
List<Rule> elementwise_rules();
List<Rule> layer_rules();

/// Integers of 8 or 16 bits, with one scale.
struct Quantized {
  Value integers;
  Affine affine;
};

/// What `x` is dequantized from, if that is such a tensor. Bytes come out unsigned.
std::optional<Quantized> quantized_source(Value x);

/// The same bytes in the other 8-bit type, moved by 128.
Value flip_sign(Value x);

/// The 256 values of a byte type, each at the place that its bits give.
Value all_bytes(DType dtype);

/// A layer's constant weights as the integer kernels take them. See `steps::IntegerLayer`.
struct PackedWeights {
  Value weights;
  Value sums;  ///< May be null.
  Attributes attributes;
};

/// `integers` are static int32, less their zero points, as [groups, outputs, size..., depth]. They are stored
/// in the narrowest form that holds them, if 16 bits do. Those of a depthwise layer keep PyTorch's shape.
std::optional<PackedWeights> pack_integers(Value integers, int64_t blocks, bool is_depthwise);

}  // namespace rushlight::cpu
