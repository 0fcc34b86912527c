#include <set>

#include "base/reversed.h"
#include "compiler/language/language.h"
#include "compiler/language/rows.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using steps::CachedAttention;
using steps::CacheWrite;

constexpr const Primitive& kRowPositions = kPrimitive<steps::RowPositions>;

bool is_first_position(Value x) {
  const Node& node = unreshaped(x).node();
  return node.is(kInput) && node.get(Source::kIndex) == 1;
}

/// The first position plus the numbers of the rows.
Values recognise_positions(const Node& node) {
  const Size rows = Cursor::current().graph.input_types[0].shape[1];
  if (node.kind() != "add" || product(node.outputs[0].shape) != rows) return {};
  for (const int64_t side : {0, 1}) {
    const Value first = unexpanded(node.inputs[side]);
    const Node* numbers = made_by(kIota, unreshaped(node.inputs[1 - side]));
    if (is_first_position(first) && numbers != nullptr && numbers->size(steps::Iota::kStart) == 0 &&
        numbers->size(steps::Iota::kStride) == 1)
      return {
          reshape(emit(kRowPositions, {unreshaped(first)}, {DType::kInt64, {rows}}), node.outputs[0].shape)};
  }
  return {};
}

Values recognise_first_position(const Node& node) {
  const Node* positions = made_by(kRowPositions, unreshaped(node.inputs[0]));
  const bool is_first =
      product(node.outputs[0].shape) == 1 &&
      std::ranges::all_of(node.sizes(Slicing::kStart), [](const Size& start) { return start == 0; });
  return positions != nullptr && is_first ? Values{reshape(positions->inputs[0], node.outputs[0].shape)}
                                          : Values();
}

constexpr int64_t kUnbounded = INT32_MAX;

/// How far a number can lie before and after its row's position.
struct Reach {
  int64_t before = kUnbounded;
  int64_t after = kUnbounded;
};

Reach reach_of(Value x) {
  const Node& node = unreshaped(x).node();
  if (node.is(kRowPositions)) return {0, 0};
  if (!node.is(kBinary)) return {};
  const std::string& kind = node.kind();
  const Reach a = reach_of(node.inputs[0]);
  if (kind == "min" || kind == "max") {
    const Reach b = reach_of(node.inputs[1]);
    return kind == "min" ? Reach{std::max(a.before, b.before), std::min(a.after, b.after)}
                         : Reach{std::min(a.before, b.before), std::max(a.after, b.after)};
  }
  const std::optional<double> literal = literal_of(node.inputs[1]);
  if (!literal || std::abs(*literal) >= kUnbounded / 2.0) return {};
  const auto number = static_cast<int64_t>(*literal);
  const auto moved = [](Reach reach, int64_t back, int64_t on) {
    return Reach{reach.before == kUnbounded ? kUnbounded : reach.before + back,
                 reach.after == kUnbounded ? kUnbounded : reach.after + on};
  };
  if (kind == "add") return moved(a, -number, number);
  if (kind == "sub") return moved(a, number, -number);
  // The start of a chunk.
  const Node* chunk = kind == "mul" ? of_kind(kBinary, "floor_div", unreshaped(node.inputs[0])) : nullptr;
  return chunk != nullptr && number > 0 && literal_of(chunk->inputs[1]) == literal
             ? moved(reach_of(chunk->inputs[0]), number - 1, 0)
             : Reach();
}

bool is_recurrence(const Node& node) {
  return node.is(kWhile) && node.blocks.back().results()[0].node().is(kPrimitive<steps::StateWrite>);
}

/// Whether it is cross-attention, whose caches the encoder writes.
bool reads_source(const Node& attention) {
  return attention.inputs[CachedAttention::kKeys].node().is(kState);
}

/// Whether the node is right when its rows are of several conversations.
bool can_batch(const Node& node, const Size& rows) {
  if (node.is_static || node.primitive->role == Role::kSource || node.is(kKeep) || node.is(kRowPositions))
    return true;
  // Whatever reads the numbers of the rows is refused, but for the body of a recurrence.
  if (node.is(kIota)) return varies(node.outputs[0].shape);
  if (node.is(kKvWrite)) {
    const Reach place = reach_of(node.inputs[CacheWrite::kIndex]);
    return place.before == 0 && place.after == 0;
  }
  if (node.is(kKvAttention))
    return reads_source(node) || reach_of(node.inputs[CachedAttention::kEnd]).after <= 1;
  const auto is_of_one_conversation = [](Value x) {
    return x && (is_first_position(x) || x.node().is(kState));
  };
  return is_recurrence(node) ||
         (keeps_rows_apart(node, rows) && std::ranges::none_of(node.inputs, is_of_one_conversation));
}

/// Those of the body that its results depend on. A size that is read reaches them only as a symbol, which
/// `can_batch` refuses.
std::set<const Node*> used_nodes(const Graph& method) {
  std::set<const Node*> wanted{&method.body.nodes.back()};
  std::set<const Node*> used;
  const auto want_inputs = [&](const Node& node) {
    for (const Value input : node.inputs) {
      if (input) wanted.insert(&input.node());
    }
  };
  for (const Node& node : reversed(method.body.nodes)) {
    if (!wanted.contains(&node)) continue;
    used.insert(&node);
    want_inputs(node);
    for (const Block& block : node.blocks) for_each_node(block, want_inputs);
  }
  return used;
}

/// Tells each cache how far back it is read.
void set_windows(Graph& method) {
  std::map<Node*, int64_t> reaches;
  for (const Node& node : method.body.nodes) {
    if (!node.is(kKvAttention) || reads_source(node)) continue;
    for (const auto cache : {CachedAttention::kKeys, CachedAttention::kValues}) {
      int64_t& reach = reaches[&node.inputs[cache].node()];
      reach = std::max(reach, reach_of(node.inputs[CachedAttention::kBegin]).before);
    }
  }
  for (const auto& [write, reach] : reaches) {
    if (reach != kUnbounded) write->attributes.set({CacheWrite::kWindow, reach + 1});
  }
}

int64_t set_context(Graph& method, int64_t context) {
  for (const Node& node : method.body.nodes) {
    if (node.is(kKvAttention) && node.optional(CachedAttention::kBias) &&
        !node.get(CachedAttention::kBiasIsSink))
      context = std::min(context, node.inputs[CachedAttention::kBias].size(-1).constant());
  }
  for (Node& node : method.body.nodes) {
    if (node.is(kKvAttention) && !reads_source(node))
      node.attributes.set({CachedAttention::kContext, context});
  }
  return context;
}

}  // namespace

std::optional<int64_t> batch_conversations(Graph& method, int64_t longest) {
  const Size rows = method.input_types[0].shape[1];
  rewrite(method, {{"find the rows' positions", &kBinary, recognise_positions},
                   {"find the first position", &kSlice, recognise_first_position}});
  Node& yield = method.body.nodes.back();
  const Value logits = before_last_row(yield.inputs[0], rows);
  if (!logits || row_axis(logits.shape(), rows) != logits.rank() - 2) return std::nullopt;
  std::vector<const Node*> ending{&yield};
  for (Value x = yield.inputs[0]; x != logits; x = x.node().inputs[0]) ending.push_back(&x.node());
  const std::set<const Node*> used = used_nodes(method);
  for (const Node* node : used) {
    if (std::ranges::count(ending, node) == 0 && !can_batch(*node, rows)) return std::nullopt;
  }
  for (int64_t i = method.output_count + 1; i < yield.inputs.size(); i += 2) {
    if (!yield.inputs[i].node().is(kKvWrite) && !is_recurrence(yield.inputs[i].node())) return std::nullopt;
  }

  const Value first = input_of(method, 1);
  {
    const Cursor cursor(method, method.body,
                        std::next(std::ranges::find_if(
                            method.body.nodes, [&](const Node& node) { return &node == &first.node(); })),
                        ending.back()->origin);
    const Value positions = emit(kRowPositions, {first}, {DType::kInt64, {rows}});
    const Value wanted =
        emit(kPrimitive<steps::WantedRows>, {positions}, {DType::kInt64, {1 + steps::kMostWantedRows}});
    const Value chosen = slice(wanted, 0, 1, read(pick(wanted, 0, 0), 0, steps::kMostWantedRows));
    const Cursor at_end(method, method.body, std::prev(method.body.nodes.end()), ending.back()->origin);
    yield.inputs[0] = reshape(take(logits, logits.rank() - 2, chosen), {chosen.size(0), logits.size(-1)});
  }
  rewrite(method, {});
  set_windows(method);
  return set_context(method, longest);
}

}  // namespace rushlight::compiler
