#include "backends/cpu/strip_axes.h"

namespace rushlight::cpu {
namespace {

template <class... Steps>
bool runs(const Node& node) {
  return ((node.primitive->step == &Steps::kStep) || ...);
}

bool is_convolution(const Node& node) { return runs<steps::Conv, steps::IntegerConv>(node); }
bool is_windowed(const Node& node) {
  return is_convolution(node) || runs<steps::Pool, steps::IntegerPool>(node);
}
bool is_layer(const Node& node) {
  return is_convolution(node) || runs<steps::Matmul, steps::IntegerMatmul>(node);
}

/// For an input that broadcasts to the result, or differs from it along other axes.
Reach same_rows(const Node& node, int64_t axis, Value x) {
  const int64_t own = axis + x.rank() - node.outputs[0].shape.size();
  return {own >= 0 && x.size(own) != 1 ? own : -1};
}

std::optional<Reach> reach_of_view(const Node& node, int64_t axis) {
  const Value x = node.inputs[0];
  if (node.is(kExpand)) return same_rows(node, axis, x);
  if (node.is(kPermute)) return Reach{node.get(kPermutation)[axis]};
  if (node.is(kSlice)) {
    const Size& step = node.sizes(Slicing::kStep)[axis];
    const Size& start = node.sizes(Slicing::kStart)[axis];
    if (!step.is_constant() || !start.is_constant() || step.low() < 1) return std::nullopt;
    return Reach{axis, step.constant(), -start.constant()};
  }
  const Shape& shape = node.outputs[0].shape;
  for (int64_t own = 0; node.is(kReshape) && own < x.rank(); ++own) {
    if (x.size(own) == 1 || product(x.shape().before(own)) != product(shape.before(axis))) continue;
    const int64_t from = x.size(own).constant();
    const int64_t to = shape[axis].constant();
    if (from % to == 0) return Reach{.axis = own, .stride = from / to, .extent = from / to};
    if (to % from == 0) return Reach{.axis = own, .parts = to / from};
  }
  return std::nullopt;
}

std::optional<Reach> reach_of_window(const Node& node, int64_t axis) {
  if (axis == 0) return Reach{0};
  if (axis != 2 || !(is_convolution(node) || node.has(steps::Pooling::kSize))) return std::nullopt;
  const Window window = Window::of(node);
  const Size size = is_convolution(node) ? node.inputs[steps::Layer::kWeight].size(2)
                                         : node.sizes(steps::Pooling::kSize)[0];
  const Size extent = (size - 1) * window.dilation[0] + 1;
  const Shape numbers{window.stride[0], window.before[0], window.after[0], extent};
  // Every strip must read some of the input.
  if (!std::ranges::all_of(numbers, &Size::is_constant) || min(window.before[0], window.after[0]).low() < 0 ||
      max(window.before[0], window.after[0]).high() >= extent.constant())
    return std::nullopt;
  return Reach{axis, window.stride[0].constant(), window.before[0].constant(), extent.constant()};
}

std::optional<Reach> reach_of(const Node& node, int64_t axis, int64_t input) {
  const Value x = node.inputs[input];
  const bool is_last = axis + 1 == node.outputs[0].shape.size();
  if (!x) return Reach();
  if (node.primitive->role == Role::kView) return reach_of_view(node, axis);
  if (is_windowed(node) && input == 0) return reach_of_window(node, axis);
  if (is_layer(node)) {
    const std::string_view name = node.primitive->step->input(input).name;
    if (name == "gate") return Reach{axis == 0 ? 0 : -1};
    if (name == "bias" || name == "scale" || name == "weight_sums") return Reach();
    if (name != "weight")
      return is_last && !is_convolution(node) ? std::nullopt : std::optional(same_rows(node, axis, x));
    const bool is_shared = is_convolution(node) || x.rank() == 2 || node.has(steps::Layer::kPanelWidth);
    return is_shared ? std::optional(Reach()) : std::nullopt;
  }
  if (runs<steps::Gather, steps::Resample>(node) || node.is(kConcat)) {
    if (axis == node.axis()) return std::nullopt;
    return runs<steps::Resample>(node) && input > 0 ? Reach() : same_rows(node, axis, x);
  }
  if (runs<steps::LookUp>(node) && input == steps::LookUp::kTable) return Reach();
  if (node.primitive->is_elementwise() || (runs<steps::Norm, steps::Softmax>(node) && !is_last) ||
      runs<steps::Quantize, steps::Dequantize, steps::LookUp, steps::Reduce, steps::FusedReduce>(node))
    return same_rows(node, axis, x);
  return std::nullopt;
}

bool has_fixed_shape(const Type& type) {
  return std::ranges::all_of(type.shape, &Size::is_constant) && product(type.shape) != 0;
}

/// As the scheduler will lay the result out, or -1 where that is not plain.
int64_t outermost_axis(const Node& node, const std::unordered_map<const Node*, int64_t>& known) {
  const Shape& shape = node.outputs[0].shape;
  Ints axes = range(0, shape.size()).filter([&](int64_t axis) { return shape[axis] != 1; });
  const steps::Order order = node.primitive->order();
  if (order == steps::Order::kChannelsLast) std::erase(axes, 1);
  if (axes.empty()) return -1;
  if (order == steps::Order::kChannelsLast || order == steps::Order::kRowMajor || node.inputs.empty())
    return axes[0];
  const int64_t largest = std::ranges::max(range(0, node.inputs.size()), {}, [&](int64_t i) {
    return node.inputs[i] ? unexpanded(node.inputs[i]).count().example() : 0;
  });
  const auto found = known.find(&node.inputs[largest].node());
  for (const int64_t axis : axes) {
    const std::optional<Reach> reach = reach_of(node, axis, largest);
    const bool keeps_axes =
        node.primitive->role != Role::kView && node.inputs[largest].rank() == shape.size();
    if (found != known.end() && (keeps_axes ? axis : reach.value_or(Reach()).axis) == found->second)
      return axis;
  }
  return -1;
}

}  // namespace

Cuts find_cuts(const Block& block) {
  std::unordered_map<const Node*, int64_t> axes;
  Cuts cuts;
  for (const Node& node : block.nodes) {
    if (node.is_static || node.outputs.empty() || !node.blocks.empty() || !has_fixed_shape(node.outputs[0]) ||
        !std::ranges::all_of(node.inputs, [](Value x) { return !x || has_fixed_shape(x.type()); }))
      continue;
    Cut cut{outermost_axis(node, axes), {}};
    if (cut.axis < 0) continue;
    axes[&node] = cut.axis;
    for (int64_t input = 0; input < node.inputs.size(); ++input) {
      if (const std::optional<Reach> reach = reach_of(node, cut.axis, input)) cut.inputs.push_back(*reach);
    }
    if (node.outputs.size() == 1 && !node.inputs.empty() && cut.inputs.size() == node.inputs.size())
      cuts[&node] = cut;
  }
  return cuts;
}

Value emit_rows(const Node& node, const Cut& cut, Rows rows, const Values& inputs) {
  Attributes attributes = node.attributes;
  if (node.is(kSlice)) attributes.set({Slicing::kStart, node.sizes(Slicing::kStart).with(cut.axis, 0)});
  if (is_windowed(node) && cut.axis == 2) {
    const Rows read = cut.inputs[0].of(rows);
    Window window = Window::of(node);
    window.before[0] = std::max<int64_t>(-read.begin, 0);
    window.after[0] = min(max(read.end - node.inputs[0].size(2), 0), window.after[0]);
    attributes.set({steps::Windowed::kPadBefore, window.before});
    attributes.set({steps::Windowed::kPadAfter, window.after});
  }
  const Type& type = node.outputs[0];
  return emit_for(node, *node.primitive, inputs, {type.dtype, type.shape.with(cut.axis, rows.count())},
                  attributes);
}

}  // namespace rushlight::cpu
