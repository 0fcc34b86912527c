// Rewrites that leave a convolution or a pool less to do, or a form that runs faster.

#include "backends/cpu/integer/integer.h"

namespace rushlight::cpu {
namespace {

// From this many filters for each channel on, a tile of the matrix product is full enough to be faster.
constexpr int64_t kManyFilters = 8;

Values make_depthwise(const Node& node) {
  const Value x = node.inputs[0];
  const Value weight = node.inputs[steps::Layer::kWeight];
  const Size filters = floor_div(weight.size(0), node.size(steps::Conv::kGroups));
  if (weight.size(1) != 1 || x.size(1) == 1 || filters.low() <= 1 || filters.high() >= kManyFilters)
    return {};
  // With the channels last, the copy is in the layout that the convolution wants.
  const Value repeated = move_axis(repeat_each(move_axis(x, 1, -1), x.rank() - 1, filters), -1, 1);
  return {remake(node, node.inputs.with(0, repeated), {{steps::Conv::kGroups, weight.size(0)}})};
}

Values drop_dead_taps(const Node& node) {
  const Value weight = node.inputs[steps::Layer::kWeight];
  Window window = Window::of(node);
  Shape starts(weight.rank(), 0);
  Shape shape = weight.shape();
  for (int64_t axis = 0; axis < window.stride.size(); ++axis) {
    const Size& dilation = window.dilation[axis];
    const Size slack = (node.outputs[0].shape[2 + axis] - 1) * window.stride[axis];
    // Taps lie wholly in the padding while that is wider than the window's travel. Enough of it must stay.
    const auto dead = [&](const Size& padding) {
      return std::max<int64_t>(floor_div(min(padding, padding - slack + dilation - 1), dilation).low(), 0);
    };
    const Size unused = node.inputs[0].size(2 + axis) + window.before[axis] + window.after[axis] - slack -
                        (shape[2 + axis] - 1) * dilation - 1;
    const int64_t first = dead(window.before[axis]);
    const int64_t last = dead(window.after[axis] - unused);
    if (first + last >= shape[2 + axis].low()) continue;
    starts[2 + axis] = first;
    shape[2 + axis] = shape[2 + axis] - first - last;
    window.before[axis] = window.before[axis] - first * dilation;
    window.after[axis] = window.after[axis] - last * dilation;
  }
  if (shape == weight.shape() || !weight.node().is_static) return {};
  const auto cut = [&](Value x) { return slice(x, starts, shape, Shape(shape.size(), 1)); };
  const Node* source = made_by(kDequantize, weight);
  if (source != nullptr && product(source->inputs[steps::Conversion::kScale].shape().from(2)) != 1) return {};
  const Value kept = source == nullptr
                         ? cut(weight)
                         : emit_for(*source, kDequantize, source->inputs.with(0, cut(source->inputs[0])),
                                    {weight.dtype(), shape}, source->attributes);
  return {remake(node, node.inputs.with(steps::Layer::kWeight, kept), window.attributes())};
}

/// Whether projecting it first saves more than a pass over the results costs.
bool is_wide_upsampling(Value x, const Size& outputs) {
  constexpr int64_t kLeastChannels = 32;
  const Node* resize = single_use_producer(kResize, x);
  return resize != nullptr && resize->inputs[0].shape().before(2) == x.shape().before(2) &&
         x.count().example() >= 4 * resize->inputs[0].count().example() &&
         x.size(1).low() >= kLeastChannels && outputs.high() <= 2 * x.size(1).low();
}

/// Both are linear, and one mixes only pixels and the other only channels.
Values project_before_upsampling(const Node& node) {
  const Value x = node.inputs[steps::Layer::kX];
  const Value weight = node.inputs[steps::Layer::kWeight];
  const Window window = Window::of(node);
  if (node.is_static || x.dtype() != DType::kFloat32 || !weight.node().is_static ||
      weight.node().is(kDequantize) || node.size(steps::Conv::kGroups) != 1 ||
      product(weight.shape().from(2) + window.stride) != 1 ||
      x.shape().from(2) != node.outputs[0].shape.from(2))
    return {};
  const Node* join = single_use_producer(kConcat, x);
  const Values parts = join != nullptr && join->axis() == 1 ? join->inputs : Values{x};
  if (std::ranges::none_of(parts, [&](Value part) { return is_wide_upsampling(part, weight.size(0)); }))
    return {};
  Values others;
  Values other_weights;
  Value sum;
  Size start = 0;
  for (const Value part : parts) {
    const Value own = slice(weight, 1, start, part.size(1));
    start = start + part.size(1);
    if (!is_wide_upsampling(part, weight.size(0))) {
      others.push_back(part);
      other_weights.push_back(own);
      continue;
    }
    const Node& resize = part.node();
    const Value larger = emit_for(resize, kResize, {conv(resize.inputs[0], own, {}, window, 1)},
                                  node.outputs[0], resize.attributes);
    sum = sum ? sum + larger : larger;
  }

  const Value bias = node.optional(steps::Layer::kBias);
  if (others.empty()) return {bias ? sum + along(bias, 1, x.rank()) : sum};
  return {conv(concat(others, 1), concat(other_weights, 1), bias, window, 1) + sum};
}

/// Kernels have a cost for each row of pixels, and spectrograms or signals are often a few pixels wide. The
/// transposes between two such layers cancel.
Values turn_narrow_image(const Node& node) {
  constexpr int64_t kNarrow = 8;
  constexpr int64_t kLeastAspect = 3;
  const bool is_conv = node.is(kConv) || node.is(kPackedConv) || node.is(kIntegerConv);
  const bool is_pool = (node.is(kPool) || node.is(kIntegerPool)) && node.has(steps::Pooling::kSize);
  if (!(is_conv || is_pool) || node.is_static || node.outputs.size() != 1) return {};
  const Shape& shape = node.outputs[0].shape;
  if (shape.size() < 4 || shape[-1].high() >= kNarrow ||
      shape[-2].example() < kLeastAspect * std::max<int64_t>(shape[-1].high(), 1))
    return {};

  const Ints order = range(0, shape.size()).with(-2, shape.size() - 1).with(-1, shape.size() - 2);
  const auto turned = [&](Value x) { return permute(x, order + range(order.size(), x.rank())); };
  Values inputs = node.inputs;
  for (const int64_t i : {steps::Layer::kX, steps::Layer::kWeight, steps::Layer::kResidual}) {
    if (node.optional(i)) inputs[i] = turned(inputs[i]);
  }
  Attributes attributes = node.attributes;
  using W = steps::Windowed;
  for (const steps::Integers& key :
       {W::kStride, W::kDilation, W::kPadBefore, W::kPadAfter, steps::Pooling::kSize}) {
    if (!node.has(key)) continue;
    const Shape& sizes = node.sizes(key);
    attributes.set({key, sizes.with(-2, sizes[-1]).with(-1, sizes[-2])});
  }
  return {turned(emit(*node.primitive, inputs, {node.outputs[0].dtype, shape.take(order)}, attributes))};
}

}  // namespace

Rule narrow_image_turning() { return {"turn a narrow image on its side", nullptr, turn_narrow_image}; }

Rule depthwise_conversion() {
  return {"repeat channels to make a convolution depthwise", &kConv, make_depthwise};
}

Rule dead_tap_removal() { return {"drop taps that see only padding", &kConv, drop_dead_taps}; }

Rule projection_before_upsampling() {
  return {"project before upsampling", &kConv, project_before_upsampling};
}

}  // namespace rushlight::cpu
