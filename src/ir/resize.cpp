// Resizing, one axis at a time. Positions and weights are nodes like any other, so they are computed at
// compile time where sizes are fixed. They are computed as PyTorch does, rounding included.

#include "ir/ops.h"

namespace rushlight::ir {
namespace {

struct Axis {
  Size in;
  Size out;
  Value scale;      ///< Input pixels for each output pixel.
  Value positions;  ///< 0, 1, 2 ... as a column of floats.
};

Value clamp_index(Value index, const Size& size) { return clamp(to_index(index), 0, size - 1); }

/// PyTorch resizes bytes with weights in fixed point, and makes bytes again after each axis.
Value resample_bytes(Value x, int64_t axis, Value index, Value weights) {
  // Taps that meet at an edge count as one, which is the first of them.
  const Value taps = iota(index.size(1));
  const Value meets = equal(unsqueeze(index, 2), unsqueeze(index, 1));
  const Value is_first = equal(sum(to_index(meets & (taps < unsqueeze(taps, 1))), {2}), 0);
  weights = where(is_first, sum(where(meets, unsqueeze(weights, 1), 0), {2}), 0);
  // The most bits with which the largest fits in 16.
  constexpr int64_t kMostBits = 22;
  const Value units = binary("pow", 2, convert(iota(kMostBits + 1), weights.dtype()));
  const Value fits = floor(reduce("max", weights, {0, 1}) * units + 0.5) <= INT16_MAX;
  const Value unit = reduce("max", where(fits, units, 1), {0});
  weights = binary("copysign", floor(abs(weights) * unit + 0.5), weights) / unit;
  const Value exact = resample(convert(x, weights.dtype()), axis, index, weights);
  return convert(clamp(floor(exact + 0.5), 0, UINT8_MAX), DType::kUint8);
}

Value apply_taps(Value x, int64_t axis, Value index, Value weights) {
  return (x.dtype() == DType::kUint8 ? resample_bytes : resample)(x, axis, index, weights);
}

Value interpolate(Value x, int64_t axis, const Axis& a, bool cubic, bool align_corners) {
  Value source = align_corners ? a.scale * a.positions : a.scale * (a.positions + 0.5) - 0.5;
  if (!cubic) source = maximum(source, 0);
  const Value left = minimum(floor(source), a.in - 1);
  const Value taps = cubic ? iota(4, -1) : iota(2);
  const Value distance = abs(clamp(source - left, 0, 1) - taps);
  return apply_taps(x, axis, clamp_index(to_index(left) + taps, a.in),
                    cubic ? cubic_weights(distance, -0.75) : 1 - distance);
}

/// When shrinking, the filter widens so that every input pixel counts.
Value filter(Value x, int64_t axis, const Axis& a, bool cubic, bool align_corners) {
  const int64_t radius = cubic ? 2 : 1;
  const Value stretch = maximum(a.scale, 1);
  const Value support = stretch * radius;
  const Value center = a.scale * (a.positions + 0.5);
  const Size most_support = max(ceil_div(a.in * radius, max(a.out - align_corners, 1)), radius);
  const Value index = maximum(to_index(center - support + 0.5), 0) + iota(2 * most_support + 1);
  const Value distance = abs((index - center + 0.5) / stretch);
  const Value end = minimum(to_index(center + support + 0.5), a.in);
  const Value weights =
      where(index < end, cubic ? cubic_weights(distance, -0.5) : maximum(1 - distance, 0), 0);
  // Spare taps stay inside the window, since zero times a NaN beyond it would be NaN.
  return apply_taps(x, axis, clamp_index(minimum(index, end - 1), a.in), weights / sum(weights, {1}, true));
}

}  // namespace

Value cubic_weights(Value distance, double a) {
  const Value near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Value far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

Value resize(Value x, const Shape& sizes, const Resizing& resizing) {
  const bool is_smooth = !resizing.mode.starts_with("nearest");
  if (is_smooth && x.dtype() != DType::kUint8) {
    if (!is_float(x.dtype()))
      unsupported("there is no {} resizing for {}", resizing.mode, name_of(x.dtype()));
    x = convert(x, compute_type(x.dtype()));
  }
  const Value resized = emit(kResize, {x}, {x.dtype(), x.shape().before(-sizes.size()) + sizes},
                             {{Resizing::kMode, resizing.mode},
                              {Resizing::kAlignCorners, resizing.align_corners},
                              {Resizing::kAntialias, resizing.antialias},
                              {Resizing::kFactors, resizing.factors}});
  // No back end would round bytes as PyTorch does.
  return is_smooth && x.dtype() == DType::kUint8 ? decompose_resize(resized.node())[0] : resized;
}

Values decompose_resize(const Node& node) {
  Value x = node.inputs[0];
  const std::string& mode = node.get(Resizing::kMode);
  const List<double>& factors = node.get(Resizing::kFactors);
  const bool align_corners = node.get(Resizing::kAlignCorners);
  const bool antialias = node.get(Resizing::kAntialias);
  const bool has_fixed_point = x.dtype() == DType::kUint8 && !mode.starts_with("nearest");
  const DType dtype = x.dtype() == DType::kFloat64 || has_fixed_point ? DType::kFloat64 : DType::kFloat32;
  const auto real = [&](Value number) { return convert(number, dtype); };
  for (int64_t axis = -1; axis >= -factors.size(); --axis) {
    const Size& in = x.size(axis);
    const Size& out = node.outputs[0].shape[axis];
    const bool unscaled = align_corners || factors[axis] == 0 || factors[axis] == 1;
    // In these modes PyTorch leaves an axis alone that keeps its size, whatever the factor.
    const bool spares_same_size = mode == "linear" || antialias;
    if (in == out && (unscaled || spares_same_size)) continue;
    Value scale = align_corners       ? real((in - 1) * less(1, out)) / real(max(out - 1, 1))
                  : factors[axis] > 0 ? real(1 / factors[axis])
                                      : real(in) / real(out);
    if (spares_same_size && !unscaled) scale = where(equal(out, in), real(1), scale);
    if (mode == "nearest" && factors.size() == 2 && !unscaled) {
      // On small images, PyTorch ignores the factor where the size comes out the same or double.
      constexpr int64_t kSmallImage = 128;
      const Size is_small = less_equal(node.outputs[0].shape[-2] + node.outputs[0].shape[-1], kSmallImage);
      scale = where(is_small * max(equal(out, in), equal(out, 2 * in)), real(in) / real(out), scale);
    }
    const Axis a{in, out, scale, unsqueeze(real(iota(out)), 1)};
    if (mode.starts_with("nearest")) {
      x = take(x, axis,
               flatten(clamp_index(floor((a.positions + (mode == "nearest" ? 0 : 0.5)) * scale), in)));
    } else {
      x = (antialias ? filter : interpolate)(x, axis, a, mode == "cubic", align_corners);
    }
  }
  return {x};
}

}  // namespace rushlight::ir
