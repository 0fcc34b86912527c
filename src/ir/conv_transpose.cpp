// A transposed convolution as plain ones. With stride s, output n s + r is the sum over j of
// x[n - j] w[j s + r]. So a plain convolution computes every phase r as channels of its own, and nothing is
// multiplied by the zeros between inputs.

#include "ir/ops.h"

namespace rushlight::ir {
namespace {

/// The node that dequantizes a transposed convolution's weight, if it has a scale for all or for each output.
const Node* quantized_by_channel(Value weight) {
  const Node& node = weight.node();
  if (!node.is(kDequantize)) return nullptr;
  const Value scale = node.inputs[1];
  return scale.rank() == 0 || (scale.count() == scale.size(1) && scale.size(1) == weight.size(1)) ? &node
                                                                                                  : nullptr;
}

/// Neighbouring phases along one axis, and the values of j for which they have weights.
struct Run {
  int64_t first;
  int64_t phases;
  Ints taps;
};

List<Run> runs_along(int64_t size, int64_t stride, int64_t spacing, bool may_join) {
  List<Run> phases = range(0, stride).map([](int64_t phase) { return Run{phase, 1, {}}; });
  for (int64_t k = 0; k < size; ++k) phases[k * spacing % stride].taps.push_back(k * spacing / stride);
  List<Run> runs;
  for (const Run& phase : phases) {
    if (may_join && !runs.empty() && runs.back().taps == phase.taps) {
      ++runs.back().phases;
    } else {
      runs.push_back(phase);
    }
  }
  return runs;
}

/// The phases in row-major order, as boxes in which all have the same taps. Only the last axis of a single
/// group has longer runs, so that the boxes' channels follow each other.
List<List<Run>> boxes_of_phases(const Shape& sizes, const Shape& strides, const Shape& spacings,
                                const Size& groups) {
  List<List<Run>> boxes{{}};
  for (int64_t axis = 0; axis < sizes.size(); ++axis) {
    const List<Run> runs = runs_along(sizes[axis].constant(), strides[axis].constant(),
                                      spacings[axis].constant(), axis + 1 == sizes.size() && groups == 1);
    List<List<Run>> longer;
    for (const List<Run>& box : boxes) {
      for (const Run& run : runs) longer.push_back(box + List<Run>{run});
    }
    boxes = longer;
  }
  return boxes;
}

/// One convolution for all phases, some of whose weights may be zeros that only fill it up.
struct Phases {
  Value x;
  Value weight;  ///< [group, phase..., out, in, tap...], with the taps from the greatest j down.
  Value bias;
  Window window;

  int64_t axes() const { return x.rank() - 2; }

  /// A number for each output of each group, for each of so many phases.
  Value repeated(Value channels, const Size& phases) const {
    return flatten(repeat_each(expand(channels, {weight.size(0), weight.size(1 + axes())}), 0, phases));
  }

  /// Gives the channels [group, phase..., out]. `scale` is for weights that are integers.
  Value convolve(Value scale = {}) const {
    const Size phases = product(weight.shape().before(1 + axes()).from(1));
    Value filters = flatten(weight, 0, 1 + axes());
    if (scale) {
      filters = dequantize(filters, along(repeated(flatten(scale), phases), 0, filters.rank()), 0,
                           Levels::all_of(filters.dtype()));
    }
    return conv(x, filters, bias ? repeated(bias, phases) : bias, window, weight.size(0));
  }

  /// The same for the phases of one box, with no weights but their own.
  Value convolve(const List<Run>& box, const Shape& positions) const {
    Phases part = *this;
    Size phases = 1;
    for (const Run& run : box) phases = phases * run.phases;
    const Shape shape = Shape{x.size(0), weight.size(0) * phases * weight.size(1 + axes())} + positions;
    for (int64_t axis = 0; axis < axes(); ++axis) {
      const Ints& taps = box[axis].taps;
      if (taps.empty())
        return bias ? expand(along(repeated(bias, phases), 1, x.rank()), shape) : full(shape, 0, x.dtype());
      const int64_t step = taps.size() > 1 ? taps[1] - taps[0] : 1;
      const int64_t tap_axis = 3 + axes() + axis;
      part.weight = slice(slice(part.weight, 1 + axis, box[axis].first, box[axis].phases), tap_axis,
                          weight.size(tap_axis) - 1 - taps[-1], taps.size(), step);
      part.window.before[axis] = window.dilation[axis] * taps[-1];
      part.window.dilation[axis] = window.dilation[axis] * step;
    }
    return slice(part.convolve(), Shape(x.rank(), 0), shape, Shape(x.rank(), 1));
  }
};

}  // namespace

Values decompose_conv_transpose(const Node& node) {
  const Value x = node.inputs[0];
  const Window given = Window::of(node);
  const Size groups = node.size(steps::Conv::kGroups);
  const Shape& shape = node.outputs[0].shape;
  const int64_t axes = x.rank() - 2;
  const Size& outputs = node.inputs[1].size(1);
  const Shape sizes = node.inputs[1].shape().from(2);

  Value weight = node.inputs[1];
  const Node* quantized = quantized_by_channel(weight);
  if (quantized != nullptr)
    weight = convert(quantized->inputs[0], DType::kInt32) -
             convert(quantized->inputs[steps::Conversion::kZeroPoint], DType::kInt32);
  Window window{Shape(axes, 1), Shape(axes, 1), {}, {}};
  Shape split{groups, floor_div(weight.size(0), groups), outputs};
  Shape spacings;
  Shape positions;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Size& stride = given.stride[axis];
    spacings.push_back(stride == 1 ? 1 : given.dilation[axis]);
    if (stride == 1) window.dilation[axis] = given.dilation[axis];
    const Size taps = ceil_div((sizes[axis] - 1) * spacings[axis] + 1, stride);
    const Value zeros = full(weight.shape().with(2 + axis, taps * stride), 0, weight.dtype());
    weight = update(zeros, weight, Shape(x.rank(), 0), Shape(x.rank(), 1).with(2 + axis, spacings[axis]));
    split = split + Shape{taps, stride};
    window.before.push_back((taps - 1) * window.dilation[axis]);
    window.after.push_back(max(ceil_div(given.before[axis] + shape[2 + axis], stride) - x.size(2 + axis), 0));
    positions.push_back(x.size(2 + axis) + window.after[axis]);
  }
  // A zero that fills the weights up would turn an infinite input into NaN, outside its windows too.
  const bool is_in_boxes = quantized == nullptr && weight.shape().from(2) != sizes &&
                           std::ranges::all_of(sizes + given.stride + spacings, &Size::is_constant);
  // [group, in, out, (tap, phase)...] becomes [group, phase..., out, in, tap...].
  const Ints tap_axes = range(0, axes).map([](int64_t axis) { return 3 + 2 * axis; });
  weight = reshape(weight, split);
  for (const int64_t axis : tap_axes) weight = flip(weight, axis);
  weight =
      permute(weight, Ints{0} + tap_axes.map([](int64_t axis) { return axis + 1; }) + Ints{2, 1} + tap_axes);
  const Phases phases{x, weight,
                      node.optional(steps::Layer::kBias)
                          ? reshape(node.inputs[steps::Layer::kBias], {groups, outputs})
                          : Value(),
                      window};
  const auto convolve = [&](const List<Run>& box) { return phases.convolve(box, positions); };
  Value y = is_in_boxes ? concat(boxes_of_phases(sizes, given.stride, spacings, groups).map(convolve), 1)
                        : phases.convolve(quantized != nullptr ? quantized->inputs[steps::Conversion::kScale]
                                                               : Value());

  // [batch, group, phase..., out, n...] becomes [batch, (n, phase)..., group, out], which is channels-last.
  // In boxes, the groups come after the phases already.
  Ints order{0};
  Shape merged{x.size(0)};
  for (int64_t axis = 0; axis < axes; ++axis) {
    order = order + Ints{3 + axes + axis, 2 + axis};
    merged.push_back(positions[axis] * given.stride[axis]);
  }
  const Shape channels =
      is_in_boxes ? Shape{1} + given.stride + Shape{shape[1]} : Shape{groups} + given.stride + Shape{outputs};
  y = permute(reshape(y, Shape{x.size(0)} + channels + positions), order + Ints{1, 2 + axes});
  y = move_axis(reshape(y, merged + Shape{shape[1]}), -1, 1);
  return {slice(y, Shape{0, 0} + given.before, shape, Shape(x.rank(), 1))};
}

}  // namespace rushlight::ir
