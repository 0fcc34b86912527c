// Decomposes the nodes that the HTP refuses or gets wrong into ones that it computes correctly.

#include "backends/qnn/compile/prepare.h"

#include "backends/qnn/run/manifest.h"
#include "compiler/evaluate.h"
#include "compiler/passes/expansions.h"
#include "ir/rewrite.h"

namespace rushlight::qnn {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// A key is masked out where the mask is less than this.
constexpr double kMaskedOut = -1e4;
/// In float32, a score that is added to a mask below this is lost.
constexpr double kSwallowsScores = -1e7;
/// A score this far below its row's minimum has a softmax weight of 0 in 16 bits.
constexpr double kMargin = 20;

bool is_fixed(const Node& node) {
  const auto fixed = [](const Shape& shape) { return std::ranges::all_of(shape, &Size::is_constant); };
  return fixed(node.outputs[0].shape) &&
         std::ranges::all_of(node.inputs, [&](Value x) { return !x || fixed(x.shape()); });
}

/// Applies `find` to the node behind any views of `x`. If that gives a value, it gets the same views.
Value through_views(Value x, Value (*find)(const Node&)) {
  const Node& node = x.node();
  if (node.primitive->role != Role::kView || node.is(kBitcast)) return find(node);
  const Value found = through_views(node.inputs[0], find);
  return found ? emit(*node.primitive, {found}, {found.dtype(), x.shape()}, node.attributes) : found;
}

/// The int32 result of a `top` that the node widens, or null. Such indices are in range already.
Value top_indices(const Node& node) {
  return node.is(kConvert) && node.inputs[0].node().is(kTopK) ? node.inputs[0] : Value();
}

Value checked(Value index, const Size& size) {
  if (const Value found = through_views(index, top_indices)) return found;
  const OnCpu on_cpu("its indices must be checked first");
  return convert(checked_index(index, size), DType::kInt32);
}

/// The checked index of a `gather` or a `scatter` as a vector, or null if it is none.
Value vector_of(const Node& node) {
  const Value vector = compiler::index_vector(node);
  return vector ? checked(vector, node.inputs[0].size(node.axis())) : vector;
}

Value gather_by_int32(const Node& node) {
  const Value x = node.inputs[0];
  if (!is_float(x.dtype())) return {};
  if (is_fixed(node)) {
    if (const Value slices = compiler::as_slices(node)) return slices;
  }
  const Value vector = vector_of(node);
  if (vector) return emit(kTake, {x, vector}, node.outputs[0], node.attributes);
  const Value index = checked(node.inputs[steps::Gather::kIndex], x.size(node.axis()));
  return emit(kTakeAlong, {x, index}, node.outputs[0], node.attributes);
}

Value scatter_by_int32(const Node& node) {
  if (!is_float(node.outputs[0].dtype) || node.has(steps::Scatter::kKind)) return {};
  const Value vector = vector_of(node);
  if (!vector) return {};
  const int64_t axis = node.axis();
  const Value base = move_axis(node.inputs[0], axis, 0);
  const Value values = move_axis(node.inputs[steps::Scatter::kValues], axis, 0);
  return move_axis(emit(kPutRows, {base, vector, values}, base.type()), 0, axis);
}

/// The condition of an additive mask of the form `where(condition, 0, -infinity)`, or null.
Value mask_condition(const Node& node) {
  using enum steps::Select::Input;
  const bool is_mask = node.is(kSelect) && literal_of(node.inputs[kA]) == 0 &&
                       literal_of(node.inputs[kB]).value_or(0) < kSwallowsScores;
  return is_mask ? node.inputs[kCondition] : Value();
}

/// The same, only where the number is minus infinity itself.
Value infinite_mask_condition(const Node& node) {
  const Value condition = mask_condition(node);
  return condition && literal_of(node.inputs[steps::Select::kB]) == -kInfinity ? condition : Value();
}

bool always(Value condition) { return condition.node().is_static && compiler::holds_everywhere(condition); }

/// No infinity appears, since neither integers nor the HTP's floats have one.
Value attention_without_infinities(const Node& node) {
  using enum steps::Attention::Input;
  Value scores =
      matmul(node.inputs[kQuery] * node.get(steps::Attention::kScale), transpose(node.inputs[kKey]));
  const Value mask = node.optional(kMask) ? unexpanded(node.inputs[kMask]) : Value();
  Value seen = mask ? through_views(mask, mask_condition) : Value();
  // A query gives zeros only if minus infinity hides all its keys. A finite mask then weighs them equally.
  Value has_keys = mask ? through_views(mask, infinite_mask_condition) : Value();
  if (mask && !seen) {
    std::optional<OnCpu> on_cpu("a mask may hold infinities");
    // What all keys of a query have in common hides none of them.
    const Value highest = reduce("max", mask, {-1}, true);
    const Value shifted = mask - where((highest < kMaskedOut / 2) & (highest > kSwallowsScores), highest, 0);
    seen = shifted > kMaskedOut;
    has_keys = highest > -kInfinity;
    const Value bias = where(seen, shifted, 0);
    on_cpu.reset();
    if (!always(equal(bias, 0))) scores = scores + bias;
  }
  if (node.get(steps::Attention::kCausal)) {
    const Value is_past = iota(scores.size(-1)) <= unsqueeze(iota(scores.size(-2)), 1);
    seen = seen ? seen & is_past : is_past;
    has_keys = seen;
  }
  if (!seen || always(seen)) return matmul(softmax(scores, -1), node.inputs[kValue]);
  const Value result = matmul(softmax(where(seen, scores, reduce("min", scores, {-1}, true) - kMargin), -1),
                              node.inputs[kValue]);
  if (!has_keys) return result;
  const Value sees_any = reduce("max", has_keys, {-1}, true);
  return always(sees_any) ? result : where(sees_any, result, 0);
}

Value simpler_unary(const Node& node) {
  const Value x = node.inputs[0];
  const std::string& kind = node.kind();
  if (kind == "rsqrt") return 1 / sqrt(x);
  if (kind == "expm1") return exp(x) - 1;
  if (kind == "log1p") return log(x + 1);
  const List<std::string> own{"sqrt", "gelu", "gelu_tanh", "leaky_relu", "hardsigmoid", "hardswish", "erfc"};
  return own.contains(kind) ? Value() : compiler::as_floats(node);
}

Value simpler_power(const Node& node) {
  const Value x = unexpanded(node.inputs[0]);
  const std::optional<double> power = literal_of(node.inputs[1]);
  if (power == 0.5) return sqrt(x);
  if (power == -0.5) return 1 / sqrt(x);
  return compiler::as_products(x, power);
}

/// Rebuilds `value` with `other` for `x`. Null unless the call computes it elementwise from `x` alone.
Value substituted(Value value, Value x, Value other, const Node& call) {
  const Node& node = value.node();
  if (value == x) return other;
  if (node.is_static) return value;
  if (node.origin != call.origin || (!node.is(kUnary) && !node.is(kBinary))) return {};
  const Values inputs = node.inputs.map([&](Value input) { return substituted(input, x, other, call); });
  return inputs.contains(Value()) ? Value() : remake(node, inputs);
}

/// In `where(x > 0, x, f(x))`, what f makes of the positive inputs is unused, but would widen its range.
Value with_negative_side_clamped(const Node& node) {
  using enum steps::Select::Input;
  const Node* test = of_kind(kBinary, "less", node.inputs[kCondition]);
  if (test == nullptr || literal_of(test->inputs[0]) != 0 || !is_float(test->inputs[1].dtype())) return {};
  const Value x = test->inputs[1];
  if (node.inputs[kA] != x || node.inputs[kB].node().is_static || node.inputs[kB] == x) return {};
  const Value lower = substituted(node.inputs[kB], x, clamp(x, {}, 0), node);
  const Value at_zero =
      substituted(node.inputs[kB], x, is_fixed(node) ? full(x.shape(), 0, x.dtype()) : x, node);
  return lower && always(equal(at_zero, 0)) ? clamp(x, 0, {}) + lower : Value();
}

/// Adaptive average pooling, as a matmul for each axis with a matrix whose columns are the windows.
Value pooling_as_matmuls(const Node& node) {
  Value x = node.inputs[0];
  for (const int64_t axis : range(2, x.rank())) {
    const Size in = x.size(axis);
    const Size& out = node.outputs[0].shape[axis];
    const Value position = unsqueeze(iota(in), 1);
    const Value inside =
        convert(((position + 1) * out > iota(out) * in) & (position * out < (iota(out) + 1) * in), x.dtype());
    x = move_axis(matmul(move_axis(x, axis, -1), inside / sum(inside, {0}, true)), -1, axis);
  }
  return x;
}

Value simpler_conversion(const Node& node) {
  const Value x = node.inputs[0];
  const DType to = node.outputs[0].dtype;
  if (x.dtype() == DType::kBool && to == DType::kFloat32) return where(x, convert(1, to), 0);
  if (x.dtype() != DType::kFloat32 || is_float(to)) return {};
  if (to == DType::kBool) return not_equal(x, 0);
  return to == DType::kInt64 ? to_index(convert(x, DType::kInt32)) : Value();
}

bool is_plain_resize(const Node& node) {
  const List<double>& factors = node.get(Resizing::kFactors);
  const Value x = node.inputs[0];
  const std::string& mode = node.get(Resizing::kMode);
  if (x.rank() != 4 || factors.size() != 2 || node.get(Resizing::kAntialias) || mode == "cubic") return false;
  return std::ranges::all_of(Ints{-2, -1}, [&](int64_t axis) {
    const int64_t in = x.size(axis).constant();
    const int64_t out = node.outputs[0].shape[axis].constant();
    // At other ratios, the nearest pixel depends on how PyTorch rounds.
    if (mode.starts_with("nearest") && out % in != 0) return false;
    return factors[axis] == 0 || factors[axis] * static_cast<double>(in) == static_cast<double>(out);
  });
}

/// In integers, the HTP divides every window by its full size, whatever it is told.
Value with_full_windows(const Node& node) {
  const Value x = node.inputs[0];
  const Shape& size = node.sizes(steps::Pool::kSize);
  Window window = Window::of(node);
  for (int64_t axis = 0; axis < size.size(); ++axis)
    window.after[axis] = max(window.after[axis], (node.outputs[0].shape[2 + axis] - 1) * window.stride[axis] +
                                                     size[axis] - window.before[axis] - x.size(2 + axis));
  const bool is_padded =
      std::ranges::any_of(window.before + window.after, [](const Size& amount) { return amount != 0; });
  if (node.get(steps::Pool::kDivisor) == 0 && window.after == node.sizes(steps::Pool::kPadAfter) &&
      (!is_padded || node.get(steps::Pool::kCountPadding)))
    return {};
  const auto in_full = [&](Value images) {
    return pool(images, size, window, {.kind = "mean", .count_padding = true})[0];
  };
  const Value ones = full(Shape{1, 1} + x.shape().from(2), 1, x.dtype());
  return in_full(x) *
         (emit(kPool, {ones}, {x.dtype(), Shape{1, 1} + node.outputs[0].shape.from(2)}, node.attributes) /
          in_full(ones));
}

/// The HTP cannot compile 16 bits with both a stride and a dilation.
Value without_stride(const Node& node) {
  Window window = Window::of(node);
  const Shape strides = std::exchange(window.stride, Shape(window.stride.size(), 1));
  if (strides == window.stride || window.dilation == window.stride) return {};
  const Value dense = conv(node.inputs[0], node.inputs[steps::Layer::kWeight],
                           node.optional(steps::Layer::kBias), window, node.get(steps::Conv::kGroups));
  return slice(dense, Shape(dense.rank(), 0), node.outputs[0].shape, Shape{1, 1} + strides);
}

/// Merges two axes that the node treats alike.
Value with_fewer_axes(const Node& node) {
  const Shape& shape = node.outputs[0].shape;
  const bool broadcasts = node.is(kBinary) || node.is(kSelect) || node.is(kExpand);
  if (!broadcasts && !node.is(kSlice) && !node.is(kPad) && !node.is(kConcat) && !node.is(kReduce)) return {};
  const Values data = node.is(kPad) ? node.inputs.before(1) : node.inputs;
  const Values inputs = broadcasts ? data.map(unexpanded) : data;
  const auto padded = [&](Value x) { return Shape(shape.size() - x.rank(), 1) + x.shape(); };
  for (int64_t axis = 0; axis + 1 < shape.size(); ++axis) {
    const auto all = [&](auto holds) {
      return std::ranges::all_of(inputs, [&](Value x) { return holds(padded(x)); });
    };
    const bool is_unit = shape[axis] == 1 && all([&](const Shape& given) { return given[axis] == 1; });
    const bool skips = node.is(kSlice) && node.sizes(Slicing::kStep).take({axis, axis + 1}) != Shape{1, 1};
    const bool is_whole = !skips && all([&](const Shape& given) {
      return given.take({axis, axis + 1}) == shape.take({axis, axis + 1}) ||
             (broadcasts && given[axis] * given[axis + 1] == 1);
    });
    if (!is_unit && !is_whole) continue;
    const auto merged = [&](const Shape& sizes) {
      return sizes.with(axis + 1, sizes[axis] * sizes[axis + 1]).without(axis);
    };
    Attributes attributes = node.attributes;
    for (auto& [name, attribute] : attributes.by_name) {
      if (attribute.integers.size() == shape.size()) attribute.integers = attribute.integers.without(axis);
    }
    if (node.has(steps::AlongAxis::kAxis) && node.axis() > axis)
      attributes.set({steps::AlongAxis::kAxis, node.axis() - 1});
    Values fewer = inputs.map([&](Value x) { return reshape(x, merged(padded(x))); });
    if (broadcasts) fewer = fewer.map([&](Value x) { return expand(x, merged(shape)); });
    if (node.is(kExpand)) return reshape(fewer[0], shape);
    const Type type{node.outputs[0].dtype, merged(shape)};
    return reshape(emit(*node.primitive, fewer + node.inputs.from(fewer.size()), type, attributes), shape);
  }
  return {};
}

Value simpler_with_fixed_sizes(const Node& node) {
  if (node.is(kUpdate) &&
      std::ranges::all_of(node.sizes(Slicing::kStep), [](const Size& step) { return step == 1; }))
    return compiler::as_concatenation(node);
  if (node.is(kConv)) return without_stride(node);
  if (node.is(kResample)) return compiler::as_weighted_sum(node);
  if (node.is(kStrided)) return compiler::as_gather(node);
  if (node.is(kPool) && node.kind() == "mean")
    return node.has(steps::Pool::kSize) ? with_full_windows(node) : pooling_as_matmuls(node);
  const bool is_dilated =
      node.is(kConvTranspose) && std::ranges::max(node.get(steps::Windowed::kDilation)) > 1;
  return is_dilated || (node.is(kResize) && !is_plain_resize(node)) ? node.primitive->decompose(node)[0]
                                                                    : Value();
}

Value simpler(const Node& node) {
  if (node.is(kAttention)) return attention_without_infinities(node);
  if (node.outputs[0].shape.size() > kMostRank) {
    if (const Value fewer = with_fewer_axes(node)) return fewer;
  }
  if (node.is(kGather)) return gather_by_int32(node);
  if (node.is(kScatter)) return scatter_by_int32(node);
  if (node.is(kConvert)) return simpler_conversion(node);
  if (node.is(kSort) && is_float(node.inputs[0].dtype())) {
    const bool is_negated = !node.get(steps::Sort::kDescending) && node.outputs[0].shape[-1] != 1;
    Attributes attributes = node.attributes;
    if (is_negated) attributes.set({steps::Sort::kDescending, true});
    return to_index(emit(kTopK, {is_negated ? -node.inputs[0] : node.inputs[0]},
                         {DType::kInt32, node.outputs[0].shape}, attributes));
  }
  if (node.is(kReduce) && node.outputs[0].dtype == DType::kBool) {
    const bool is_any = node.kind() == "max" || node.kind() == "sum";
    const Value ones = convert(node.inputs[0], DType::kFloat32);
    return emit(kReduce, {ones}, {DType::kFloat32, node.outputs[0].shape},
                {{steps::Reduce::kKind, is_any ? "max" : "min"}}) > 0.5;
  }
  if (node.outputs[0].dtype != DType::kFloat32) return {};
  if (node.is(kUnary)) return simpler_unary(node);
  if (node.is(kBinary) && node.kind() == "pow") return simpler_power(node);
  if (node.is(kSelect)) return with_negative_side_clamped(node);
  return is_fixed(node) ? simpler_with_fixed_sizes(node) : Value();
}

}  // namespace

Values decompose(const Node& node) {
  const Value result = node.outputs.size() == 1 ? simpler(node) : Value();
  return result ? Values{expand(result, node.outputs[0].shape)} : Values();
}

}  // namespace rushlight::qnn
