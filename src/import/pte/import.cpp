#include "import/pte/import.h"

#include "import/pt2/structure.h"
#include "import/pte/instructions.h"

namespace rushlight::import::pte {
namespace {

/// The names of the symbols that turned out to be fixed.
using Fixed = std::set<std::string>;

int64_t count_leaves(const pt2::Tree& tree) {
  int64_t count = tree.type.empty() ? 1 : 0;
  for (const pt2::Tree& child : tree.children) count += count_leaves(child);
  return count;
}

pt2::Tree tuple_of(int64_t count) { return {"builtins.tuple", {}, List<pt2::Tree>(count)}; }

class Importer {
 public:
  Importer(const File& file, const schema::Method& method, ir::Graph& graph, const Fixed& fixed)
      : file_(file),
        method_(method),
        graph_(graph),
        fixed_(fixed),
        cursor_(graph, graph.body, graph.body.nodes.end(), nullptr),
        values_(file, method) {}

  void run() {
    const ir::Ints inputs = items(method_.inputs());
    const List<pt2::Operand> given = inputs.map([this](int64_t index) { return take_input(index); });
    Instructions instructions(file_, method_, values_);
    instructions.run();

    const ir::Ints all_outputs = items(method_.outputs());
    // The inputs that it writes to come first.
    std::erase_if(sources_, [&](const auto& source) {
      return !instructions.has_updated(source.first) &&
             (!all_outputs.contains(source.first) || values_.read(source.first).tensor == source.second);
    });
    const int64_t written = std::ranges::count_if(
        sources_, [&](const auto& source) { return all_outputs.contains(source.first); });
    const pt2::Archive trees = read_trees(inputs.size(), all_outputs.size() - written, all_outputs.size());
    const ir::Ints outputs = all_outputs.from(all_outputs.size() - count_leaves(trees.results));
    ir::Values yielded;
    const List<pt2::Operand> results =
        outputs.map([&](int64_t index) { return give_output(index, yielded); });
    graph_.output_count = yielded.size();
    for (const auto& [index, original] : sources_)
      yielded = yielded + ir::Values{original, with_shape(values_.read(index).tensor, original.shape())};
    add_node(ir::kYield, yielded + values_.changed_state(), {});
    graph_.structure = describe_structure(trees, given, results);
  }

 private:
  pt2::Archive read_trees(int64_t inputs, int64_t outputs, int64_t most_outputs) const {
    pt2::Archive trees{.arguments = {"builtins.tuple", {}, {tuple_of(inputs), {"builtins.dict"}}},
                       .results = outputs == 1 ? pt2::Tree() : tuple_of(outputs)};
    const auto take = [](const flatbuffers::String* text, pt2::Tree& tree, int64_t least, int64_t most) {
      const pt2::Tree stated = format::length_of(text) > 0 ? pt2::read_tree(text_of(text)) : tree;
      if (least <= count_leaves(stated) && count_leaves(stated) <= most) tree = stated;
    };
    if (const schema::Structure* structure = method_.structure()) {
      take(structure->inputs(), trees.arguments, inputs, inputs);
      take(structure->outputs(), trees.results, 0, most_outputs);
    }
    return trees;
  }

  /// The file says that an input's sizes vary, and their bounds, but not which of them do.
  pt2::Operand take_input(int64_t index) {
    if (values_.entry(index).content_as_Tensor() == nullptr) return {.literal = values_.read(index)};
    const int64_t position = graph_.input_names.size();
    const std::string name = fmt::format("input{}", position);
    ir::Type type = values_.type(index);
    if (!values_.is_static(index)) {
      for (int64_t axis = 0; axis < type.shape.size(); ++axis) {
        const int64_t bound = type.shape[axis].constant();
        const ir::Symbol symbol{fmt::format("{}.shape[{}]", name, axis), 1, bound, bound, position, axis};
        if (bound > 1 && !fixed_.contains(symbol.name))
          type.shape[axis] = ir::Size(graph_.symbols.emplace_back(symbol));
      }
    }
    graph_.input_names.push_back(name);
    graph_.input_types.push_back(type);
    sources_.emplace_back(index, emit(ir::kInput, {}, type, {{ir::Source::kIndex, position}}));
    values_.write(index, {.tensor = sources_.back().second});
    return {.name = name, .is_tensor = true};
  }

  pt2::Operand give_output(int64_t index, ir::Values& yielded) {
    const Argument result = values_.read(index);
    const bool varies = result.number && (result.number->tensor || !result.number->size.is_constant());
    if (result.items) unsupported("one of its outputs is a list");
    if (!result.tensor && !varies) return {.literal = result};
    aten::load(result, yielded.emplace_back());
    return {.name = "output",
            .is_tensor = !varies,
            .number_kind = varies ? result.number->kind : Number::Kind::kInteger};
  }

  const File& file_;
  const schema::Method& method_;
  ir::Graph& graph_;
  const Fixed& fixed_;
  ir::Cursor cursor_;
  Values values_;
  List<std::pair<int64_t, Value>> sources_;
};

/// Adds the symbols that a check allows only at their bound. Returns whether there were any.
bool find_fixed(const ir::Graph& graph, Fixed& fixed) {
  const size_t known = fixed.size();
  for (const ir::Node& node : graph.body.nodes) {
    if (!node.is(ir::kCheck)) continue;
    const std::span<const ir::Size::Term> terms = node.size(ir::Check::kCondition).terms();
    if (terms.size() != 1 || terms[0].factors.size() != 1 || terms[0].factors[0]->op != SizeOp::kEqual)
      continue;
    const ir::Size::Atom& equality = *terms[0].factors[0];
    for (const auto& [size, other] : {std::pair(equality.a, equality.b), std::pair(equality.b, equality.a)}) {
      if (size.symbol() != nullptr && size.symbol()->input >= 0 && other == size.symbol()->high)
        fixed.insert(size.symbol()->name);
    }
  }
  return fixed.size() > known;
}

}  // namespace

void import_method(const File& file, int64_t method, ir::Graph& graph) {
  const std::string name = graph.name;
  for (Fixed fixed;; graph = {.name = name}) {
    try {
      Importer(file, *item(file.program().methods(), method), graph, fixed).run();
    } catch (const Error&) {
      if (find_fixed(graph, fixed)) continue;
      throw;
    }
    if (!find_fixed(graph, fixed)) return;
  }
}

}  // namespace rushlight::import::pte
