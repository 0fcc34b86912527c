#pragma once

#include <set>

#include "import/pte/values.h"

namespace rushlight::import::pte {

/// Lowers a method's instructions at the cursor. Their jumps become branches and loops again.
class Instructions {
 public:
  /// Throws, naming all of them, if it has operators or back ends that we lack.
  Instructions(const File& file, const schema::Method& method, Values& values);

  void run() { run(0, code_.size()); }
  /// Whether it has written to this value in place.
  bool has_updated(int64_t index) const { return updated_.contains(index); }

 private:
  void run(int64_t begin, int64_t end);
  void run_call(int64_t position);
  void call_kernel(const std::string& op, const ir::Ints& arguments);
  void update_caches(std::string_view op, const ir::Ints& arguments);
  void call_primitive(std::string_view name, const ir::Ints& arguments);
  ir::Shape result_shape(const std::string& op, const aten::NamedArguments& arguments, int64_t result);

  std::set<int64_t> written(int64_t begin, int64_t end) const;
  // These two return the position of the next instruction.
  int64_t run_branch(int64_t start, int64_t end);
  int64_t run_loop(int64_t start, int64_t last);

  const schema::JumpIfFalse* jump_at(int64_t position) const {
    return code_[position]->operation_as_JumpIfFalse();
  }
  std::string op_at(int64_t position) const;

  const File& file_;
  const schema::Method& method_;
  Values& values_;
  List<const schema::Instruction*> code_;
  /// By the first instruction of each loop, its last.
  std::map<int64_t, int64_t> loops_;
  std::set<int64_t> updated_;
  /// By value, how many rows a loop stacks into it.
  std::map<int64_t, ir::Size> row_counts_;
  int depth_ = 0;
};

}  // namespace rushlight::import::pte
