#include "compiler/passes/expansions.h"

#include <numbers>

#include "compiler/evaluate.h"
#include "kernels/integer/levels.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

// More runs than this are better gathered.
constexpr int64_t kMostRuns = 8;

Value sigmoid(Value x) { return unary("sigmoid", x); }

}  // namespace

Value truncated(Value x) { return where(x < 0, unary("ceil", x), floor(x)); }

Value as_arithmetic(const Node& node) {
  const Value x = node.inputs[0];
  const std::string& kind = node.kind();
  if (kind == "leaky_relu") return clamp(x, 0, {}) + clamp(x, {}, 0) * node.get(steps::Unary::kAlpha);
  if (kind != "hardsigmoid" && kind != "hardswish") return {};
  const Value gate = clamp(x + 3, 0, 6) * (1.0 / 6);
  return kind == "hardswish" ? x * gate : gate;
}

Value as_floats(const Node& node) {
  const Value x = node.inputs[0];
  const std::string& kind = node.kind();
  if (kind == "sqrt") return 1 / unary("rsqrt", x);
  if (kind == "silu") return x * sigmoid(x);
  if (kind == "gelu") return x * (unary("erf", x * std::sqrt(0.5)) * 0.5 + 0.5);
  if (kind == "gelu_tanh") return x * sigmoid(x * (x * x * 0.07135481627 + 1.595769122));
  if (kind == "erfc") return 1 - unary("erf", x);
  if (kind == "log2" || kind == "log10")
    return log(x) * (kind == "log2" ? std::numbers::log2e : std::numbers::log10e);
  // Near zero, these two would lose their digits beside the 1.
  if (kind == "expm1") return unary("tanh", x * 0.5) * (exp(x) + 1);
  if (kind == "log1p") return where(abs(x) < 0.01, x * (1 + x * (x * (1.0 / 3) - 0.5)), log(x + 1));
  if (kind == "tan") return unary("sin", x) / unary("cos", x);
  // Halving afterwards would overflow too soon.
  if (kind == "cosh") return exp(x - std::numbers::ln2) + exp(-x - std::numbers::ln2);
  if (kind == "sinh") return unary("tanh", x) * unary("cosh", x);
  if (kind == "trunc") return truncated(x);
  if (kind == "round") {
    const Value up = floor(x + 0.5);
    return where(equal(up - x, 0.5), floor(up * 0.5) * 2, where((up - x > 0.5), up - 1, up));
  }
  return as_arithmetic(node);
}

Value as_products(Value base, std::optional<double> power) {
  constexpr double kMostMultiplied = 16;
  if (power && *power == std::round(*power) && *power != 0 && std::abs(*power) <= kMostMultiplied) {
    Value result = base;
    for (int count = 1; count < std::abs(*power); ++count) result = result * base;
    return *power > 0 ? result : 1 / result;
  }
  return {};
}

Levels as_levels(const Node& clamp, const Affine& affine, const Levels& levels) {
  const kernels::Levels all{static_cast<int32_t>(levels.low), static_cast<int32_t>(levels.high)};
  const auto level = [&](steps::Real bound) {
    return all.nearest(static_cast<float>(clamp.get(bound)) * (1 / affine.scale),
                       static_cast<int32_t>(affine.zero_point));
  };
  return {levels.dtype, level(steps::Unary::kAlpha), level(steps::Unary::kBeta)};
}

Value index_vector(const Node& gather) {
  const int64_t axis = gather.axis();
  const Value index = unexpanded(gather.inputs[1]);
  const Shape& shape = gather.inputs[1].shape();
  const bool is_vector = index.rank() == shape.size() && index.count() == index.size(axis) &&
                         shape == gather.inputs[0].shape().with(axis, index.count());
  return is_vector ? flatten(index) : Value();
}

Value as_slices(const Node& node) {
  const Value index = index_vector(node);
  if (!index || !index.node().is_static) return {};
  const Bytes bytes = evaluate(index);
  const std::span<const int64_t> places = elements_of<int64_t>(bytes);
  const int64_t axis = node.axis();
  if (std::ranges::min(places) < 0 || std::ranges::max(places) >= node.inputs[0].size(axis).constant())
    return {};
  const int64_t times =
      std::ranges::is_sorted(places) ? std::ranges::count(places, places[places.size() / 2]) : 1;
  const Value x = times > 1 ? repeat_each(node.inputs[0], axis, times) : node.inputs[0];
  Values parts;
  for (auto begin = places.begin(), end = begin; begin != places.end(); begin = end) {
    if (parts.size() == kMostRuns) return {};
    const int64_t repeats =
        std::find_if(begin, places.end(), [&](int64_t place) { return place != *begin; }) - begin;
    const int64_t first = (*begin + 1) * times - (repeats % times != 0 ? repeats % times : times);
    while (end != places.end() && *end == (first + (end - begin)) / times) ++end;
    parts.push_back(slice(x, axis, first, end - begin));
  }
  return concat(parts, axis);
}

Value as_concatenation(const Node& node) {
  Value values = node.inputs[1];
  Shape starts = node.sizes(Slicing::kStart);
  const Shape ones(values.rank(), 1);
  for (const int64_t axis : all_axes(values)) {
    const Size start = std::exchange(starts[axis], 0);
    const Size end = start + values.size(axis);
    const Value strip =
        slice(node.inputs[0], starts, values.shape().with(axis, node.inputs[0].size(axis)), ones);
    values =
        concat({slice(strip, axis, 0, start), values, slice(strip, axis, end, strip.size(axis) - end)}, axis);
  }
  return values;
}

Value as_weighted_sum(const Node& node) {
  const int64_t axis = node.axis();
  Value total;
  for (const int64_t tap : range(0, node.inputs[1].size(1).constant())) {
    const Value term =
        take(node.inputs[0], axis, pick(node.inputs[1], 1, tap)) *
        along(pick(node.inputs[steps::Resample::kWeights], 1, tap), axis, node.inputs[0].rank());
    total = total ? total + term : term;
  }
  return total;
}

Value as_gather(const Node& node) {
  const Value x = node.inputs[0];
  return take(x, 0,
              strided(iota(x.count()), node.outputs[0].shape, node.sizes(Strided::kStrides),
                      node.size(Strided::kOffset)));
}

}  // namespace rushlight::compiler
