#include "import/pt2/scope.h"

#include "ir/call.h"
#include "ir/strides.h"

namespace rushlight::import::pt2 {
namespace {

using ir::Shape;
using ir::Value;

/// An error that already says where it arose.
class LocatedError : public Error {
  using Error::Error;
};

std::string_view without_overload(std::string_view op) { return op.substr(0, op.rfind('.')); }

bool gives_number(std::string_view op) {
  for (const std::string_view name :
       {"aten.item", "aten._local_scalar_dense", "aten.is_nonzero", "aten.sym_size", "aten.sym_numel",
        "aten.sym_stride", "aten.sym_storage_offset"}) {
    if (without_overload(op) == name) return true;
  }
  return std::ranges::count(op, '.') < 2 && !op.starts_with("higher_order.") && is_number_function(op);
}

const std::string* find_custom(const CustomKernels& kernels, const std::string& op) {
  auto found = kernels.find(op);
  if (found == kernels.end()) found = kernels.find(std::string(without_overload(op)));
  return found != kernels.end() ? &found->second : nullptr;
}

bool is_known(const Operand& operand) {
  return operand.unknown_kind.empty() && (!operand.items || std::ranges::all_of(*operand.items, is_known));
}

const List<Operand>& first_list(const ExportedNode& node) {
  for (const Operand& input : node.inputs) {
    if (input.items) return *input.items;
  }
  malformed("it has no tensor to take a view of");
}

/// Sorts a custom operator's argument into the tensors or the attributes of its kernel.
void add_custom_argument(const std::string& name, const aten::Argument& argument, ir::Values& tensors,
                         ir::Attributes& attributes) {
  if (argument.tensor) tensors.push_back(argument.tensor);
  if (argument.complex) unsupported("a native kernel cannot take a complex number");
  if (argument.text) attributes.by_name[name].text += *argument.text;
  if (argument.number && argument.number->kind != Number::Kind::kReal)
    attributes.by_name[name].integers.push_back(argument.number->size);
  // A kernel may read 2 as a real, since Python lets users write it for one.
  if (argument.number &&
      (argument.number->kind == Number::Kind::kReal || argument.number->size.is_constant()))
    attributes.by_name[name].reals.push_back(argument.number->constant());
  if (!argument.items) return;
  for (const aten::Argument& item : *argument.items) add_custom_argument(name, item, tensors, attributes);
}

ir::Operand by_position(const aten::Argument& argument) {
  if (argument.items) return argument.items->map(by_position);
  if (argument.text) return std::string_view(*argument.text);
  if (!argument.number) return argument.tensor;
  if (argument.number->kind == Number::Kind::kReal) return argument.number->constant();
  return {argument.number->size,
          argument.number->kind == Number::Kind::kBool ? ir::Operand::kBool : ir::Operand::kInteger};
}

}  // namespace

bool is_supported(const ExportedNode& node, const CustomKernels& custom_kernels) {
  const std::string& op = node.origin->op;
  return std::ranges::all_of(node.inputs, is_known) &&
         (find_custom(custom_kernels, op) != nullptr || gives_number(op) ||
          Scope::find_higher_order(op) != nullptr || aten::Table::get().find(op, node.input_names));
}

List<Slot> Scope::lower(List<Slot> inputs) {
  if (inputs.size() != graph_.inputs.size())
    malformed("a graph of {} inputs is given {}", graph_.inputs.size(), inputs.size());
  for (int64_t i = 0; i < inputs.size(); ++i) slots_[graph_.inputs[i].name] = std::move(inputs[i]);
  ir::Cursor& cursor = ir::Cursor::current();
  const std::shared_ptr<const ir::Origin> outer = cursor.origin;
  for (const ExportedNode& node : graph_.nodes) {
    cursor.origin = node.origin;
    try {
      lower_node(node);
    } catch (const LocatedError&) {
      throw;
    } catch (const Error& error) {
      throw LocatedError(error.kind(),
                         fmt::format("{} ({}): {}", node.origin->op, place_of(*node.origin), error.what()));
    }
  }
  cursor.origin = outer;
  return graph_.outputs.map([this](const Operand& output) { return slot(output); });
}

void Scope::lower_node(const ExportedNode& node) {
  const std::string& op = node.origin->op;
  if (const std::string* kernel = find_custom(custom_kernels_, op)) return lower_custom(node, *kernel);
  if (gives_number(op)) {
    slots_[node.outputs[0].name] = {.other = {.number = lower_number(node)}};
  } else if (const HigherOrder lower_nested = find_higher_order(op)) {
    const List<Slot> results = (this->*lower_nested)(node);
    for (int64_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i)
      slots_[node.outputs[i].name] = results[i];
  } else {
    lower_aten(node);
  }
}

void Scope::lower_aten(const ExportedNode& node) {
  const aten::Match match = aten::Table::get().find(node.origin->op, node.input_names).value();
  aten::NamedArguments arguments;
  for (int64_t i = 0; i < node.inputs.size(); ++i)
    arguments.emplace_back(node.input_names[i], argument(node.inputs[i]));
  std::optional<Alias> self;
  if (!node.inputs.empty() && node.inputs[0].is_tensor) self = slot(node.inputs[0]).alias;
  if (self && match.definition->name.starts_with("as_strided")) reach_storage(node, *self, arguments);

  const bool has_tensor = !node.outputs.empty() && node.outputs[0].is_tensor;
  const auto recorded_shape = [&] { return symbols_.get(graph_.tensor(node.outputs[0].name).sizes); };
  const ir::Values results =
      match.lower(arguments,
                  {.dtype = has_tensor ? recorded_dtype(node.outputs[0].name) : DType::kFloat32,
                   .shape = recorded_shape,
                   .result_count = node.outputs.size()},
                  autocast_);

  for (int64_t i = 0; i < node.outputs.size(); ++i) {
    const std::string& name = node.outputs[i].name;
    // Results that only training needs are left out, and reading one is an error.
    if (name.empty() || i >= results.size() || !results[i]) continue;
    if (!node.outputs[i].is_tensor) {
      slots_[name] = {.other = {.number = Number::of_tensor(results[i])}};
      continue;
    }
    if (!match.destination.empty()) {
      Slot destination = slot(node.inputs[node.input_names.index_of(match.destination)]);
      if (!destination.alias) malformed("it writes to something that is no tensor");
      destination.alias->write(results[i]);
      slots_[name] = destination;
      continue;
    }
    if (match.kind == aten::Kind::kView && !node.inputs[0].is_tensor) self = slot(first_list(node)[i]).alias;
    slots_[name] = {result_tensor(node, name, as_recorded(name, results[i]), match.kind, self)};
  }
}

Alias Scope::result_tensor(const ExportedNode& node, const std::string& name, Value value, aten::Kind kind,
                           std::optional<Alias>& self) {
  if (self && without_overload(node.origin->op).ends_with('_') && value != self->read() &&
      self->original().node().has(ir::Source::kName) &&
      std::ranges::count(graph_.inputs, node.inputs[0].name, &Operand::name) > 0) {
    unsupported("it changes the shape or strides of a buffer, but state must keep them");
  }
  if (is_float(value.dtype()) && value.node().origin != node.origin)
    value = emit(ir::kIdentity, {value}, value.type());
  const bool is_view = self && kind < aten::Kind::kExact &&
                       (kind == aten::Kind::kView || shares_memory(node, name, self->read(), value));
  const std::optional<Alias> view = is_view ? self->view(value) : std::nullopt;
  if (is_view && !view && without_overload(node.origin->op).ends_with("dropout_")) {
    self->write(value);
    return *self;
  }
  return view ? *view : fresh_tensor(name, value);
}

/// `as_strided` counts in the memory of PyTorch's storage, which the graph has no notion of.
void Scope::reach_storage(const ExportedNode& node, Alias& self, aten::NamedArguments& arguments) {
  const RecordedTensor& recorded = graph_.tensor(node.inputs[0].name);
  if (without_overload(node.origin->op) == "aten.as_strided_scatter") {
    const Shape shape = examples(recorded.sizes);
    if (symbols_.get(recorded.offset) == 0 &&
        same_strides(shape, examples(recorded.strides), dense_strides(shape)))
      return;
    unsupported("its tensor must be contiguous");
  }
  self = self.flat_storage();
  arguments[0].second.tensor = self.read();
  std::erase_if(arguments, [](const auto& entry) { return entry.second.is_none(); });
  arguments.emplace_back("storage_offset",
                         aten::Argument{.number = Number::of_integer(symbols_.get(recorded.offset))});
}

/// Whether eager PyTorch returned a view, which it does if it could and was not told to copy.
bool Scope::shares_memory(const ExportedNode& node, const std::string& result, Value self, Value value) {
  for (int64_t i = 0; i < node.inputs.size(); ++i) {
    const std::optional<Number>& flag = node.inputs[i].literal.number;
    if (node.input_names[i] == "copy" && flag && flag->size != 0) return false;
  }
  const auto example_shape = [](Value x) {
    return x.shape().map([](const ir::Size& size) { return ir::Size(size.example()); });
  };
  const std::optional<Shape> strides = reshaped_strides(
      example_shape(self), examples(graph_.tensor(node.inputs[0].name).strides), example_shape(value));
  return self.dtype() == value.dtype() && strides &&
         same_strides(example_shape(value), *strides, examples(graph_.tensor(result).strides));
}

Number Scope::lower_number(const ExportedNode& node) {
  const std::string_view op = without_overload(node.origin->op);
  const std::string& name = node.outputs[0].name;
  const RecordedSize record = graph_.numbers.contains(name) ? graph_.numbers.at(name) : RecordedSize();
  List<Number> numbers;
  for (const Operand& input : node.inputs) {
    for (const Operand& item : input.flattened()) {
      if (const std::optional<Number> number = argument(item).number) numbers.push_back(*number);
    }
  }
  if (!op.starts_with("aten.")) return call_function(node.origin->op, numbers);

  const Value x = argument(node.inputs[0]).tensor;
  if (op == "aten.sym_size") return Number::of_integer(x.size(numbers[0].integer().constant()));
  if (op == "aten.sym_numel") return Number::of_integer(x.count());
  if (op == "aten.sym_stride" || op == "aten.sym_storage_offset")
    return Number::of_integer(symbols_.get(record));
  const auto [low, high] = symbols_.range_of(record);
  Number number = Number::of_tensor(op == "aten.is_nonzero" ? to_bool(x) : x, low, high);
  if (number.kind != Number::Kind::kInteger || record.expression.empty()) return number;
  const ir::Size size = symbols_.reconcile(number.size, record);
  require(equal(size, number.size), "a number taken from a tensor must equal " + size.text());
  return Number::of_integer(size);
}

void Scope::lower_custom(const ExportedNode& node, const std::string& kernel) {
  ir::Values tensors;
  ir::Attributes attributes{{ir::kKernelName, kernel}};
  for (int64_t i = 0; i < node.inputs.size(); ++i)
    add_custom_argument(node.input_names[i], argument(node.inputs[i]), tensors, attributes);
  const List<ir::Operand> row =
      node.inputs.map([this](const Operand& x) { return by_position(argument(x)); });
  attributes.by_name[ir::kCallForm] = ir::Operand::in_a_row(row).form;
  if (node.gives_list) attributes.by_name[ir::kCallForm].text.push_back(ir::Operand::kResultList);
  if (node.outputs.empty() || !std::ranges::all_of(node.outputs, &Operand::is_tensor))
    unsupported("a native kernel must return tensors, and write to nothing else");
  const List<ir::Type> types =
      node.outputs.map([this](const Operand& output) { return recorded_type(output.name); });
  const ir::Values results = add_node(ir::kCustom, tensors, types, attributes).results();
  for (int64_t i = 0; i < results.size(); ++i)
    slots_[node.outputs[i].name] = {fresh_tensor(node.outputs[i].name, results[i])};
}

DType Scope::recorded_dtype(const std::string& name) const {
  const std::optional<DType> dtype = graph_.tensor(name).dtype;
  if (!dtype)
    unsupported("'{}' is sparse, or of a type that Rushlight lacks, such as complex128, uint32 or float8",
                name);
  return *dtype;
}

ir::Type Scope::recorded_type(const std::string& name) {
  return {recorded_dtype(name), symbols_.get(graph_.tensor(name).sizes)};
}

/// Checking each result against PyTorch's record catches a wrong definition, and unifies equal sizes.
Value Scope::as_recorded(const std::string& name, Value value) {
  const List<RecordedSize>& sizes = graph_.tensor(name).sizes;
  if (sizes.size() != value.rank())
    unsupported("its result has the shape {}, but PyTorch recorded {} axes", text_of(value.shape()),
                sizes.size());
  Shape shape;
  for (int64_t axis = 0; axis < sizes.size(); ++axis)
    shape.push_back(symbols_.reconcile(value.size(axis), sizes[axis]));
  return with_shape(convert(value, recorded_dtype(name)), shape);
}

Shape Scope::examples(const List<RecordedSize>& sizes) {
  return sizes.map([this](const RecordedSize& size) {
    return ir::Size(size.example ? *size.example : symbols_.find(size).value_or(-1).example());
  });
}

Alias Scope::fresh_tensor(const std::string& name, Value value) {
  const RecordedTensor& recorded = graph_.tensor(name);
  const Shape shape = examples(recorded.sizes);
  const Shape strides = examples(recorded.strides);
  const ir::Ints order = order_of(shape, strides);
  const bool fills_storage =
      recorded.offset.example == 0 && same_strides(shape, strides, dense_strides(shape, order));
  return Alias(value, fills_storage ? std::optional(order) : std::nullopt);
}

Slot& Scope::named(const std::string& name) {
  const auto found = slots_.find(name);
  if (found == slots_.end()) unsupported("it uses '{}', which is missing or which only training needs", name);
  return found->second;
}

Slot Scope::slot(const Operand& operand) {
  if (operand.name.empty()) return {.other = argument(operand)};
  named(operand.name).read();
  return named(operand.name);
}

aten::Argument Scope::argument(const Operand& operand) {
  if (operand.items)
    return {.items = operand.items->map([this](const Operand& item) { return argument(item); })};
  return operand.name.empty() ? operand.literal : named(operand.name).read();
}

}  // namespace rushlight::import::pt2
