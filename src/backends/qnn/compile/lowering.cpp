#include "backends/qnn/compile/lowering.h"

#include "backends/qnn/compile/prepare.h"
#include "compiler/evaluate.h"
#include "ir/rewrite.h"

namespace rushlight::qnn {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Names = std::map<std::string_view, std::string>;

Grid grid_of(const Node& conversion) {
  const std::optional<Affine> affine = affine_of(conversion);
  const DType dtype = Levels::of(conversion).dtype;
  if (!affine) unsupported("the HTP's activations have one fixed scale");
  if (size_of(dtype) > 2) unsupported("the HTP's activations have 8 or 16 bits");
  return {*affine, dtype};
}

void check_port(const Type& type) {
  if (type.dtype == DType::kInt64) unsupported("the HTP has no int64");
}

}  // namespace

Value before_broadcast(Value x) {
  const Node& node = x.node();
  if (!node.is_static || !is_conversion(node) || !affine_of(node)) return unexpanded(x);
  const Value inner = before_broadcast(node.inputs[0]);
  return node.is(kQuantize) ? quantize(inner, *affine_of(node), Levels::of(node))
                            : dequantize(inner, *affine_of(node), Levels::of(node));
}

std::pair<float, float> range_of(Value x) {
  const Bytes bytes = compiler::evaluate(x);
  const auto [least, greatest] = std::ranges::minmax(compiler::elements_of<float>(bytes));
  if (!std::isfinite(least) || !std::isfinite(greatest))
    unsupported("it has a constant that no integer stands for");
  return {std::min(least, 0.0f), std::max(greatest, 0.0f)};
}

onnx::Model Lowering::run(const Graph& graph, const Manifest& manifest) {
  Cursor cursor(scratch_, scratch_.body, scratch_.body.nodes.end(), nullptr);
  const List<Tensor> inputs = range(0, graph.input_types.size()).map([&](int64_t i) {
    check_port(graph.input_types[i]);
    return b_.input(manifest.inputs[i], graph.input_types[i]);
  });
  // Lowering in graph order keeps the recursion shallow: it never leaves one call.
  for (const Node& node : graph.body.nodes) {
    cursor.origin = node.origin;
    if (node.is_static || node.outputs.empty()) continue;
    const Value result(const_cast<Node&>(node), 0);
    if (node.is(kInput)) tensors_[result] = inputs[node.get(Source::kIndex)];
    if (node.is(kQuantize) || (!node.is(kExpand) && (!node.is_in_integers || !is_float(result.dtype()))))
      lower(result);
  }
  for (int64_t i = 0; i < graph.output_count; ++i) {
    const Value result = graph.body.results()[i];
    check_port(result.type());
    const Tensor x = lower(result);
    b_.output(manifest.outputs[i], is_float(result.dtype()) ? b_.convert(x, {}) : x);
  }
  return b_.finish();
}

Tensor Lowering::lower(Value x, const MaybeGrid& wanted) {
  const Node& node = x.node();
  if (node.is_static) return lower_constant(x, wanted);
  if (!tensors_.contains(x)) {
    Cursor& cursor = Cursor::current();
    const auto outer = std::exchange(cursor.origin, node.origin);
    const Tensor made = b_.reshape(make(node, wanted), sizes_of(x.shape()));
    cursor.origin = outer;
    // A result that is made for one reader's grid is not cached, since another reader may want another.
    if (wanted && !node.is(kDequantize)) return b_.convert(made, wanted);
    tensors_[x] = made;
  }
  return wanted ? b_.convert(tensors_.at(x), wanted) : tensors_.at(x);
}

Tensor Lowering::lower_constant(Value x, const MaybeGrid& wanted) {
  const Node& node = x.node();
  const MaybeGrid grid =
      !wanted && node.is(kDequantize) && affine_of(node) && size_of(node.inputs[0].dtype()) <= 2
          ? grid_of(node)
          : wanted;
  if (only_checks_) return {"", grid ? grid->dtype : x.dtype(), sizes_of(x.shape()), grid};
  if (!grid) return b_.constant(x);
  const bool is_ready =
      node.is(kDequantize) && affine_of(node) == grid->affine && node.inputs[0].dtype() == grid->dtype;
  Tensor integers =
      b_.constant(is_ready ? node.inputs[0] : quantize(x, grid->affine, Levels::all_of(grid->dtype)));
  integers.grid = grid;
  return integers;
}

List<Tensor> Lowering::operands(const Values& values, const MaybeGrid& wanted) {
  const Values narrow = values.map(before_broadcast);
  List<Tensor> tensors = narrow.map([this](Value x) { return lower(x); });
  const auto quantized = std::ranges::find_if(tensors, [](const Tensor& x) { return x.grid.has_value(); });
  const bool is_in_integers =
      quantized != tensors.end() && std::ranges::all_of(range(0, values.size()), [&](int64_t i) {
        return tensors[i].grid || narrow[i].node().is_static;
      });
  if (!is_in_integers) return tensors.map([this](const Tensor& x) { return b_.convert(x, {}); });
  const DType dtype = wanted ? wanted->dtype : quantized->dtype;
  for (int64_t i = 0; i < tensors.size(); ++i) {
    const MaybeGrid& own = tensors[i].grid;
    if (own && tensors[i].dtype == dtype) continue;
    const auto [least, greatest] = own ? std::pair(own->least(), own->greatest()) : range_of(narrow[i]);
    tensors[i] = lower(narrow[i], Grid::covering(least, greatest, dtype));
  }
  return tensors;
}

Tensor Lowering::make(const Node& node, const MaybeGrid& wanted) {
  const DType dtype = node.outputs[0].dtype;
  if (node.outputs.size() > 1) unsupported("the HTP has no {} that gives indices", node.primitive->name);
  const bool takes_any_rank = is_conversion(node) || node.is(kReshape) || node.is(kIdentity) ||
                              node.is(kPermute) || node.is(kUnary) || node.is(kMatmul) || node.is(kSoftmax) ||
                              node.is(kNorm) || node.is(kTopK);
  if (!takes_any_rank && std::ranges::any_of(node.inputs + Values{Value(const_cast<Node&>(node), 0)},
                                             [](Value x) { return x && x.rank() > kMostRank; }))
    unsupported("the HTP has no {} of more than {} axes", node.primitive->name, kMostRank);
  if (is_conversion(node) || node.is(kConvert)) return lower_conversion(node);
  if (is_movement(node)) return lower_movement(node, wanted);
  if (node.is(kTopK)) return lower_top_k(node);
  if (node.is(kBinary)) return lower_binary(node, wanted);
  if (dtype != DType::kFloat32) unsupported("the HTP has no {} for {}", node.primitive->name, name_of(dtype));
  if (node.is(kUnary)) return lower_unary(node, wanted);
  if (node.is(kReduce) || node.is(kCumulate) || node.is(kSoftmax)) return lower_reduction(node, wanted);
  if (node.is(kConv) || node.is(kConvTranspose)) return lower_convolution(node, wanted);
  if (node.is(kMatmul)) return lower_matmul(node, wanted);
  if (node.is(kNorm)) return lower_norm(node, wanted);
  if (node.is(kPool)) return lower_pool(node, wanted);
  if (node.is(kResize)) return lower_resize(node);
  unsupported("the HTP has no {}", node.primitive->name);
}

Tensor Lowering::lower_conversion(const Node& node) {
  const Value x = node.inputs[0];
  if (node.is(kQuantize))
    return node.is_in_integers ? lower(x, grid_of(node)) : b_.convert(lower(x), grid_of(node));
  Tensor given = lower(x);
  if (node.is(kDequantize)) {
    given.grid = grid_of(node);
    return given;
  }
  const DType to = node.outputs[0].dtype;
  if (to == DType::kInt64) unsupported("the HTP has no int64");
  const auto is_real = [](DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat16; };
  if (!is_real(x.dtype()) || (!is_real(to) && to != DType::kInt32))
    unsupported("the HTP cannot convert {} to {} exactly", name_of(x.dtype()), name_of(to));
  given = b_.convert(given, {});
  if (to == DType::kInt32) {
    // Its cast rounds to the nearest.
    const Tensor size = b_.emit("Floor", {b_.emit("Abs", {given}, x.type(), {})}, x.type(), {});
    given = b_.emit("Mul", {size, b_.emit("Sign", {given}, x.type(), {})}, x.type(), {});
  }
  return b_.cast(given, to);
}

Tensor Lowering::lower_clamp(const Node& node, const MaybeGrid& wanted) {
  const auto alpha = static_cast<float>(node.get(steps::Unary::kAlpha));
  const auto beta = static_cast<float>(node.get(steps::Unary::kBeta));
  if (!wanted && (alpha > kLargestHalf || beta < -kLargestHalf))
    unsupported("it has a constant beyond the range of fp16");
  const bool follows_layer = wanted && !node.inputs[0].node().is(kDequantize);
  Tensor x = lower(node.inputs[0], follows_layer ? wanted : std::nullopt);
  const float low = wanted ? wanted->least() : -kLargestHalf;
  const float high = wanted ? wanted->greatest() : kLargestHalf;
  // Saturation to the grid's range already clamps as much.
  if (follows_layer && alpha < low + wanted->affine.scale / 2 && beta > high - wanted->affine.scale / 2)
    return x;
  if (alpha == 0 && std::isinf(beta)) return b_.emit("Relu", {x}, node.outputs[0], wanted);
  return b_.emit("Clip", {x, b_.scalar(std::clamp(alpha, low, high)), b_.scalar(std::clamp(beta, low, high))},
                 node.outputs[0], wanted);
}

Tensor Lowering::lower_unary(const Node& node, const MaybeGrid& wanted) {
  static const Names kNames{{"abs", "Abs"},
                            {"ceil", "Ceil"},
                            {"cos", "Cos"},
                            {"exp", "Exp"},
                            {"floor", "Floor"},
                            {"gelu", "Gelu"},
                            {"gelu_tanh", "Gelu"},
                            {"hardsigmoid", "HardSigmoid"},
                            {"hardswish", "HardSwish"},
                            {"leaky_relu", "LeakyRelu"},
                            {"log", "Log"},
                            {"neg", "Neg"},
                            {"sigmoid", "Sigmoid"},
                            {"sin", "Sin"},
                            {"sqrt", "Sqrt"},
                            {"tanh", "Tanh"}};
  const std::string& kind = node.kind();
  if (kind == "clamp") return lower_clamp(node, wanted);
  if (!kNames.contains(kind)) unsupported("the HTP has no '{}'", kind);
  const Tensor x = lower(node.inputs[0]);
  if (kind == "log" && x.grid && size_of(x.dtype) == 2)
    unsupported("the HTP's logarithm of 16 bits is wrong");
  onnx::Attributes attributes;
  if (kind == "leaky_relu") attributes["alpha"] = static_cast<float>(node.get(steps::Unary::kAlpha));
  if (kind == "hardsigmoid") attributes["alpha"] = 1.0f / 6;
  // In 16 bits the HTP gives these a fixed output grid, and ignores any other.
  MaybeGrid grid = wanted;
  if (wanted && size_of(wanted->dtype) == 2 &&
      (kind == "sigmoid" || kind == "hardsigmoid" || kind == "tanh")) {
    const bool is_signed = wanted->dtype == DType::kInt16;
    grid->affine =
        kind == "tanh" ? Affine{0x1p-15f, is_signed ? 0 : 32768} : Affine{is_signed ? 0x1p-15f : 0x1p-16f, 0};
  }
  return b_.emit(kNames.at(kind), {x}, node.outputs[0], grid, attributes);
}

Tensor Lowering::lower_binary(const Node& node, const MaybeGrid& wanted) {
  static const Names kLogic{{"and", "And"}, {"mul", "And"},       {"min", "And"},
                            {"or", "Or"},   {"add", "Or"},        {"max", "Or"},
                            {"xor", "Xor"}, {"not_equal", "Xor"}, {"equal", "Xor"}};
  static const Names kArithmetic{{"add", "Add"},
                                 {"sub", "Sub"},
                                 {"mul", "Mul"},
                                 {"div", "Div"},
                                 {"max", "Max"},
                                 {"min", "Min"},
                                 {"pow", "Pow"},
                                 {"equal", "Equal"},
                                 {"not_equal", "Equal"},
                                 {"less", "Less"},
                                 {"less_equal", "LessOrEqual"}};
  const std::string& kind = node.kind();
  const DType dtype = node.inputs[0].dtype();
  const Names& names = dtype == DType::kBool ? kLogic : kArithmetic;
  if (!names.contains(kind) || (dtype != DType::kBool && dtype != DType::kFloat32))
    unsupported("the HTP has no '{}' for {}", kind, name_of(dtype));
  if (dtype == DType::kBool && kind == "equal" && literal_of(node.inputs[1]) == 0)
    return b_.emit("Not", {lower(node.inputs[0])}, node.outputs[0], {});
  const Type type{node.outputs[0].dtype, broadcast_shapes(before_broadcast(node.inputs[0]).shape(),
                                                          before_broadcast(node.inputs[1]).shape())};
  Tensor result = b_.emit(names.at(kind), operands(node.inputs, wanted), type, wanted);
  if (kind == (dtype == DType::kBool ? "equal" : "not_equal")) result = b_.emit("Not", {result}, type, {});
  const Ints shape = sizes_of(node.outputs[0].shape);
  return result.shape == shape ? result : b_.move("Expand", {result, b_.list(shape)}, shape);
}

Tensor Lowering::lower_reduction(const Node& node, const MaybeGrid& wanted) {
  static const Names kNames{
      {"sum", "ReduceSum"}, {"mean", "ReduceMean"}, {"max", "ReduceMax"}, {"min", "ReduceMin"}};
  const std::string& kind = node.kind();
  const Type& type = node.outputs[0];
  Tensor x = lower(node.inputs[0]);
  const Ints shape = sizes_of(type.shape);
  if (!node.is(kReduce)) {
    const Shape rows =
        type.shape.size() > 4 ? Shape{product(type.shape.before(-3))} + type.shape.from(-3) : to_shape(shape);
    x = b_.reshape(x, sizes_of(rows));
    if (node.is(kCumulate) && kind != "add") unsupported("the HTP has no running '{}'", kind);
    const bool is_log = node.is(kSoftmax) && node.get(steps::Softmax::kLog);
    // In 8 bits a running sum rounds at each element, and a softmax of 1000 equal ones adds up to 1.8.
    const bool widens = !is_log && x.grid && wanted && size_of(wanted->dtype) == 1;
    const auto widened = [](const Grid& grid) {
      return Grid::covering(grid.least(), grid.greatest(), DType::kUint16);
    };
    List<Tensor> inputs{widens ? b_.convert(x, widened(*x.grid)) : x};
    if (node.is(kCumulate))
      inputs.push_back(
          b_.constant(DType::kInt32, {}, Bytes::holding(std::array{static_cast<int32_t>(rows.size() - 1)})));
    const std::string op = node.is(kCumulate) ? "CumSum" : is_log ? "LogSoftmax" : "Softmax";
    return b_.emit(op, inputs, {type.dtype, rows}, widens ? widened(*wanted) : wanted);
  }
  if (!kNames.contains(kind)) unsupported("the HTP has no '{}'", kind);
  const Ints axes = range(0, shape.size()).filter([&](int64_t axis) { return x.shape[axis] != shape[axis]; });
  const List<Tensor> inputs{x, b_.list(axes)};
  return kind == "max" || kind == "min" ? b_.move(kNames.at(kind), inputs, shape)
                                        : b_.emit(kNames.at(kind), inputs, type, wanted);
}

}  // namespace rushlight::qnn
