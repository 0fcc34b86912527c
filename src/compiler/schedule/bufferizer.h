#pragma once

#include <unordered_set>

#include "compiler/schedule/analysis.h"
#include "compiler/schedule/layout.h"

namespace rushlight::compiler {

/// Walks nodes in order, decides where each result lies, and adds the steps that compute it.
class Bufferizer {
 public:
  Bufferizer(Schedule& schedule, Facts facts) : schedule_(schedule), facts_(std::move(facts)) {}

  /// Takes any node but a source or a `yield`.
  void add(const ir::Node& node);
  /// Says where a node's results lie.
  void place(const ir::Node& node, const List<View>& views);

  /// A new buffer with a dense view of all of it.
  View allocate(const ir::Type& type, const ir::Ints& order, plan::Region region = plan::Region::Arena,
                int64_t index = 0);
  View allocate(const ir::Type& type, plan::Region region = plan::Region::Arena, int64_t index = 0);
  /// Lets updates work in place in an input or state that the method writes to anyway.
  void allow_updates(const View& view) { uses_[view.buffer].takes_updates = true; }

  /// Where a value lies. It is copied if that does not meet the need.
  View operand(ir::Value value, const Need& need);
  View operand(ir::Value value);
  void copy(const View& from, const View& to);
  /// Copies as if all at once, so a source may be another's destination.
  void move(List<View> sources, const List<View>& destinations);
  /// Keeps a buffer's content up to the step that is added next.
  void touch(const View& view);

  bool is_folded(const ir::Node& node) const { return facts_.at(&node).is_folded; }

 private:
  struct BufferUse {
    int64_t busy_until = 0;  ///< The last node that reads what it holds.
    bool takes_updates = false;
  };

  View locate(ir::Value value, const ir::Ints& order);
  View copy_to_meet(const View& view, const Need& need);
  void add_steps(const ir::Node& node);
  void locate_labels(const ir::Node& node);
  void add_view(const ir::Node& node);
  View reshape_by_copying(const ir::Node& node, const View& input);
  std::optional<View> destination_of(const ir::Node& view);
  void add_computation(const ir::Node& node);
  std::optional<View> overwritable(const ir::Node& node, const List<View>& inputs,
                                   const ir::Ints& order) const;
  std::optional<View> part_of_concatenation(const ir::Node& node, const ir::Ints& order);
  void add_concat(const ir::Node& node, const List<View>& parts, const View& whole);
  void add_branch(const ir::Node& node);
  void add_loop(const ir::Node& node);
  List<View> add_block(const ir::Block& block, const List<View>& parameters);
  int64_t add_step(Step step);

  Schedule& schedule_;
  Facts facts_;
  List<BufferUse> uses_;
  std::unordered_map<const ir::Node*, List<View>> places_;
  /// The concatenations that a part has been written into already, with the order of their axes.
  std::unordered_map<const ir::Node*, std::pair<View, ir::Ints>> wholes_;
  std::map<std::tuple<const ir::Node*, int, ir::Ints>, View> weights_;
  std::shared_ptr<const ir::Origin> origin_;
  /// The last step, if it is a kernel that runs whenever the next node does; or -1.
  int64_t last_kernel_ = -1;
  /// The names of the labels in this block.
  std::unordered_set<std::string> located_labels_;
};

}  // namespace rushlight::compiler
