#include "compiler/passes/outline.h"

#include <unordered_set>

#include "base/text.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

bool is_work(const Node& node) {
  return node.origin && !node.is_static && !node.outputs.empty() && node.primitive->role != Role::kSource &&
         !is_conversion(node) && !node.is(kChooseScale);
}

void keep_in(Graph& method, Block& block, FunctionRef<bool(const Node&, const Label&)> is_wanted) {
  Values kept;
  for (Node& node : block.nodes) {
    for (Block& inner : node.blocks) keep_in(method, inner, is_wanted);
    for (const Label& label : node.labels) {
      if (!node.is_static && node.primitive->role != Role::kSource && is_wanted(node, label))
        kept.emplace_back(node, label.result);
    }
  }
  const Cursor cursor(method, block, std::prev(block.nodes.end()), nullptr);
  if (!kept.empty()) add_node(kKeep, kept, {});
}

class Outliner {
 public:
  explicit Outliner(const Graph& method) : input_count_(method.input_names.size()) {
    for_each_node(method.body, [this](const Node& node) { visit(node); });
    outline.outputs =
        method.body.results().before(method.output_count).map([this](Value x) { return source_of(x); });
  }

  Outline outline;

 private:
  int64_t source_of(Value x) const { return x && sources_.contains(&x.node()) ? sources_.at(&x.node()) : -1; }

  void visit(const Node& node) {
    if (node.is(kInput)) sources_[&node] = node.get(Source::kIndex);
    if (is_work(node)) return add_to_call(node);
    const int64_t source = node.inputs.empty() ? -1 : source_of(node.inputs[0]);
    if (source < 0) return;
    sources_[&node] = source;
    if (!node.is(kQuantize) || source < input_count_) return;
    std::string& text = outline.calls[source - input_count_].quantization;
    const std::optional<Affine> affine = affine_of(node);
    if (text.empty())
      text = std::string(name_of(node.outputs[0].dtype)) +
             (affine ? fmt::format(", scale {:.3g}, zero point {}", affine->scale, affine->zero_point)
                     : ", with scales that vary");
  }

  void add_to_call(const Node& node) {
    const auto [entry, is_new] = numbers_.try_emplace(identity_of(*node.origin), outline.calls.size());
    if (is_new) outline.calls.push_back({node.origin});
    largest_.resize(outline.calls.size());
    Outline::Call& call = outline.calls[entry->second];
    const int64_t own = sources_[&node] = input_count_ + entry->second;
    call.results = join(node.outputs, ", ", [](const Type& type) { return text_of(type); });
    call.quantization.clear();
    for (Value x : node.inputs) {
      if (const int64_t source = source_of(x); 0 <= source && source < own && !call.inputs.contains(source))
        call.inputs.push_back(source);
      if (!x || !x.node().is_static) continue;
      while (x.node().primitive->role == Role::kView || x.node().is(kDequantize)) x = x.node().inputs[0];
      if (const int64_t count = x.count().constant(); count > std::max<int64_t>(largest_[entry->second], 1)) {
        largest_[entry->second] = count;
        call.weights = text_of(x.type());
      }
    }
  }

  int64_t input_count_;
  std::unordered_map<const Node*, int64_t> sources_;
  std::map<decltype(identity_of({})), int64_t> numbers_;
  Ints largest_;
};

}  // namespace

void label_calls(Graph& method) {
  std::unordered_set<const Origin*> computing;
  ValueMap<bool> leaves_its_call;
  for_each_node(method.body, [&](const Node& node) {
    if (is_work(node) && node.primitive->role == Role::kCompute) computing.insert(node.origin.get());
    for (const Value x : node.inputs) {
      if (x && (x.node().origin != node.origin || node.is(kYield))) leaves_its_call[x] = true;
    }
  });
  std::unordered_map<std::string, int64_t> counts;
  for_each_node(method.body, [&](Node& node) {
    if (node.is(kInput)) {
      const std::string& name = method.input_names[node.get(Source::kIndex)];
      node.labels.push_back({name, std::make_shared<Origin>(Origin{name, "input"})});
      ++counts[name];
    }
    if (!is_work(node) || !computing.contains(node.origin.get())) return;
    for (const Value x : node.results()) {
      if (!leaves_its_call.contains(x)) continue;
      const std::string& name = node.origin->node;
      const int64_t earlier = counts[name]++;
      node.labels.push_back(
          {earlier > 0 ? fmt::format("{}:{}", name, earlier) : name, node.origin, x.index()});
    }
  });
}

void label_integers(Graph& method) {
  for_each_node(method.body, [](Node& node) {
    const std::optional<Affine> affine = node.is(kQuantize) ? affine_of(node) : std::nullopt;
    if (affine && node.parent == node.inputs[0].node().parent) move_labels(node.inputs[0], {node, 0}, affine);
  });
}

void keep_labelled(Graph& method) {
  const bool is_quantized = has_conversions(method);
  std::unordered_set<std::string> in_float;
  for (const Note& note : method.float_calls) in_float.insert(note.origin->node);
  keep_in(method, method.body, [&](const Node& node, const Label& label) {
    return !is_quantized || !is_float(node.outputs[label.result].dtype) ||
           in_float.contains(label.origin->node);
  });
}

Outline outline_of(const Graph& method) { return Outliner(method).outline; }

}  // namespace rushlight::compiler
