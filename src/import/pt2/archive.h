#pragma once

// What a `.pt2` file says, as plain data.

#include "import/aten/table.h"

namespace rushlight::import::pt2 {

using ir::List;

struct RecordedSize {
  std::string expression;  ///< In SymPy's syntax, or empty for a constant.
  std::optional<int64_t> example;
};

struct RecordedTensor {
  std::optional<DType> dtype;  ///< Empty if we lack the type, or the tensor is sparse.
  List<RecordedSize> sizes;
  List<RecordedSize> strides;
  RecordedSize offset;
};

struct ExportedGraph;

/// An argument or result: a tensor or number by its name, a literal, a list or a graph.
struct Operand {
  std::string name;
  bool is_tensor = false;
  Number::Kind number_kind = Number::Kind::kInteger;
  aten::Argument literal;
  std::optional<List<Operand>> items;
  std::shared_ptr<const ExportedGraph> graph;
  /// The archive's name for a kind of operand that we lack.
  std::string unknown_kind;

  List<Operand> flattened() const { return items.value_or(List<Operand>{*this}); }
};

struct ExportedNode {
  std::shared_ptr<const ir::Origin> origin;
  List<std::string> input_names;
  List<Operand> inputs;
  List<Operand> outputs;  ///< With lists spread out.
  bool gives_list = false;
};

struct ExportedGraph {
  List<Operand> inputs;
  List<Operand> outputs;
  List<ExportedNode> nodes;
  std::map<std::string, RecordedTensor> tensors;
  std::map<std::string, RecordedSize> numbers;

  const RecordedTensor& tensor(const std::string& name) const;
};

struct Weight {
  std::string file;  ///< Tied weights have the same one.
  /// The name that all weights in this file go by.
  std::string storage_name;
  Bytes storage;
  RecordedTensor layout;
  bool is_pickled;
};

/// How Python's tuples, lists, dicts and classes hold the inputs or outputs.
struct Tree {
  std::string type;        ///< Empty for a leaf.
  List<std::string> keys;  ///< As JSON.
  List<Tree> children;
};

struct Archive {
  ExportedGraph graph;
  /// For each input of the graph, the name of its weight, or empty for one of the user's.
  List<std::string> input_weights;
  /// For each output, the input that it is the new value of, or -1 for one of the user's.
  ir::Ints output_targets;
  /// The last so many outputs replace a buffer, and are not written into it.
  int64_t reassigned = 0;
  std::map<std::string, Weight> weights;
  /// The least and greatest value of symbols, and of expressions over them.
  std::map<std::string, std::pair<int64_t, int64_t>> ranges;
  /// Python conditions on the inputs' sizes.
  List<std::string> guards;
  Tree arguments;  ///< The positional ones and the keyword ones.
  Tree results;
  List<std::string> argument_names;
  /// PyTorch does not record it, so the Python package adds a file that says so.
  bool is_in_eval_mode = false;
};

/// From a node's metadata. The source is the innermost line outside PyTorch itself, with no folder of the
/// author's machine in its path.
ir::Origin make_origin(std::string_view node, std::string_view target, std::string_view module_stack,
                       std::string_view stack_trace);

/// From the JSON of PyTorch's `TreeSpec`.
Tree read_tree(std::string_view json);

Archive read_archive(const Bytes& file);

}  // namespace rushlight::import::pt2
