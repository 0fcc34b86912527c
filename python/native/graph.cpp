#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "lock.h"
#include "parts.h"
#include "rushlight/experimental.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;  // NOLINT(google-build-using-namespace)

/// Python may keep an object for ever, but the graph changes. So each one belongs to one call of a rewrite.
thread_local std::weak_ptr<int> current_call;

template <class T>
class Lent {
 public:
  explicit Lent(T item) : item_(item), call_(current_call.lock()) {}

  T operator*() const {
    if (call_ != current_call.lock())
      fail(ErrorKind::kFailure, "a node or value can be used only in the call that was given it");
    return item_;
  }

 private:
  T item_;
  std::shared_ptr<int> call_;
};

using LentValue = Lent<ir::Value>;
using LentNode = Lent<const ir::Node*>;

ir::Value value_of(nb::handle given) {
  if (nb::isinstance<LentValue>(given)) return *nb::cast<const LentValue&>(given);
  if (nb::isinstance<nb::bool_>(given)) return nb::cast<bool>(given);
  if (nb::isinstance<nb::int_>(given)) return nb::cast<int64_t>(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  if (!nb::hasattr(given, "dtype"))
    fail(ErrorKind::kInput, "expected a Value, a number or a NumPy array, and got {}",
         nb::repr(given).c_str());
  const Borrowed array(given, "constant", false);
  const Tensor& from = array.tensor();
  return ir::constant(io::copy_array("", from).memory,
                      {from.dtype, {from.shape().begin(), from.shape().end()}});
}

nb::list to_python(const ir::Shape& sizes) {
  nb::list items;
  for (const ir::Size& size : sizes)
    items.append(size.is_constant() ? nb::cast(size.constant()) : nb::cast(size.text()));
  return items;
}

nb::object to_python(const ir::Attribute& attribute) {
  if (!attribute.text.empty()) return nb::cast(attribute.text);
  const nb::object items = attribute.reals.empty() ? to_python(attribute.integers)
                                                   : nb::cast<const std::vector<double>&>(attribute.reals);
  return nb::len(items) == 1 ? nb::object(items[0]) : items;
}

ir::Ints to_list(const std::vector<int64_t>& numbers) { return {numbers.begin(), numbers.end()}; }

DType dtype_named(std::string_view name) {
  const std::optional<DType> found = find_dtype(name);
  if (!found) fail(ErrorKind::kInput, "there is no type '{}'; name one such as 'float32'", name);
  return *found;
}

ir::Values values_of(nb::handle given) {
  if (!nb::isinstance<nb::list>(given) && !nb::isinstance<nb::tuple>(given)) return {value_of(given)};
  ir::Values values;
  for (const nb::handle each : given) values.push_back(value_of(each));
  return values;
}

nb::list make_custom(const std::string& name, const std::string& domain,
                     const std::variant<nb::bytes, std::string>& payload, nb::handle inputs,
                     const std::vector<std::pair<std::string, std::vector<int64_t>>>& outputs) {
  ir::List<ir::Type> types;
  for (const auto& [dtype, shape] : outputs)
    types.push_back({dtype_named(dtype), ir::to_shape(to_list(shape))});
  const auto* bytes = std::get_if<nb::bytes>(&payload);
  nb::list results;
  for (const ir::Value x : tosa_custom(
           name, domain,
           bytes != nullptr ? std::string(bytes->c_str(), bytes->size()) : std::get<std::string>(payload),
           values_of(inputs), types))
    results.append(LentValue(x));
  return results;
}

void bind_node(nb::module_& module) {
  nb::class_<LentNode>(module, "Node")
      .def_prop_ro("primitive", [](const LentNode& node) { return std::string((*node)->primitive->name); })
      .def_prop_ro("inputs",
                   [](const LentNode& node) {
                     nb::list inputs;
                     for (const ir::Value input : (*node)->inputs)
                       inputs.append(input ? nb::cast(LentValue(input)) : nb::none());
                     return inputs;
                   })
      .def_prop_ro(
          "outputs",
          [](const LentNode& node) {
            nb::list outputs;
            for (const ir::Type& type : (*node)->outputs)
              outputs.append(nb::make_tuple(std::string(name_of(type.dtype)), to_python(type.shape)));
            return outputs;
          })
      .def_prop_ro("attributes",
                   [](const LentNode& node) {
                     nb::dict attributes;
                     for (const auto& [name, attribute] : (*node)->attributes.by_name)
                       attributes[name.c_str()] = to_python(attribute);
                     return attributes;
                   })
      .def_prop_ro("origin", [](const LentNode& node) {
        const ir::Origin origin = (*node)->origin ? *(*node)->origin : ir::Origin();
        return nb::module_::import_("builtins")
            .attr("dict")("node"_a = origin.node, "op"_a = origin.op, "module_path"_a = origin.module_path,
                          "module_type"_a = origin.module_type, "source"_a = origin.source);
      });
}

void bind_value(nb::module_& module) {
  auto value =
      nb::class_<LentValue>(module, "Value")
          .def_prop_ro("node", [](const LentValue& x) { return LentNode(&(*x).node()); })
          .def_prop_ro("dtype", [](const LentValue& x) { return std::string(name_of((*x).dtype())); })
          .def_prop_ro("shape", [](const LentValue& x) { return to_python((*x).shape()); })
          .def("__matmul__",
               [](const LentValue& a, nb::handle b) { return LentValue(matmul(*a, value_of(b))); });
  for (const std::string kind : {"add", "sub", "mul", "div"}) {
    const std::string name = kind == "div" ? "truediv" : kind;
    value.def(("__" + name + "__").c_str(),
              [kind](const LentValue& a, nb::handle b) { return LentValue(binary(kind, *a, value_of(b))); });
    value.def(("__r" + name + "__").c_str(),
              [kind](const LentValue& b, nb::handle a) { return LentValue(binary(kind, value_of(a), *b)); });
  }
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_node(module);
  bind_value(module);
  using Numbers = const std::vector<int64_t>&;
  module.def(
      "unary",
      [](const std::string& kind, nb::handle x, double alpha, double beta) {
        return LentValue(unary(kind, value_of(x), alpha, beta));
      },
      "kind"_a, "x"_a, "alpha"_a = 0, "beta"_a = 0);
  module.def(
      "binary",
      [](const std::string& kind, nb::handle a, nb::handle b) {
        return LentValue(binary(kind, value_of(a), value_of(b)));
      },
      "kind"_a, "a"_a, "b"_a);
  module.def(
      "where",
      [](nb::handle condition, nb::handle a, nb::handle b) {
        return LentValue(where(value_of(condition), value_of(a), value_of(b)));
      },
      "condition"_a, "a"_a, "b"_a);
  module.def(
      "reduce",
      [](const std::string& kind, nb::handle x, Numbers axes, bool keep) {
        return LentValue(reduce(kind, value_of(x), to_list(axes), keep));
      },
      "kind"_a, "x"_a, "axes"_a, "keep_axes"_a = false);
  module.def(
      "reshape",
      [](nb::handle x, Numbers shape) {
        return LentValue(reshape(value_of(x), ir::to_shape(to_list(shape))));
      },
      "x"_a, "shape"_a);
  module.def(
      "permute", [](nb::handle x, Numbers order) { return LentValue(permute(value_of(x), to_list(order))); },
      "x"_a, "order"_a);
  module.def("tosa_custom", make_custom, "name"_a, "domain"_a, "payload"_a, "inputs"_a, "outputs"_a);
}

experimental::Pass make_pass(nb::handle rewrite) {
  const auto primitive = nb::cast<std::string>(rewrite.attr("primitive"));
  const auto apply = [rewrite, primitive](const ir::Node& node) -> ir::Values {
    if (node.primitive->name != primitive) return {};
    const AcquireGil acquire;
    struct Call {
      std::shared_ptr<int> token = std::make_shared<int>();
      Call() { current_call = token; }
      ~Call() { current_call.reset(); }
    } const call;
    const nb::object result = rewrite.attr("replace")(LentNode(&node));
    return result.is_none() ? ir::Values() : values_of(result);
  };
  return {nb::cast<std::string>(rewrite.attr("stage")), [=](ir::Graph& graph) {
            ir::rewrite(graph, {{"of " + primitive, nullptr, apply}});
          }};
}

}  // namespace rushlight::python
