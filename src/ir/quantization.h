#pragma once

// Between floats and the integers that stand for them.
//
// A scale and its zero point have one shape. It is of rank 0, or else has the tensor's rank and divides each
// of its axes into that many equal blocks.

#include "ir/graph.h"
#include "steps/integer.h"

namespace rushlight::ir {

/// The integers that a quantized tensor may hold.
struct Levels {
  DType dtype = DType::kInt8;
  int64_t low = INT8_MIN;
  int64_t high = INT8_MAX;

  static Levels all_of(DType dtype) { return {dtype, least_of(dtype), greatest_of(dtype)}; }
  /// Of a `quantize` or a `dequantize`.
  static Levels of(const Node& node);

  bool operator==(const Levels&) const = default;
  Attributes attributes() const { return {{steps::WithLevels::kLow, low}, {steps::WithLevels::kHigh, high}}; }
};

/// The steps want a scale for each element.
Values spread_scales(const Node& node);

inline constexpr Primitive kQuantize{"quantize", Role::kCompute, &steps::Quantize::kStep, spread_scales};
Value quantize(Value x, Value scale, Value zero_point, const Levels& levels);
Value quantize(Value x, const Affine& affine, const Levels& levels);

/// The levels are a promise about `x`.
inline constexpr Primitive kDequantize{"dequantize", Role::kCompute, &steps::Dequantize::kStep,
                                       spread_scales};
Value dequantize(Value x, Value scale, Value zero_point, const Levels& levels);
Value dequantize(Value x, const Affine& affine, const Levels& levels);

/// The one scale and zero point of a `quantize` or a `dequantize`, if they are plain numbers.
std::optional<Affine> affine_of(const Node& node);

/// The same for a `quantize` that is not static, and gives 8 or 16 bits that can hold its zero point.
std::optional<Affine> quantized_result(const Node& node);

inline bool is_conversion(const Node& node) { return node.is(kQuantize) || node.is(kDequantize); }
bool has_conversions(const Graph& graph);

/// A scale and a zero point for each row along the last axis.
inline constexpr const Primitive& kChooseScale = kPrimitive<steps::ChooseScale>;
Values choose_scale(Value x, const Levels& levels, bool symmetric, double least_scale);

/// `x` with two axes for each of its own: which of `counts` blocks, and where in the block.
Value split_into_blocks(Value x, const Shape& counts);

// Layers whose weights are in blocks. Those skip `quantize` and `dequantize`, which cannot state uneven
// levels.
inline constexpr const Primitive& kBlockMatmul = kPrimitive<steps::BlockMatmul>;
inline constexpr const Primitive& kBlockRows = kPrimitive<steps::BlockRows>;

}  // namespace rushlight::ir
