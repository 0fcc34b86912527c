// PyTorch rounds the result of each call of a 16-bit model, and the importer follows it. After a layer, whose
// sums come in another order anyway, those roundings only cost accuracy and keep steps from fusing.

#include <unordered_set>

#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

bool has_half_result(const Node& node) { return !node.outputs.empty() && is_half(node.outputs[0].dtype); }
bool is_marked(const Node& node) { return node.origin && node.origin->precision != Precision::kFloat32; }

bool is_layer(const Node& node) {
  return node.is(kMatmul) || node.is(kConv) || node.is(kConvTranspose) || node.is(kAttention) ||
         node.is(kRecurrent) || (node.is(kGather) && node.origin->op.starts_with("aten.embedding."));
}

/// Returns whether there is any such call.
bool mark_calls(Graph& method, bool marks_all) {
  std::map<const Origin*, DType> half_calls;
  for_each_node(method.body, [&](const Node& node) {
    if (node.origin && !node.is_static && has_half_result(node))
      half_calls[node.origin.get()] = node.outputs[0].dtype;
  });
  if (half_calls.empty()) return false;
  std::unordered_set<const Node*> inexact;
  std::map<std::shared_ptr<const Origin>, std::shared_ptr<const Origin>> marked;
  for_each_node(method.body, [&](const Node& node) {
    const auto call = half_calls.find(node.origin.get());
    const auto is_inexact = [&](Value x) { return x && inexact.contains(&x.node()); };
    if (node.is_static || !((call != half_calls.end() && (marks_all || is_layer(node))) ||
                            std::ranges::any_of(node.inputs, is_inexact)))
      return;
    inexact.insert(&node);
    if (call != half_calls.end() && !marked.contains(node.origin))
      marked[node.origin] = in_precision(
          *node.origin, call->second == DType::kBfloat16 ? Precision::kBfloat16 : Precision::kFloat16Weights);
  });
  for_each_node(method.body, [&](Node& node) {
    if (const auto found = marked.find(node.origin); found != marked.end()) node.origin = found->second;
  });
  return !marked.empty();
}

/// `x` before a marked call rounded it, or null.
Value unrounded(Value x) {
  const Node* rounding = made_by(kConvert, x);
  const bool is_needless = rounding != nullptr && !rounding->is_static && has_half_result(*rounding) &&
                           is_marked(*rounding) && rounding->inputs[0].dtype() == DType::kFloat32;
  return is_needless ? rounding->inputs[0] : Value();
}

Value widened(Value x) {
  const Value before = unrounded(x);
  if (!before) return x && is_half(x.dtype()) ? convert(x, DType::kFloat32) : x;
  move_labels(x, before);
  return before;
}

Values drop_rounding(const Node& node) {
  if (node.outputs[0].dtype != DType::kFloat32 || !unrounded(node.inputs[0])) return {};
  return {widened(node.inputs[0])};
}

bool changes_a_part(const Node& node) { return node.is(kUpdate) || node.is(kScatter); }

/// Whether `x` is state, an input or a weight, perhaps with parts changed. All of that is too much to widen.
bool is_stored(Value x) {
  while (x.node().primitive->role == Role::kView || changes_a_part(x.node())) x = x.node().inputs[0];
  return x.node().primitive->role == Role::kSource;
}

/// Past whatever only moves or picks elements, as all arithmetic does that the importer left in 16 bits. An
/// element that was rounded on its way would no longer equal the one that it came from.
Values round_later(const Node& node) {
  const bool moves = (node.primitive->role == Role::kView && !node.is(kBitcast)) || node.is(kConcat) ||
                     node.is(kPad) || node.is(kGather) || node.is(kUnary) || node.is(kBinary) ||
                     node.is(kSelect) || node.is(kReduce) || node.is(kPool) || node.is(kCumulate) ||
                     (changes_a_part(node) && !is_stored(node.inputs[0]));
  if (!moves || node.is_static || node.outputs.size() != 1 || !has_half_result(node) || !is_marked(node))
    return {};
  const bool is_table = is_layer(node) && node.inputs[0].node().is_static;
  if (!is_table && std::ranges::none_of(node.inputs, [](Value x) { return bool(unrounded(x)); })) return {};
  const Type& type = node.outputs[0];
  return {
      convert(emit(*node.primitive, node.inputs.map(widened), {DType::kFloat32, type.shape}, node.attributes),
              type.dtype)};
}

/// The quantizer takes only calls whose tensors are float32.
void set_conversions_apart(Graph& method) {
  for_each_node(method.body, [](Node& node) {
    if (!node.is(kConvert) || node.is_static || !is_marked(node) ||
        !(has_half_result(node) || is_half(node.inputs[0].dtype())))
      return;
    auto own = in_precision(*node.origin, Precision::kFloat32);
    own->node += has_half_result(node) ? ".narrowed" : ".widened";
    own->op = "aten.to.dtype";
    own->sharing = Sharing::kNone;
    node.origin = own;
  });
}

}  // namespace

void widen_activations(Graph& method, bool for_quantizer) {
  if (!mark_calls(method, for_quantizer)) return;
  rewrite(method,
          {{"drop a rounding to 16 bits", &kConvert, drop_rounding},
           {"round after moving", nullptr, round_later}},
          Merge::kWithinCalls);
  if (for_quantizer) set_conversions_apart(method);
}

}  // namespace rushlight::compiler
