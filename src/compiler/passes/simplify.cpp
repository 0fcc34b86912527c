#include "compiler/evaluate.h"
#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

Values merge_reshapes(const Node& node) {
  const Node* inner = made_by(kReshape, node.inputs[0]);
  return inner != nullptr ? Values{reshape(inner->inputs[0], node.outputs[0].shape)} : Values();
}

Values merge_expands(const Node& node) {
  const Node* inner = made_by(kExpand, node.inputs[0]);
  return inner != nullptr ? Values{expand(inner->inputs[0], node.outputs[0].shape)} : Values();
}

Values merge_permutes(const Node& node) {
  const Node* inner = made_by(kPermute, node.inputs[0]);
  if (inner == nullptr) return {};
  const Ints first = inner->get(kPermutation);
  return {permute(inner->inputs[0], node.get(kPermutation).map([&](int64_t axis) { return first[axis]; }))};
}

/// Widening a 16-bit float and narrowing it again changes nothing.
Values drop_round_trip(const Node& node) {
  const Node* inner = made_by(kConvert, node.inputs[0]);
  const DType dtype = node.outputs[0].dtype;
  if (inner == nullptr || !is_half(dtype) || inner->inputs[0].dtype() != dtype ||
      inner->outputs[0].dtype != DType::kFloat32)
    return {};
  return {inner->inputs[0]};
}

/// Where all inputs repeat along an axis, so does the result, and it is computed once.
Values expand_last(const Node& node) {
  if (!node.primitive->is_elementwise()) return {};
  const Type& type = node.outputs[0];
  Shape shape;
  for (const Value input : node.inputs) shape = broadcast_shapes(shape, unexpanded(input).shape());
  if (product(shape) == product(type.shape)) return {};
  return {expand(
      emit(*node.primitive, broadcast(node.inputs.map(unexpanded)), {type.dtype, shape}, node.attributes),
      type.shape)};
}

Values recognise_silu(const Node& node) {
  for (const int64_t side : {0, 1}) {
    const Node* gate = made_by(kUnary, node.inputs[side]);
    const Value x = node.inputs[1 - side];
    if (node.kind() == "mul" && gate != nullptr && gate->kind() == "sigmoid" && gate->inputs[0] == x)
      return {unary("silu", x)};
  }
  return {};
}

/// transformers gives attention a mask even where nothing is hidden.
Values drop_empty_mask(const Node& node) {
  const Value mask =
      node.optional(steps::Attention::kMask) ? unexpanded(node.inputs[steps::Attention::kMask]) : Value();
  if (!mask || !mask.node().is_static || !holds_everywhere(equal(mask, 0))) return {};
  const bool has_sides = node.inputs.size() > steps::Attention::kFirstSide;
  return {remake(node, has_sides ? node.inputs.with(steps::Attention::kMask, Value())
                                 : node.inputs.before(steps::Attention::kMask))};
}

/// The least element of a count upwards, if that is what `x` shows.
std::optional<double> least_of_count(Value x) {
  const Node& node = x.node();
  if (node.is(kExpand) || node.is(kReshape)) return least_of_count(node.inputs[0]);
  if (of_kind(kBinary, "add", x) != nullptr && literal_of(node.inputs[1]) == 0)
    return least_of_count(node.inputs[0]);
  if (!node.is(kIota) || node.size(steps::Iota::kStride).low() < 0) return std::nullopt;
  return node.size(steps::Iota::kStart).low();
}

/// That is how transformers writes a mask which hides nothing.
Values compare_with_count(const Node& node) {
  const std::optional<double> bound = node.kind() == "less_equal" ? literal_of(node.inputs[0]) : std::nullopt;
  if (!bound || node.inputs[1].dtype() != DType::kInt64 || !(least_of_count(node.inputs[1]) >= bound))
    return {};
  return {full(node.outputs[0].shape, true, DType::kBool)};
}

Values cancel_round_trip(const Node& node) {
  const Node* source = made_by(kDequantize, node.inputs[0]);
  if (source == nullptr || !quantized_result(node) || affine_of(node) != affine_of(*source)) return {};
  const Levels from = Levels::of(*source);
  const Levels to = Levels::of(node);
  return from.dtype == to.dtype && to.low <= from.low && from.high <= to.high ? Values{source->inputs[0]}
                                                                              : Values();
}

/// Applies `vector` to the output channels of a layer's weight.
Value scale_weight(const Node& layer, std::string_view kind, Value vector) {
  const Value weight = layer.inputs[steps::Layer::kWeight];
  if (!layer.is(kConvTranspose))
    return binary(kind, weight, along(vector, layer.is(kConv) ? 0 : -1, weight.rank()));
  const Size groups = layer.size(steps::Conv::kGroups);
  const Value by_input =
      repeat_each(reshape(vector, {groups, weight.size(1)}), 0, floor_div(weight.size(0), groups));
  return binary(kind, weight, reshape(by_input, by_input.shape() + Shape(weight.rank() - 2, 1)));
}

/// Decomposed programs flatten the rows around each linear layer, which would hide it from what follows.
Values reshape_before_matmul(const Node& node) {
  const Node* layer = open_layer(node.inputs[0], {&kMatmul, &kBlockMatmul});
  const Type& type = node.outputs[0];
  if (layer == nullptr || (layer->is(kMatmul) && layer->inputs[steps::Layer::kWeight].rank() != 2) ||
      layer->optional(steps::Layer::kResidual) || type.shape.size() < 2 ||
      type.shape[-1] != node.inputs[0].size(-1))
    return {};
  const Value rows = layer->inputs[0];
  if (product(type.shape.before(-1)) != product(rows.shape().before(-1))) return {};
  return {emit_for(*layer, *layer->primitive,
                   layer->inputs.with(0, reshape(rows, type.shape.with(-1, rows.size(-1)))), type,
                   layer->attributes)};
}

Values fold_padding(const Node& node) {
  const Node* padding = made_by(kPad, node.inputs[0]);
  if (padding == nullptr || literal_of(padding->inputs[1]) != 0) return {};
  const Value x = padding->inputs[0];
  if (x.shape().before(2) != node.inputs[0].shape().before(2)) return {};
  Window window = Window::of(node);
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const Size& before = padding->sizes(kPaddingBefore)[axis];
    window.before[axis - 2] = window.before[axis - 2] + before;
    window.after[axis - 2] = window.after[axis - 2] + node.inputs[0].size(axis) - x.size(axis) - before;
  }
  return {remake(node, node.inputs.with(0, x), window.attributes())};
}

/// Weights that overflow would add up to NaN, where the scaled sum is a number or an infinity.
bool keeps_weights_finite(std::string_view kind, Value vector) {
  constexpr double kLargestScale = 0x1p60;
  return !is_float(vector.dtype()) ||
         holds_everywhere(kind == "mul" ? abs(vector) < kLargestScale : abs(vector) > 1 / kLargestScale);
}

/// Such as a transformer's layer scale, which would leave weights in float16 few of their bits.
bool would_underflow(const Node& layer, std::string_view kind, Value vector) {
  constexpr double kLeastScale = 0x1p-6;
  const Precision precision = layer.origin ? layer.origin->precision : Precision::kFloat32;
  return (precision == Precision::kFloat16 || precision == Precision::kFloat16Weights) &&
         holds_everywhere(kind == "mul" ? abs(vector) < kLeastScale : abs(vector) > 1 / kLeastScale);
}

/// A batch norm is one scale and one shift.
Values fold_into_layer(const Node& node) {
  const std::string& kind = node.kind();
  const bool scales = kind == "mul" || (kind == "div" && literal_of(node.inputs[1]));
  if (!scales && kind != "add" && kind != "sub") return {};
  const int64_t sides = kind == "mul" || kind == "add" ? 2 : 1;
  for (int64_t side = 0; side < sides; ++side) {
    const Node* layer = open_layer(node.inputs[side], {&kConv, &kConvTranspose, &kMatmul});
    if (layer == nullptr || layer->optional(steps::Layer::kResidual)) continue;
    const Value weight = layer->inputs[steps::Layer::kWeight];
    const Value bias = layer->optional(steps::Layer::kBias);
    if (scales && (!weight.node().is_static || !unexpanded(node.inputs[1 - side]).node().is_static ||
                   is_dequantized(weight) || layer->has(steps::Adaptable::kModules)))
      continue;
    const Value vector = as_channel_vector(node.inputs[1 - side], layer->is(kMatmul) ? -1 : 1);
    if (!vector || (scales && (!keeps_weights_finite(kind, vector) || would_underflow(*layer, kind, vector))))
      continue;
    return {remake(*layer, {layer->inputs[0], scales ? scale_weight(*layer, kind, vector) : weight,
                            bias            ? binary(kind, bias, vector)
                            : scales        ? bias
                            : kind == "sub" ? -vector
                                            : vector})};
  }
  return {};
}

}  // namespace

bool is_dequantized(Value x) {
  while (x.node().primitive->role == Role::kView) x = x.node().inputs[0];
  return x.node().is(kDequantize);
}

const Node* open_layer(Value x, const List<const Primitive*>& layers) {
  const Node* layer =
      layers.contains(x.node().primitive) ? single_use_producer(*x.node().primitive, x) : nullptr;
  // One that rounds its results has their `low` and `high`.
  return layer != nullptr && !layer->has(steps::Layer::kActivation) && !layer->has(steps::WithLevels::kLow)
             ? layer
             : nullptr;
}

Value as_channel_vector(Value x, int64_t axis) {
  const Value source = unexpanded(x);
  const int64_t from_end = x.axis(axis) - x.rank();
  const Size varying = -from_end <= source.rank() ? source.size(from_end) : 1;
  return source.count() == varying ? expand(flatten(source), {x.size(axis)}) : Value();
}

Rule identity_dropping() {
  return {"drop an identity", &kIdentity, [](const Node& node) { return node.inputs; }};
}

Rule permute_merging() { return {"merge permutes", &kPermute, merge_permutes}; }

Rule round_trip_cancelling() { return {"cancel a round trip through floats", &kQuantize, cancel_round_trip}; }

List<Rule> simplifications() {
  return {
      identity_dropping(),
      {"merge reshapes", &kReshape, merge_reshapes},
      {"merge expands", &kExpand, merge_expands},
      permute_merging(),
      {"drop a round trip through float32", &kConvert, drop_round_trip},
      {"expand last", nullptr, expand_last},
      {"recognise SiLU", &kBinary, recognise_silu},
      {"fold a scale or shift into its layer", &kBinary, fold_into_layer},
      {"decide a comparison with a count", &kBinary, compare_with_count},
      {"drop a mask of zeros", &kAttention, drop_empty_mask},
      {"reshape before a matmul", &kReshape, reshape_before_matmul},
      {"fold padding into a convolution", &kConv, fold_padding},
  };
}

Rule norm_folding(std::function<bool(const Origin& norm, const Origin& layer)> joins) {
  const auto fold = [joins = std::move(joins)](const Node& node) {
    const auto belongs_to = [&](Value input) {
      const std::shared_ptr<const Origin>& before = input.node().origin;
      if (input.node().is_static || !before || before->sharing != Sharing::kLayer) return false;
      return before == node.origin ||
             (node.origin->sharing == Sharing::kBatchNorm && joins(*node.origin, *before) &&
              (node.origin->held_because.empty() || !before->held_because.empty()));
    };
    return node.origin && std::ranges::any_of(node.inputs, belongs_to) ? fold_into_layer(node) : Values();
  };
  return {"fold a bias or batch norm into its layer", &kBinary, fold};
}

Rule decomposition() {
  return {"decompose", nullptr, [](const Node& node) {
            return node.primitive->decompose != nullptr ? node.primitive->decompose(node) : Values();
          }};
}

}  // namespace rushlight::compiler
