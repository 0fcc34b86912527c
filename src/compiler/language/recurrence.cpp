// A recurrent layer comes with its tokens as a batch, all of which start from the same state. That is right
// for one token. Here the nodes on the way from the old state to the new become a loop over the tokens.

#include <unordered_set>

#include "base/reversed.h"
#include "compiler/language/language.h"
#include "compiler/language/rows.h"
#include "compiler/passes/specializer.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Nodes = std::unordered_set<const Node*>;

/// With those that its blocks take from outside.
Values all_inputs(const Node& node) {
  Values inputs = node.inputs.filter([](Value x) { return bool(x); });
  for (const Block& block : node.blocks) {
    for_each_node(block, [&](const Node& inner) {
      inputs = std::move(inputs) +
               inner.inputs.filter([&](Value x) { return x && x.node().parent == node.parent; });
    });
  }
  return inputs;
}

bool reads_any(const Node& node, const Nodes& nodes) {
  return std::ranges::any_of(all_inputs(node), [&](Value x) { return nodes.contains(&x.node()); });
}

[[noreturn]] void refuse(Value state) {
  unsupported("the state '{}' is not updated for each token by itself", state.node().get(Source::kName));
}

class Recurrence {
 public:
  /// `last` has the new state of each row, and `stored` is its last row.
  Recurrence(Graph& method, Value state, Value last, Value stored)
      : method_(method), rows_(method.input_types[0].shape[1]), state_(state), last_(last) {
    for (Node& node : method.body.nodes) {
      for (const Value x : all_inputs(node)) users_[&x.node()].push_back(&node);
      if (node.is(kExpand) && varies(node.outputs[0].shape) && unreshaped(node.inputs[0]) == state)
        first_ = {node, 0};
    }
    if (!first_ || first_.count() != last.count()) refuse(state);
    for (Value x = stored; x != last && users_[&x.node()].size() == 1; x = x.node().inputs[0])
      storing_.insert(&x.node());
    find_cycle();
    add_later_nodes();
    add_earlier_nodes();
  }

  /// Returns the new state.
  Value make_loop() {
    std::list<Node>& nodes = method_.body.nodes;
    List<Node*> body;
    auto end = nodes.begin();
    for (auto position = nodes.begin(); position != nodes.end(); ++position) {
      if (!members_.contains(&*position)) continue;
      body.push_back(&*position);
      end = std::next(position);
    }
    std::list<Node> later;
    for (auto position = nodes.begin(); position != end;) {
      if (const auto node = position++; later_.contains(&*node)) later.splice(later.end(), nodes, node);
    }
    const auto place = later.empty() ? end : later.begin();
    nodes.splice(end, later);
    const Value position = input_of(method_, 1);
    const Cursor cursor(method_, method_.body, place, first_.node().origin);
    return emit_loop(body, position + iota(rows_));
  }

 private:
  void find_cycle() {
    Nodes ancestors{&last_.node()};
    for (const Node& node : reversed(method_.body.nodes)) {
      if (!ancestors.contains(&node)) continue;
      for (const Value x : all_inputs(node)) ancestors.insert(&x.node());
    }
    members_ = {&first_.node()};
    for (const Node& node : method_.body.nodes) {
      if (!ancestors.contains(&node) || !reads_any(node, members_)) continue;
      if (!keeps_rows_apart(node, rows_)) refuse(state_);
      members_.insert(&node);
    }
    if (!members_.contains(&last_.node())) refuse(state_);
  }

  /// What is as large as the state stays in the loop, where it is in the cache, and is not kept for all rows.
  bool is_large(Value x) const {
    return varies(x.shape()) && x.count().example() >= first_.count().example();
  }

  bool may_join(const Node& node) const {
    const bool has_weights =
        node.is(kMatmul) && (node.inputs[0].node().is_static || node.inputs[1].node().is_static);
    return !has_weights && !node.is(kExperts) && keeps_rows_apart(node, rows_);
  }

  void add_later_nodes() {
    const auto is_large_member = [&](Value x) { return x && members_.contains(&x.node()) && is_large(x); };
    for (const Node& node : method_.body.nodes) {
      if (members_.contains(&node)) continue;
      const bool is_later = reads_any(node, later_);
      if (!is_later && std::ranges::any_of(node.inputs, is_large_member) && may_join(node)) {
        members_.insert(&node);
      } else if (is_later || reads_any(node, members_)) {
        later_.insert(&node);
      }
    }
  }

  void add_earlier_nodes() {
    for (Node& node : reversed(method_.body.nodes)) {
      const List<const Node*>& users = users_[&node];
      const auto is_member = [&](const Node* user) { return members_.contains(user); };
      if (!users.empty() && std::ranges::all_of(users, is_member) && may_join(node) && is_large({node, 0}))
        members_.insert(&node);
    }
  }

  /// The shape with the rows as an axis of their own.
  Shape split(const Shape& shape) const {
    const int64_t axis = row_axis(shape, rows_);
    return shape.replacing(axis, {rows_, shape[axis].terms()[0].coefficient});
  }

  Value emit_loop(const List<Node*>& body, Value positions) {
    Values inputs;
    Values outputs;
    for (Node* node : body) {
      for (const Value x : node->inputs) {
        if (x && varies(x.shape()) && !members_.contains(&x.node()) && !inputs.contains(x))
          inputs.push_back(x);
      }
      const auto is_outside = [&](const Node* user) {
        return !members_.contains(user) && !storing_.contains(user);
      };
      if (std::ranges::any_of(users_[node], is_outside)) outputs.emplace_back(*node, 0);
    }
    const auto axis_of = [&](Value x) { return row_axis(x.shape(), rows_); };
    const Values scanned =
        inputs.map([&](Value x) { return move_axis(reshape(x, split(x.shape())), axis_of(x), 0); });
    const List<Type> stacked = outputs.map([&](Value x) {
      return Type{x.dtype(), Shape{rows_} + split(x.shape()).without(axis_of(x))};
    });
    const Values results = scan({state_}, Values{iota(rows_)} + scanned, stacked, [&](const Values& given) {
      Specializer copier({{rows_.symbol()->name, 1}});
      const Values place{given[0], positions, given[1]};
      copier.substitute(first_, reshape(emit(kPrimitive<steps::StateRead>, place, state_.type()),
                                        copier.fixed(first_.shape())));
      for (int64_t i = 0; i < inputs.size(); ++i)
        copier.substitute(inputs[i], reshape(given[2 + i], copier.fixed(inputs[i].shape())));
      for (Node* node : body) {
        if (node != &first_.node()) copier.copy(*node);
      }
      const Value updated = reshape(copier.copy_of(last_), state_.shape());
      Values next{emit(kPrimitive<steps::StateWrite>, place + Values{updated}, state_.type())};
      for (int64_t i = 0; i < outputs.size(); ++i)
        next.push_back(reshape(copier.copy_of(outputs[i]), stacked[i].shape.from(1)));
      return next;
    });
    ValueMap<Value> replacements;
    for (int64_t i = 0; i < outputs.size(); ++i)
      replacements[outputs[i]] =
          reshape(move_axis(results[1 + i], 0, axis_of(outputs[i])), outputs[i].shape());
    // The old nodes come before the loop, and must not read its results.
    for (Node& node : method_.body.nodes) {
      if (!later_.contains(&node)) continue;
      const auto redirect = [&](Node& user) {
        for (Value& x : user.inputs) x = x && replacements.contains(x) ? replacements.at(x) : x;
      };
      redirect(node);
      for (Block& block : node.blocks) for_each_node(block, redirect);
    }
    return results[0];
  }

  Graph& method_;
  Size rows_;
  Value state_;
  Value first_;
  Value last_;
  std::unordered_map<const Node*, List<const Node*>> users_;
  Nodes members_;
  /// Those outside the loop that need its results.
  Nodes later_;
  /// Those that only take the last row to the state. The loop gives that by itself.
  Nodes storing_;
};

}  // namespace

void scan_recurrent_state(Graph& method) {
  const Size rows = method.input_types[0].shape[1];
  if (rows.symbol() == nullptr) return;
  for (int64_t i = method.output_count; i < method.body.results().size(); i += 2) {
    const Value state = method.body.results()[i];
    const Value stored = method.body.results()[i + 1];
    const Value last = before_last_row(stored, rows);
    if (!last) continue;
    const Value updated = Recurrence(method, state, last, stored).make_loop();
    method.body.nodes.back().inputs[i + 1] = updated;
    rewrite(method, {}, Merge::kWithinCalls);
    // Any reader but the loop and the `yield` would show all tokens the state from before the first.
    if (const Value kept = method.body.results()[i]; kept.node().uses != 2) refuse(kept);
  }
}

}  // namespace rushlight::compiler
