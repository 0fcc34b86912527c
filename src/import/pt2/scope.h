#pragma once

#include "import/alias.h"
#include "import/pt2/import.h"
#include "import/pt2/symbols.h"

namespace rushlight::import::pt2 {

/// What a name stands for.
struct Slot {
  std::optional<Alias> alias;
  aten::Argument other;

  aten::Argument read() { return alias ? aten::Argument{.tensor = alias->read()} : other; }
};

/// Whether `Scope` can lower this node.
bool is_supported(const ExportedNode& node, const CustomKernels& custom_kernels);

/// What no result needs is dropped, but PyTorch would have failed on its bad indices and integer divisions by
/// zero. This adds the checks of those at the cursor, which must be at the end of `block`.
void check_unused_calls(const ir::Block& block, const ir::Values& results);

/// Lowers the nodes of one exported graph at the cursor.
class Scope {
 public:
  Scope(const ExportedGraph& graph, Symbols& symbols, const CustomKernels& custom_kernels,
        bool autocast = false)
      : graph_(graph), symbols_(symbols), custom_kernels_(custom_kernels), autocast_(autocast) {}

  /// Gives the graph's outputs.
  List<Slot> lower(List<Slot> inputs);

  /// A tensor with a storage of its own, laid out as the record of `name` says.
  Alias fresh_tensor(const std::string& name, ir::Value value);
  ir::Type recorded_type(const std::string& name);

  using HigherOrder = List<Slot> (Scope::*)(const ExportedNode&);
  static HigherOrder find_higher_order(std::string_view op);

 private:
  // scope.cpp
  void lower_node(const ExportedNode& node);
  void lower_aten(const ExportedNode& node);
  Alias result_tensor(const ExportedNode& node, const std::string& name, ir::Value value, aten::Kind kind,
                      std::optional<Alias>& self);
  Number lower_number(const ExportedNode& node);
  void lower_custom(const ExportedNode& node, const std::string& kernel);
  void reach_storage(const ExportedNode& node, Alias& self, aten::NamedArguments& arguments);
  bool shares_memory(const ExportedNode& node, const std::string& result, ir::Value self, ir::Value value);
  DType recorded_dtype(const std::string& name) const;
  ir::Value as_recorded(const std::string& name, ir::Value value);
  ir::Shape examples(const List<RecordedSize>& sizes);
  Slot& named(const std::string& name);
  Slot slot(const Operand& operand);
  aten::Argument argument(const Operand& operand);

  // higher_order.cpp
  List<Slot> lower_cond(const ExportedNode& node);
  List<Slot> lower_while(const ExportedNode& node);
  List<Slot> lower_scan(const ExportedNode& node);
  List<Slot> lower_wrapper(const ExportedNode& node);
  List<aten::Argument> operands(const ExportedNode& node, int64_t position);
  ir::Values run_nested(const Operand& nested, const ir::Values& own, const List<aten::Argument>& captured);
  Slot recorded_number(const std::string& name, const Number& number);
  List<Slot> as_results(const ExportedNode& node, const ir::Values& values);

  const ExportedGraph& graph_;
  Symbols& symbols_;
  const CustomKernels& custom_kernels_;
  bool autocast_;
  std::map<std::string, Slot> slots_;
};

}  // namespace rushlight::import::pt2
