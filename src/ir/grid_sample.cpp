#include "ir/ops.h"

namespace rushlight::ir {
namespace {

using Step = steps::GridSample;

/// One pixel that a sample reads: its place in the flattened image, its weight, and whether it is inside.
struct Tap {
  Value index;
  Value weight;
  Value inside;
};

Value apply_border(Value position, const Size& size, std::string_view border, bool align_corners) {
  if (border == "reflect") {
    const double low = align_corners ? 0 : -0.5;
    const Size span = max(size - align_corners, 1);
    position = low + (Value(span) - abs(binary("trunc_mod", abs(position - low), 2 * span) - span));
  }
  return border == "zeros" ? position : clamp(position, 0, size - 1);
}

List<Tap> taps_along(Value coordinate, const Size& size, std::string_view mode, std::string_view border,
                     bool align_corners) {
  Value position = align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (mode != "cubic") position = apply_border(position, size, border, align_corners);
  const auto tap = [&](Value pixel, Value weight) {
    const Value inside = (pixel >= 0) & (pixel < size);
    return Tap{to_index(where(inside, pixel, 0)), weight, inside};
  };
  if (mode == "nearest") return {tap(unary("round", position), 1)};
  return (mode == "cubic" ? range(-1, 3) : range(0, 2)).map([&](int64_t step) {
    const Value pixel = floor(position) + step;
    const Value distance = abs(position - pixel);
    return mode == "cubic"
               ? tap(apply_border(pixel, size, border, align_corners), cubic_weights(distance, -0.75))
               : tap(pixel, 1 - distance);
  });
}

}  // namespace

Value grid_sample(Value x, Value grid, std::string_view mode, std::string_view border, bool align_corners) {
  const DType dtype = promote({x, grid});
  if (x.rank() < 3 || grid.rank() != x.rank() || !is_float(dtype))
    unsupported("there is no sampling of {} by a grid of {}", text_of(x.type()), text_of(grid.type()));
  grid = with_shape(grid, grid.shape().with(0, x.size(0)).with(-1, x.rank() - 2));
  return emit(kGridSample, {convert(x, dtype), convert(grid, dtype)},
              {dtype, x.shape().before(2) + grid.shape().before(-1).from(1)},
              {{Step::kMode, mode}, {Step::kBorder, border}, {Step::kAlignCorners, align_corners}});
}

Values decompose_grid_sample(const Node& node) {
  const Value x = node.inputs[Step::kX];
  const Value grid = node.inputs[Step::kGrid];
  const Value points = flatten(grid, 1, -2);
  List<Tap> taps;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    // A point lists its coordinates from the last axis to the first.
    const List<Tap> next =
        taps_along(slice(points, 2, x.rank() - 1 - axis, 1), x.size(axis), node.get(Step::kMode),
                   node.get(Step::kBorder), node.get(Step::kAlignCorners));
    List<Tap> combined;
    for (const Tap& a : taps) {
      for (const Tap& b : next)
        combined.push_back({a.index * x.size(axis) + b.index, a.weight * b.weight, a.inside & b.inside});
    }
    taps = taps.empty() ? next : combined;
  }
  const Value pixels = transpose(flatten(x, 2));
  Value total;
  for (const Tap& tap : taps) {
    const Value part =
        where(tap.inside, gather(pixels, 1, expand(tap.index, pixels.shape().with(1, points.size(1)))), 0) *
        tap.weight;
    total = total ? total + part : part;
  }
  return {reshape(transpose(total), node.outputs[0].shape)};
}

}  // namespace rushlight::ir
