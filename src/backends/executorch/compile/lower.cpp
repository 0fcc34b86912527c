#include "backends/executorch/compile/backend.h"
#include "backends/executorch/compile/calls.h"
#include "base/text.h"
#include "compiler/passes/passes.h"
#include "import/pte/kernels.h"

namespace rushlight::executorch {
namespace {

// Integer weights stay integers in the file. A lone number gains nothing by it.
bool is_stored(const Node& node) {
  return node.is_static && !(node.is(kDequantize) && node.inputs[0].count() != 1);
}

bool needs_no_kernel(const Node& node) {
  return node.primitive->role == Role::kSource || node.primitive->role == Role::kEffect ||
         node.is(kReshape) || node.is(kExpand) || node.is(kIf) || node.is(kWhile) || node.is(kCustom) ||
         node.is(kDelegate);
}

const import::pte::Kernel* stock_kernel(std::string_view op) {
  return import::pte::find_kernel(join(split(op, ":"), "."));
}

/// Adds the default overload to the user's name. A name in `aten::` must be that of a stock kernel.
void complete_name(Node& node) {
  std::string name = node.get(kKernelName);
  if (name.find("::") == std::string::npos)
    unsupported("ExecuTorch knows an operator by a name such as 'my::scale.out', and custom_ops gives '{}'",
                name);
  if (name.find('.') == std::string::npos) name += ".out";
  if (name.starts_with("aten::") && stock_kernel(name) == nullptr) lacks(name);
  node.attributes.set({kKernelName, name});
}

template <class Body>
auto at_origin_of(const Node& node, Body body) try {
  return body();
} catch (const Error& error) {
  if (!node.origin) throw;
  fail(error.kind(), "{} ({}): {}", node.origin->op, place_of(*node.origin), error.what());
}

Values lower_node(const Node& node, const List<Lowering>& lowerings) {
  if (is_stored(node) || needs_no_kernel(node)) return {};
  // Not all of its kernels take empty tensors.
  if (std::ranges::all_of(node.outputs, [](const Type& type) { return type.shape.contains(0); }))
    return node.outputs.map([](const Type& type) { return full(type.shape, 0, type.dtype); });
  for (const auto& [primitive, lowering] : lowerings) {
    if (!node.is(*primitive)) continue;
    if (Values results = lowering(node); !results.empty()) return results;
  }
  if (node.primitive->decompose != nullptr) return node.primitive->decompose(node);
  if (node.is(kChooseScale))
    unsupported(
        "activations cannot be quantized dynamically for ExecuTorch; use a format with calibration, such as "
        "\"int8\"");
  lacks(node.is(kBitcast) ? "complex numbers, or for viewing bytes as another type" : node.primitive->name);
}

}  // namespace

void lacks(std::string_view what) {
  unsupported("stock ExecuTorch has no kernel for {}; custom_ops can name one that your app registers", what);
}

Values call(std::string_view op, const List<Operand>& operands, const List<Type>& results) {
  const std::string name = fmt::format("{}{}", op.find("::") == std::string_view::npos ? "aten::" : "", op);
  if (!name.starts_with(kNumberOperators)) {
    const import::pte::Kernel* kernel = stock_kernel(name);
    if (kernel == nullptr) lacks(name);
    if (kernel->parameters.size() != operands.size())
      fail(ErrorKind::kFailure, "{} takes {} arguments", name, kernel->parameters.size());
  }
  for (const Type& type : results) {
    if (type.dtype == DType::kComplex64) lacks("complex numbers");
  }
  const Operand row = Operand::in_a_row(operands);
  Attributes attributes{{kKernelName, name}};
  attributes.by_name[kCallForm] = row.form;
  return add_node(kCustom, row.tensors, results, attributes).results();
}

Values call(std::string_view op, const List<Operand>& operands, const Node& node) {
  return call(op, operands, node.outputs.before(1));
}

void lower_method(Graph& graph, const compiler::FinishStage& finish_stage) {
  for_each_node(graph.body, [](Node& node) {
    if (node.is(kCustom)) at_origin_of(node, [&] { complete_name(node); });
  });
  rewrite(graph, compiler::simplifications());
  finish_stage("simplified", graph);
  const List<Lowering> all =
      number_lowerings() + elementwise_lowerings() + indexing_lowerings() + layer_lowerings();
  const auto to_calls = [&](const Node& node) {
    return at_origin_of(node, [&] { return lower_node(node, all); });
  };
  rewrite(graph, {compiler::identity_dropping(), {"call ExecuTorch", nullptr, to_calls}});
  // What is stored is computed by our own kernels.
  rewrite(graph, {compiler::decomposition()});
  finish_stage("fused", graph);
}

}  // namespace rushlight::executorch
