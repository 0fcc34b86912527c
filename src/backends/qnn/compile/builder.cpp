#include "backends/qnn/compile/builder.h"

#include <set>

#include "backends/qnn/compile/prepare.h"
#include "backends/qnn/run/manifest.h"
#include "compiler/evaluate.h"

namespace rushlight::qnn {

Grid Grid::covering(float least, float greatest, DType dtype) {
  constexpr float kLeastScale = 1e-9f;
  return {Affine::covering(least, greatest, least_of(dtype), greatest_of(dtype), dtype == DType::kInt16,
                           kLeastScale),
          dtype};
}

float Grid::least() const { return static_cast<float>(least_of(dtype) - affine.zero_point) * affine.scale; }
float Grid::greatest() const {
  return static_cast<float>(greatest_of(dtype) - affine.zero_point) * affine.scale;
}

Ints sizes_of(const ir::Shape& shape) {
  return shape.empty() || shape.size() > kMostRank ? Ints{product(shape).constant()} : to_ints(shape);
}

std::string Builder::fresh_name() {
  const std::shared_ptr<const ir::Origin>& origin = ir::Cursor::current().origin;
  // The delegate takes what stands before the '#' for the user's name.
  return fmt::format("{}#{}{}", origin ? origin->node : "value", prefix_, count_++);
}

Tensor Builder::input(const std::string& name, const ir::Type& type) {
  model_.inputs.push_back({name, onnx::type_of(type.dtype), sizes_of(type.shape)});
  return {name, type.dtype, sizes_of(type.shape)};
}

void Builder::output(const std::string& name, const Tensor& x) {
  const auto is_it = [&](const onnx::Value& each) { return each.name == x.name; };
  const bool is_taken = renamed_.contains(x.name) || std::ranges::any_of(model_.inputs, is_it) ||
                        std::ranges::any_of(model_.constants, is_it);
  renamed_[is_taken ? move("Reshape", {x, list(x.shape)}, x.shape).name : x.name] = name;
  model_.outputs.push_back({name, onnx::type_of(x.dtype), x.shape});
}

onnx::Model Builder::finish() {
  std::set<std::string> needed;
  for (const auto& [name, port] : renamed_) needed.insert(name);
  const auto is_needed = [&](const onnx::Node& node) {
    return std::ranges::any_of(node.outputs, [&](const std::string& name) { return needed.contains(name); });
  };
  std::for_each(model_.nodes.rbegin(), model_.nodes.rend(), [&](const onnx::Node& node) {
    if (is_needed(node)) needed.insert(node.inputs.begin(), node.inputs.end());
  });
  std::erase_if(model_.nodes, std::not_fn(is_needed));
  std::erase_if(model_.constants, [&](const onnx::Value& each) { return !needed.contains(each.name); });
  for (onnx::Node& node : model_.nodes) {
    for (auto* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) {
        if (renamed_.contains(name)) name = renamed_.at(name);
      }
    }
  }
  return std::move(model_);
}

Tensor Builder::constant(DType dtype, const Ints& shape, Bytes data, bool is_int4) {
  model_.constants.push_back(
      {fresh_name(), is_int4 ? onnx::kInt4 : onnx::type_of(dtype), shape, std::move(data)});
  return {model_.constants.back().name, dtype, shape};
}

Tensor Builder::constant(ir::Value value) {
  // The HTP would make an infinity of a float beyond this, and then a NaN of that. A node that
  // the clamp would harm is on the CPU.
  if (value.dtype() == DType::kFloat32) value = clamp(value, -kLargestHalf, kLargestHalf);
  return constant(value.dtype(), sizes_of(value.shape()), compiler::evaluate(value));
}

Tensor Builder::list(const Ints& numbers) {
  return constant(DType::kInt64, {numbers.size()}, Bytes::holding(numbers));
}

Tensor Builder::scalar(float number) {
  return constant(DType::kFloat32, {}, Bytes::holding(std::array{number}));
}

List<std::string> Builder::add(const std::string& op, List<std::string> inputs, onnx::Attributes attributes,
                               int64_t output_count) {
  List<std::string> outputs = ir::range(0, output_count).map([this](int64_t) { return fresh_name(); });
  model_.nodes.push_back({fresh_name(), op, std::move(inputs), outputs, std::move(attributes)});
  return outputs;
}

List<std::string> Builder::parameters_of(const Grid& grid) {
  const std::string zero_point(reinterpret_cast<const char*>(&grid.affine.zero_point), size_of(grid.dtype));
  return {scalar(grid.affine.scale).name, constant(grid.dtype, {}, Bytes::holding(zero_point)).name};
}

std::string Builder::read(const Tensor& x) {
  return x.grid ? add("DequantizeLinear", List<std::string>{x.name} + parameters_of(*x.grid))[0] : x.name;
}

Tensor Builder::quantize(const std::string& floats, const Ints& shape, const Grid& grid) {
  return {add("QuantizeLinear", List<std::string>{floats} + parameters_of(grid))[0], grid.dtype, shape, grid};
}

Tensor Builder::emit(const std::string& op, const List<Tensor>& inputs, const ir::Type& type,
                     const MaybeGrid& grid, onnx::Attributes attributes) {
  const std::string name =
      add(op, inputs.map([this](const Tensor& x) { return read(x); }), std::move(attributes))[0];
  return grid ? quantize(name, sizes_of(type.shape), *grid) : Tensor{name, type.dtype, sizes_of(type.shape)};
}

Tensor Builder::move(const std::string& op, const List<Tensor>& inputs, const Ints& shape,
                     onnx::Attributes attributes) {
  return emit(op, inputs, {inputs[0].dtype, ir::to_shape(shape)}, inputs[0].grid, std::move(attributes));
}

Tensor Builder::reshape(const Tensor& x, const Ints& shape) {
  return x.shape == shape ? x : move("Reshape", {x, list(shape)}, shape);
}

Tensor Builder::cast(const Tensor& x, DType dtype, const MaybeGrid& grid) {
  return emit("Cast", {x}, {dtype, ir::to_shape(x.shape)}, grid, {{"to", int64_t{onnx::type_of(dtype)}}});
}

Tensor Builder::convert(const Tensor& x, const MaybeGrid& grid) {
  if (x.grid == grid) return x;
  if (!grid) return {read(x), DType::kFloat32, x.shape};
  // Without these casts, the operator before would be taken for a quantized one.
  if (!x.grid) return cast(cast(x, DType::kFloat16), DType::kFloat32, grid);
  if (x.dtype != grid->dtype) return quantize(read(x), x.shape, *grid);
  // The HTP drops a plain change of scale before a layer, and then misreads the integers.
  Tensor one = constant(ir::full({1}, greatest_of(x.dtype), x.dtype));
  one.grid = Grid{{1 / static_cast<float>(greatest_of(x.dtype)), 0}, x.dtype};
  return emit("Mul", {x, one}, {DType::kFloat32, ir::to_shape(x.shape)}, grid);
}

}  // namespace rushlight::qnn
