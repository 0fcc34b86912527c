#include "backends/tosa/compile/builder.h"

#include <set>

#include "compiler/evaluate.h"
#include "ir/strides.h"

namespace rushlight::tosa {
namespace {

constexpr int64_t kMostConcatInputs = 64;

Ints without_units(const Ints& order, const Ints& shape) {
  return order.filter([&](int64_t axis) { return shape[axis] != 1; });
}

/// The order of the largest that is not constant. Of equal ones, one that a layer has chosen wins.
Ints leading_order(const List<Tensor>& tensors) {
  const auto priority = [](const Tensor& x) {
    return std::tuple(!x.constant, count_of(x.shape), !std::ranges::is_sorted(x.order));
  };
  return std::ranges::max(tensors, {}, priority).order;
}

List<Field> nan_field(std::string_view name) {
  const bool has_one = name == "MAXIMUM" || name == "MINIMUM" || name == "REDUCE_MAX" || name == "REDUCE_MIN";
  return has_one ? List<Field>{kPropagateNan} : List<Field>();
}

}  // namespace

int64_t Builder::add_operand(Element type, Ints shape, ir::Value constant) {
  const std::shared_ptr<const ir::Origin>& origin = ir::Cursor::current().origin;
  // Not every tool takes a tensor of rank 0.
  if (shape.empty()) shape = {1};
  program_.operands.push_back(
      {fmt::format("{}.{}", origin ? origin->node : "value", program_.operands.size()), type,
       std::move(shape), constant});
  return program_.operands.size() - 1;
}

Tensor Builder::fresh(const ir::Type& type) {
  const Ints shape = to_ints(type.shape);
  return {
      add_operand(type_of(type.dtype), shape), {}, type_of(type.dtype), shape, ir::range(0, shape.size())};
}

Tensor Builder::input(const std::string& name, const ir::Type& type) {
  const Tensor x = fresh(type);
  program_.inputs.push_back(x.id);
  program_.operands[x.id].name = name;
  return x;
}

void Builder::output(const std::string& name, const Tensor& x) {
  int64_t id = place(x);
  if (x.constant || (program_.inputs + program_.outputs).contains(id))
    id = emit("IDENTITY", {id}, x.type, x.shape).id;
  program_.operands[id].name = name;
  program_.outputs.push_back(id);
}

Program Builder::finish() {
  std::set<int64_t> needed(program_.outputs.begin(), program_.outputs.end());
  const auto is_needed = [&](const Operator& op) {
    return std::ranges::any_of(op.outputs, [&](int64_t id) { return needed.contains(id); });
  };
  std::for_each(program_.operators.rbegin(), program_.operators.rend(), [&](const Operator& op) {
    if (is_needed(op)) needed.insert(op.inputs.begin(), op.inputs.end());
  });
  std::erase_if(program_.operators, std::not_fn(is_needed));
  return std::move(program_);
}

Tensor Builder::constant(ir::Value value, Element type) {
  return {-1, convert(value, dtype_of(type)), type, to_ints(value.shape()), all_axes(value)};
}

Tensor Builder::scalar(double number, Element type) {
  if (is_floating(type)) return constant(number, type);
  // The bytes are written directly, since a graph has many scalars and evaluating a conversion is slow.
  const auto whole = static_cast<int64_t>(number);
  const std::string bytes(reinterpret_cast<const char*>(&whole), size_of(dtype_of(type)));
  return constant(ir::constant(Bytes::holding(bytes), {dtype_of(type), {}}), type);
}

int64_t Builder::place(const Tensor& x, const Ints& order, Ints shape) {
  if (shape.empty()) shape = x.shape.empty() ? Ints{1} : x.shape.take(order);
  const bool is_in_order = without_units(x.order, x.shape) == without_units(order, x.shape);
  if (x.constant)
    return add_operand(x.type, shape, is_in_order ? x.constant : ir::permute(x.constant, order));
  return relabel(is_in_order ? x.id : transpose(x, order), shape);
}

int64_t Builder::place_shape(const Ints& sizes) {
  return add_operand(Element::kShape, {sizes.size()}, ir::constant(sizes, DType::kInt64, {sizes.size()}));
}

int64_t Builder::relabel(int64_t id, const Ints& shape) {
  if (program_.operands[id].shape == shape) return id;
  const auto [entry, is_new] = rearranged_.try_emplace({id, shape, {}});
  if (is_new) entry->second = emit("RESHAPE", {id, place_shape(shape)}, program_.operands[id].type, shape).id;
  return entry->second;
}

int64_t Builder::transpose(const Tensor& x, const Ints& order) {
  Ints from = x.order;
  Ints to = order;
  Ints sizes = x.shape;
  // NPUs prefer few axes, so above four, those that stay side by side are merged.
  if (x.rank() > 4) {
    from = without_units(from, sizes);
    to = without_units(to, sizes);
    for (int64_t i = to.size() - 1; i > 0; --i) {
      if (from.index_of(to[i]) != from.index_of(to[i - 1]) + 1) continue;
      sizes[to[i - 1]] *= sizes[to[i]];
      from = from.without(from.index_of(to[i]));
      to = to.without(i);
    }
  }
  const Ints shape = sizes.take(from);
  const Ints axes = to.map([&](int64_t axis) { return from.index_of(axis); });
  const auto [entry, is_new] = rearranged_.try_emplace({x.id, shape, axes});
  if (is_new) entry->second = emit("TRANSPOSE", {relabel(x.id, shape)}, x.type, shape, axes, {axes}).id;
  return entry->second;
}

Tensor Builder::emit(std::string_view name, Ints inputs, Element type, const Ints& shape, Ints order,
                     List<Field> fields) {
  if (order.empty()) order = ir::range(0, shape.size());
  const int64_t id = add_operand(type, shape.take(order));
  program_.operators.push_back({name, std::move(inputs), {id}, std::move(fields)});
  return {id, {}, type, shape, order};
}

List<Tensor> Builder::custom(const List<Tensor>& inputs, const List<ir::Type>& types, List<Field> fields) {
  // Arm's converter binds by position, after it has merged repeated operands and moved the results that are
  // also the graph's to the front. Copies keep both in place.
  const auto copied = [this](int64_t id, const Tensor& x) { return emit("IDENTITY", {id}, x.type, x.shape); };
  Ints operands;
  for (const Tensor& x : inputs) {
    const int64_t id = place(x);
    operands.push_back(operands.contains(id) ? copied(id, x).id : id);
  }
  const List<Tensor> results = types.map([this](const ir::Type& type) { return fresh(type); });
  program_.operators.push_back(
      {"CUSTOM", operands, results.map([](const Tensor& x) { return x.id; }), std::move(fields)});
  return results.size() == 1 ? results : results.map([&](const Tensor& x) { return copied(x.id, x); });
}

Tensor Builder::map(std::string_view name, const List<Tensor>& inputs, Element type, List<Field> fields,
                    const Ints& more) {
  if (const Tensor& x = inputs[0]; inputs.size() == 1 && !x.constant) {
    // The operand's own shape will do, which keeps a RESCALE next to its accumulators.
    const int64_t id =
        emit(name, Ints{x.id} + more, type, Ints(program_.operands[x.id].shape), {}, std::move(fields)).id;
    return {id, {}, type, x.shape, x.order};
  }
  ir::Shape shape;
  for (const Tensor& x : inputs) shape = broadcast_shapes(shape, ir::to_shape(x.shape));
  const List<Tensor> aligned = align(inputs);
  const Ints order = leading_order(aligned);
  return emit(name, aligned.map([&](const Tensor& x) { return place(x, order); }) + more, type,
              to_ints(shape), order, std::move(fields));
}

List<Tensor> Builder::align(const List<Tensor>& tensors) {
  const int64_t rank = std::ranges::max(tensors, {}, &Tensor::rank).rank();
  List<Tensor> aligned =
      tensors.map([&](const Tensor& x) { return reshape(x, Ints(rank - x.rank(), 1) + x.shape); });
  const Ints order = leading_order(aligned);
  for (Tensor& x : aligned) {
    if (!x.constant && x.type != Element::kInt48) x = {place(x, order), {}, x.type, x.shape, order};
  }
  return aligned;
}

Tensor Builder::combine(std::string_view name, const Tensor& a, const Tensor& b) {
  return map(name, {a, b}, a.type, nan_field(name));
}

Tensor Builder::multiply(const Tensor& a, const Tensor& b, int64_t shift) {
  return map("MUL", {a, b}, a.type, {}, {place(shift, Element::kInt8)});
}

Tensor Builder::clamp(const Tensor& x, double low, double high) {
  const auto bytes = [&](double bound) {
    return std::string(compiler::evaluate(scalar(bound, x.type).constant).text());
  };
  return map("CLAMP", {x}, x.type, {bytes(low), bytes(high), kPropagateNan});
}

Tensor Builder::permute(Tensor x, const Ints& axes) {
  if (x.constant && x.constant.count() != 1) return constant(ir::permute(x.constant, axes), x.type);
  x.shape = x.shape.take(axes);
  x.order = ir::inverse(axes).take(x.order);
  return x;
}

Tensor Builder::reshape(Tensor x, const Ints& shape) {
  if (shape == x.shape) return x;
  const ir::Shape from = ir::to_shape(x.shape);
  const ir::Shape to = ir::to_shape(shape);
  if (x.constant) {
    // A number needs no node to change its shape.
    if (x.constant.rank() != 0) x.constant = ir::reshape(x.constant, to);
    return {-1, x.constant, x.type, shape, ir::range(0, shape.size())};
  }
  const std::optional<ir::Shape> strides = reshaped_strides(from, dense_strides(from, x.order), to);
  if (!strides) return {transpose(x, ir::range(0, x.rank())), {}, x.type, shape, ir::range(0, shape.size())};
  return {x.id, {}, x.type, shape, order_of(to, *strides)};
}

Tensor Builder::expand(const Tensor& given, const Ints& shape) {
  if (given.constant) return constant(ir::expand(given.constant, ir::to_shape(shape)), given.type);
  Tensor x = reshape(given, Ints(shape.size() - given.rank(), 1) + given.shape);
  if (x.shape == shape) return x;
  const Ints times = x.order.map([&](int64_t axis) { return shape[axis] / x.shape[axis]; });
  return emit("TILE", {place(x, x.order), place_shape(times)}, x.type, shape, x.order);
}

Tensor Builder::slice(const Tensor& x, const Ints& starts, const Ints& shape) {
  if (shape == x.shape) return x;
  if (x.constant)
    return constant(ir::slice(x.constant, ir::to_shape(starts), ir::to_shape(shape), ir::Shape(x.rank(), 1)),
                    x.type);
  const Ints inputs{place(x, x.order), place_shape(starts.take(x.order)), place_shape(shape.take(x.order))};
  return emit("SLICE", inputs, x.type, shape, x.order);
}

Tensor Builder::slice(const Tensor& x, int64_t axis, int64_t start, int64_t length) {
  return slice(x, Ints(x.rank(), 0).with(axis, start), x.shape.with(axis, length));
}

Tensor Builder::pad(const Tensor& x, const Ints& before, const Ints& after, const Tensor& filler) {
  Ints amounts;
  Ints shape = x.shape;
  for (const int64_t axis : x.order) {
    amounts = amounts + Ints{before[axis], after[axis]};
    shape[axis] += before[axis] + after[axis];
  }
  if (shape == x.shape) return x;
  if (!filler.constant) unsupported("TOSA pads only with a constant");
  return emit("PAD", {place(x, x.order), place_shape(amounts), place(reshape(filler, {1}))}, x.type, shape,
              x.order);
}

Tensor Builder::concat(const List<Tensor>& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  if (parts.size() > kMostConcatInputs)
    return concat(List<Tensor>{concat(parts.before(kMostConcatInputs), axis)} + parts.from(kMostConcatInputs),
                  axis);
  const Ints order = leading_order(parts);
  int64_t length = 0;
  for (const Tensor& part : parts) length += part.shape[axis];
  return emit("CONCAT", parts.map([&](const Tensor& part) { return place(part, order); }), parts[0].type,
              parts[0].shape.with(axis, length), order, {order.index_of(axis)});
}

Tensor Builder::reverse(const Tensor& x, int64_t axis) {
  return emit("REVERSE", {place(x, x.order)}, x.type, x.shape, x.order, {x.order.index_of(axis)});
}

Tensor Builder::reduce(std::string_view name, Tensor x, const Ints& shape) {
  for (const int64_t axis : ir::range(0, x.rank())) {
    if (x.shape[axis] == shape[axis]) continue;
    x = emit(name, {place(x, x.order)}, x.type, x.shape.with(axis, 1), x.order,
             List<Field>{x.order.index_of(axis)} + nan_field(name));
  }
  return x;
}

}  // namespace rushlight::tosa
