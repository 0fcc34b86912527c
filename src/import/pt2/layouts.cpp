// Most programs give the same results however their inputs lie in memory. `as_strided` does not, and nor does
// a write that another tensor sees only if `reshape` or `contiguous` gave a view.

#include <set>

#include "base/text.h"
#include "import/pt2/structure.h"
#include "ir/strides.h"

namespace rushlight::import::pt2 {
namespace {

/// Of the user's inputs.
using Names = std::set<std::string>;

void add(Names& to, const Names& more) { to.insert(more.begin(), more.end()); }

/// Whether the result's layout is the same for any layout of the operands.
bool sets_layout(const ExportedNode& node, std::string_view name) {
  constexpr int64_t kPreserve = 1;
  for (int64_t i = 0; i < node.inputs.size(); ++i) {
    const std::optional<Number>& format = node.inputs[i].literal.number;
    if (node.input_names[i] == "memory_format" && format) return format->size != kPreserve;
  }
  return std::ranges::count(split("contiguous linear matmul mm bmm addmm embedding layer_norm", " "), name) >
         0;
}

class Tracer {
 public:
  Names trace(const Archive& archive) {
    List<Tensor> inputs;
    for (int64_t i = 0; i < archive.graph.inputs.size(); ++i) {
      const Operand& input = archive.graph.inputs[i];
      inputs.push_back(
          fresh(input.is_tensor && archive.input_weights[i].empty() ? Names{input.name} : Names()));
    }
    // The caller sees the inputs afterwards too.
    for (const Tensor& tensor : trace(archive.graph, inputs) + inputs) read(tensor);
    return fixed_;
  }

 private:
  /// Tensors that certainly share memory.
  struct Storage {
    int64_t alias_set;
    Names content_depends_on;  ///< The inputs whose strides say whether it saw a write.
  };

  /// Storages that may be one and the same.
  struct AliasSet {
    ir::Ints storages;
    Names sharing_depends_on;  ///< The inputs whose strides say whether its storages share memory.
  };

  struct Tensor {
    int64_t storage;
    Names depends_on;  ///< The inputs whose strides its own depend on.
  };

  List<Tensor> trace(const ExportedGraph& graph, const List<Tensor>& inputs) {
    std::map<std::string, Tensor> known;
    const auto tensors_of = [&](const List<Operand>& operands) {
      List<Tensor> found;
      for (const Operand& operand : operands) {
        for (const Operand& item : operand.flattened())
          found.push_back(known.contains(item.name) ? known.at(item.name) : Tensor{kNoTensor, {}});
      }
      return found;
    };
    for (int64_t i = 0; i < inputs.size(); ++i) known[graph.inputs[i].name] = inputs[i];
    for (const ExportedNode& node : graph.nodes) {
      const std::optional<aten::Match> match = aten::Table::get().find(node.origin->op, node.input_names);
      const bool writes = match && !match->destination.empty();
      const int64_t self = writes ? node.input_names.index_of(match->destination) : 0;
      const List<Tensor> selves =
          self < node.inputs.size() ? tensors_of({node.inputs[self]}) : List<Tensor>();
      const List<Tensor> results = follow(node, match, tensors_of(node.inputs), selves);
      if (results.empty()) continue;
      for (int64_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].is_tensor) known[node.outputs[i].name] = results[std::min(i, results.size() - 1)];
      }
    }
    return tensors_of(graph.outputs);
  }

  /// `selves` are the tensors of the argument that is viewed or written to.
  List<Tensor> follow(const ExportedNode& node, const std::optional<aten::Match>& match,
                      const List<Tensor>& operands, const List<Tensor>& selves) {
    const std::string& op = node.origin->op;
    if (op.starts_with("aten.sym_size") || op.starts_with("aten._assert_tensor_metadata")) return {};
    Names depends_on;
    for (const Tensor& operand : operands) {
      read(operand);
      add(depends_on, operand.depends_on);
    }
    for (const Operand& operand : node.inputs) {
      if (!operand.graph) continue;
      const int64_t count = operand.graph->inputs.size();
      if (op.starts_with("higher_order.wrap_with") && count <= operands.size())
        return trace(*operand.graph, operands.from(operands.size() - count));
      trace(*operand.graph, operand.graph->inputs.map([&](const Operand&) { return fresh(depends_on); }));
    }
    const std::string_view name = match ? match->definition->name : "";
    if (name.starts_with("as_strided") || op.starts_with("aten.sym_stride")) add(fixed_, depends_on);
    if (match && !selves.empty() && selves[0].storage != kNoTensor) {
      if (!match->destination.empty()) write(selves[0]);
      if (!match->destination.empty() || match->kind == aten::Kind::kView) return selves;
      if (match->kind == aten::Kind::kViewOrCopy)
        return {view_or_copy(selves[0], name, sets_layout(node, name))};
    }
    return node.outputs.map(
        [&](const Operand&) { return fresh(sets_layout(node, name) ? Names() : depends_on); });
  }

  Tensor view_or_copy(const Tensor& self, std::string_view name, bool has_own_layout) {
    if (self.depends_on.empty() || ((name == "to" || name == "type_as") && !has_own_layout)) return self;
    const int64_t alias_set = storages_[self.storage].alias_set;
    add(alias_sets_[alias_set].sharing_depends_on, self.depends_on);
    return add_storage(alias_set, has_own_layout ? Names() : self.depends_on);
  }

  Tensor fresh(Names depends_on) {
    alias_sets_.emplace_back();
    return add_storage(alias_sets_.size() - 1, std::move(depends_on));
  }

  Tensor add_storage(int64_t alias_set, Names depends_on) {
    alias_sets_[alias_set].storages.push_back(storages_.size());
    storages_.push_back({alias_set, {}});
    return {storages_.size() - 1, std::move(depends_on)};
  }

  void read(const Tensor& tensor) {
    if (tensor.storage != kNoTensor) add(fixed_, storages_[tensor.storage].content_depends_on);
  }

  void write(const Tensor& tensor) {
    const AliasSet& alias_set = alias_sets_[storages_[tensor.storage].alias_set];
    for (const int64_t storage : alias_set.storages) {
      if (storage != tensor.storage) add(storages_[storage].content_depends_on, alias_set.sharing_depends_on);
    }
  }

  static constexpr int64_t kNoTensor = -1;

  List<Storage> storages_;
  List<AliasSet> alias_sets_;
  Names fixed_;
};

ir::Shape examples(const List<RecordedSize>& sizes) {
  return sizes.map([](const RecordedSize& size) { return ir::Size(size.example.value_or(0)); });
}

}  // namespace

std::map<std::string, ir::Ints> find_fixed_layouts(const Archive& archive) {
  Names names = Tracer().trace(archive);
  for (const std::string& guard : archive.guards) {
    if (guard.starts_with(kLayoutGuard)) names.insert(guard.substr(kLayoutGuard.size()));
  }
  std::map<std::string, ir::Ints> orders;
  for (const std::string& name : names) {
    const ir::Shape shape = examples(archive.graph.tensor(name).sizes);
    const ir::Shape strides = examples(archive.graph.tensor(name).strides);
    orders[name] = order_of(shape, strides);
    if (!same_strides(shape, strides, dense_strides(shape, orders[name])))
      unsupported(
          "the model's results depend on the strides of input '{}', whose example has gaps or repeats in "
          "memory; export it with a contiguous one",
          name);
  }
  return orders;
}

}  // namespace rushlight::import::pt2
