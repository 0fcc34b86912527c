#include "ir/graph.h"

#include <utility>

#include "ir/ops.h"

namespace rushlight::ir {
namespace {

thread_local Cursor* current_cursor = nullptr;

bool is_fixed(const Shape& sizes) { return std::ranges::all_of(sizes, &Size::is_constant); }

bool can_be_computed_now(const Node& node) {
  if (node.primitive->role == Role::kSource) return node.is(kConstant);
  if (node.primitive->role == Role::kEffect || node.is(kCustom) || node.is(kTosaCustom) ||
      node.is(kDelegate) || node.is(kRandom) || node.is(kIf) || node.is(kWhile))
    return false;
  return std::ranges::all_of(node.inputs, [](Value input) { return !input || input.node().is_static; }) &&
         std::ranges::all_of(node.outputs, is_fixed, &Type::shape) &&
         std::ranges::all_of(node.attributes.by_name,
                             [](const auto& entry) { return is_fixed(entry.second.integers); });
}

void check_type(const Type& type) {
  if (type.shape.size() > kMaxRank)
    unsupported("a tensor has {} axes, and the most is {}", type.shape.size(), kMaxRank);
  if (!is_valid_shape(
          type.shape.map([](const Size& size) { return size.is_constant() ? size.constant() : 1; }))) {
    unsupported("a tensor cannot have the shape {}", text_of(type.shape));
  }
}

}  // namespace

Value::Value(const Size& size)
    : Value((size.is_constant() ? constant(Ints{size.constant()}, DType::kInt64, {})
                                : reshape(iota(1, size), {}))
                .weak()) {}

Value Value::of_bool(bool truth) { return constant(List<uint8_t>{truth}, DType::kBool, {}).weak(); }
Value Value::of_real(double number) { return constant(List<double>{number}, DType::kFloat64, {}).weak(); }

Node& Value::node() const {
  if (node_ == nullptr) malformed("a tensor is missing");
  return *node_;
}

const Type& Value::type() const { return node().outputs[index_]; }

const Values& Block::results() const { return nodes.back().inputs; }

Values Node::results() {
  return range(0, outputs.size()).map([this](int64_t index) { return Value(*this, index); });
}

Cursor::Cursor(Graph& graph, Block& block, std::list<Node>::iterator position,
               std::shared_ptr<const Origin> origin)
    : graph(graph),
      block(block),
      position(position),
      origin(std::move(origin)),
      outer_(std::exchange(current_cursor, this)) {}

Cursor::Cursor(Block& block) : Cursor(current().graph, block, block.nodes.end(), current().origin) {}

Cursor::~Cursor() { current_cursor = outer_; }

Cursor& Cursor::current() {
  if (current_cursor == nullptr) fail(ErrorKind::kFailure, "nodes can be made only during a rewrite");
  return *current_cursor;
}

Node& add_node(const Primitive& primitive, Values inputs, List<Type> outputs, Attributes attributes) {
  Cursor& cursor = Cursor::current();
  for (const Type& type : outputs) check_type(type);
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  for (Value& input : inputs) {
    input = input.weak(false);
    if (input) ++input.node().uses;
  }
  Node& node = *cursor.block.nodes.insert(cursor.position, {.primitive = &primitive,
                                                            .inputs = std::move(inputs),
                                                            .outputs = std::move(outputs),
                                                            .attributes = std::move(attributes),
                                                            .origin = cursor.origin,
                                                            .parent = &cursor.block});
  refresh_static(node);
  return node;
}

Value emit(const Primitive& primitive, Values inputs, Type output, Attributes attributes) {
  return {add_node(primitive, std::move(inputs), {std::move(output)}, std::move(attributes)), 0};
}

std::shared_ptr<Origin> held_on_cpu(const Origin& origin, std::string reason) {
  auto copy = std::make_shared<Origin>(origin);
  copy->held_because = std::move(reason);
  return copy;
}

std::shared_ptr<Origin> in_precision(const Origin& origin, Precision precision) {
  auto copy = std::make_shared<Origin>(origin);
  copy->precision = precision;
  return copy;
}

void move_labels(Value from, Value to, std::optional<Affine> affine) {
  List<Label> moved;
  std::erase_if(from.node().labels, [&](const Label& label) {
    if (label.result == from.index())
      moved.push_back({label.name, label.origin, to.index(), affine.value_or(label.affine)});
    return label.result == from.index();
  });
  to.node().labels = std::move(to.node().labels) + moved;
}

void refresh_static(Node& node) { node.is_static = can_be_computed_now(node); }

}  // namespace rushlight::ir
