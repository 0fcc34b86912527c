// A model's KV cache is state that starts as zeros, is written at some positions by a `scatter`, and is read
// by `attention` under a mask that shows each query one range of positions.

#include <set>
#include <utility>

#include "compiler/evaluate.h"
#include "compiler/passes/passes.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// An axis of a view is a row-major product of these.
struct Factor {
  int64_t size;
  int64_t stride;
  bool operator==(const Factor&) const = default;
};
using Factors = List<Factor>;

/// Without factors of one, and with neighbours that run on from each other joined.
Factors joined(const List<Factors>& axes) {
  Factors all;
  for (const Factors& axis : axes) {
    for (const Factor& factor : axis) {
      if (!all.empty() && all[-1].stride == factor.size * factor.stride) {
        all[-1] = {all[-1].size * factor.size, factor.stride};
      } else if (factor.size != 1) {
        all.push_back(factor);
      }
    }
  }
  return all;
}

std::optional<List<Factors>> split_into(Factors all, const Shape& shape) {
  List<Factors> axes;
  for (const Size& size : shape) {
    Factors& axis = axes.emplace_back();
    for (int64_t left = size.constant(); left > 1;) {
      const int64_t taken = std::min(left, all[0].size);
      if (left % taken != 0 || all[0].size % taken != 0) return std::nullopt;
      left /= taken;
      all[0].size /= taken;
      axis.push_back({taken, all[0].size * all[0].stride});
      if (all[0].size == 1) all = all.from(1);
    }
  }
  return axes;
}

bool rearranges(const Node& node) { return node.is(kReshape) || node.is(kPermute) || node.is(kExpand); }

/// Where the elements of `x` are in the tensor that it rearranges.
std::optional<List<Factors>> factors_of(Value x) {
  const Node& node = x.node();
  if (!std::ranges::all_of(x.shape(), &Size::is_constant) || x.count() == 0) return std::nullopt;
  if (!rearranges(node)) return split_into({{x.count().constant(), 1}}, x.shape());
  const std::optional<List<Factors>> inner = factors_of(node.inputs[0]);
  if (!inner) return std::nullopt;
  if (node.is(kReshape)) return split_into(joined(*inner), x.shape());
  if (node.is(kPermute)) return node.get(kPermutation).map([&](int64_t axis) { return (*inner)[axis]; });
  return range(-x.rank(), 0).map([&](int64_t axis) {
    const bool is_kept = -axis <= inner->size() && !(*inner)[axis].empty();
    return is_kept ? (*inner)[axis] : Factors{{x.size(axis).constant(), 0}};
  });
}

Node& behind_views(Value x) { return rearranges(x.node()) ? behind_views(x.node().inputs[0]) : x.node(); }

Node& behind_reshapes(Value x) {
  return x.node().is(kReshape) ? behind_reshapes(x.node().inputs[0]) : x.node();
}

/// The name of the state that `write` updates at whole positions, or nothing.
std::string state_written_by(const Node& write) {
  if (!write.is(kScatter) || write.has(steps::WithKind::kKind) ||
      !behind_reshapes(write.inputs[0]).is(kState))
    return {};
  const Node& state = behind_reshapes(write.inputs[0]);
  const Shape& shape = write.outputs[0].shape;
  const int64_t axis = write.axis();
  const Size& count = write.inputs[steps::Scatter::kIndex].size(axis);
  const Value index = unexpanded(write.inputs[steps::Scatter::kIndex]);
  const bool is_by_position =
      index.count() == count &&
      (count == 1 || (index.rank() >= shape.size() - axis && index.size(axis - shape.size()) == count));
  return state.outputs[0].dtype == DType::kFloat32 && axis + 1 < shape.size() && is_by_position &&
                 write.inputs[steps::Scatter::kIndex].shape() == shape.with(axis, count)
             ? state.get(Source::kName)
             : "";
}

int64_t heads_of(const Node& write) {
  return product(write.outputs[0].shape.without(-1).without(write.axis())).constant();
}

/// Whether `x` is the written cache as [heads..., positions, depth], where each head may be repeated.
bool shows_cache(Value x) {
  Node& write = behind_views(x);
  const std::optional<List<Factors>> axes = state_written_by(write).empty() ? std::nullopt : factors_of(x);
  if (!axes) return false;
  const int64_t axis = write.axis();
  const List<Factors> own = *factors_of(Value(write, 0));
  Factors heads = joined(axes->before(-2));
  if (!heads.empty() && heads[-1].stride == 0) heads.pop_back();
  return heads == joined(own.without(-1).without(axis)) && joined({(*axes)[-2]}) == joined({own[axis]}) &&
         joined({(*axes)[-1]}) == joined({own[-1]});
}

/// The positions that each query sees are at least `query + offset`, or below it.
struct Bound {
  Value query;
  int64_t offset;
  bool is_end;
};

/// Whether `x` varies only along this axis, counted from the end.
bool lies_along(int64_t axis, Value x) { return x.count() == (-axis <= x.rank() ? x.size(axis) : 1); }

/// `x` without the views that only repeat it or add axes in front.
Value plain(Value x) {
  const Node& node = x.node();
  const bool only_adds_axes = node.is(kReshape) && x.shape().from(-2) == node.inputs[0].shape().from(-2);
  return node.is(kExpand) || only_adds_axes ? plain(node.inputs[0]) : x;
}

/// The first element, if `x` is a constant that counts up along the keys.
std::optional<int64_t> first_position(Value x, const Size& keys) {
  if (!x.node().is_static || x.dtype() != DType::kInt64 || !lies_along(-1, x) || x.count() != keys) return {};
  const Bytes bytes = evaluate(x);
  const std::span<const int64_t> positions = elements_of<int64_t>(bytes);
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    if (std::abs(positions[0] / 2) > INT32_MAX || positions[i] != positions[0] + i) return {};
  }
  return positions[0];
}

bool find_bounds(Value is_seen, const Size& keys, List<Bound>& bounds) {
  is_seen = plain(is_seen);
  if (is_seen.node().is_static) return holds_everywhere(is_seen);
  if (const Node* both = of_kind(kBinary, "and", is_seen))
    return find_bounds(both->inputs[0], keys, bounds) && find_bounds(both->inputs[1], keys, bounds);
  const bool is_strict = of_kind(kBinary, "less", is_seen) != nullptr;
  if (!is_strict && of_kind(kBinary, "less_equal", is_seen) == nullptr) return false;
  for (const int64_t side : {0, 1}) {
    const Value query = plain(is_seen.node().inputs[1 - side]);
    const std::optional<int64_t> first =
        lies_along(-2, query) ? first_position(plain(is_seen.node().inputs[side]), keys) : std::nullopt;
    if (!first) continue;
    bounds.push_back({query, (is_strict == (side == 1) ? 1 : 0) - *first, side == 0});
    return true;
  }
  return false;
}

/// Nothing, unless the node is attention over two caches.
std::optional<List<Bound>> bounds_of(const Node& node) {
  if (!node.is(kAttention) || node.get(steps::Attention::kCausal) ||
      !node.optional(steps::Attention::kMask) || !shows_cache(node.inputs[steps::Attention::kKey]) ||
      !shows_cache(node.inputs[steps::Attention::kValue]))
    return std::nullopt;
  const Node* choice = made_by(kSelect, plain(node.inputs[steps::Attention::kMask]));
  List<Bound> bounds;
  if (choice == nullptr || literal_of(choice->inputs[steps::Select::kA]) != 0 ||
      literal_of(choice->inputs[steps::Select::kB]) != -kInfinity ||
      heads_of(behind_views(node.inputs[steps::Attention::kKey])) !=
          heads_of(behind_views(node.inputs[steps::Attention::kValue])) ||
      !find_bounds(choice->inputs[0], node.inputs[steps::Attention::kKey].size(-2), bounds))
    return std::nullopt;
  return bounds;
}

enum class Use : uint8_t { kKeys, kValues, kOther };

/// What the methods do with each piece of state.
class Survey {
 public:
  explicit Survey(std::list<Graph>& methods) {
    for (Graph& graph : methods) for_each_node(graph.body, [&](const Node& node) { visit(graph, node); });
    for (const auto& [state, forms] : forms_) {
      if (forms.size() > 1) uses_[state].insert(Use::kOther);
    }
    // Keys and values become caches together or not at all.
    for (bool changed = true; std::exchange(changed, false);) {
      for (const auto& [node, bounds] : attentions) {
        const std::string keys = state_behind(node->inputs[steps::Attention::kKey]);
        const std::string values = state_behind(node->inputs[steps::Attention::kValue]);
        if (use_of(keys) == Use::kKeys && use_of(values) == Use::kValues) continue;
        changed |= uses_[keys].insert(Use::kOther).second;
        changed |= uses_[values].insert(Use::kOther).second;
      }
    }
  }

  Use use_of(const std::string& state) const {
    const auto found = uses_.find(state);
    return found != uses_.end() && found->second.size() == 1 ? *found->second.begin() : Use::kOther;
  }

  std::map<const Node*, List<Bound>> attentions;

 private:
  static std::string state_behind(Value x) {
    const Node& node = behind_views(x);
    const Node& source = node.is(kScatter) ? behind_views(node.inputs[0]) : node;
    return source.is(kState) ? source.get(Source::kName) : "";
  }

  /// Whether this input of the last node is state, and the next is that state after a `scatter`.
  static bool stores_write(const Graph& graph, const Node& node, int64_t input) {
    if (!graph.is_destination(node, input)) return false;
    const Node& write = behind_reshapes(node.inputs[input + 1]);
    return write.is(kScatter) && &behind_reshapes(write.inputs[0]) == &node.inputs[input].node();
  }

  void visit(const Graph& graph, const Node& node) {
    if (node.is(kState) && node.data.text().find_first_not_of('\0') != std::string_view::npos)
      uses_[node.get(Source::kName)].insert(Use::kOther);
    if (rearranges(node)) return;
    const std::optional<List<Bound>> bounds = node.parent == &graph.body ? bounds_of(node) : std::nullopt;
    if (bounds) attentions[&node] = *bounds;
    for (int64_t i = 0; i < node.inputs.size(); ++i) {
      const std::string state = node.inputs[i] ? state_behind(node.inputs[i]) : "";
      const bool is_written =
          i == 0 && node.parent == &graph.body && !state.empty() && !state_written_by(node).empty();
      if (is_written) forms_[state].insert(fmt::format("{} {}", text_of(node.outputs[0]), node.axis()));
      if (state.empty() || is_written || stores_write(graph, node, i) || stores_write(graph, node, i - 1))
        continue;
      Use use = Use::kOther;
      if (bounds && i == steps::Attention::kKey) use = Use::kKeys;
      if (bounds && i == steps::Attention::kValue) use = Use::kValues;
      uses_[state].insert(use);
    }
  }

  std::map<std::string, std::set<Use>> uses_;
  /// The shapes and axes that each is written in.
  std::map<std::string, std::set<std::string>> forms_;
};

Value write_cache(const Node& scatter, Use use) {
  const int64_t axis = scatter.axis();
  const Value index = flatten(unexpanded(scatter.inputs[steps::Scatter::kIndex]));
  const Value values = scatter.inputs[steps::Scatter::kValues];
  const Value x =
      reshape(move_axis(values, axis, 0), {values.size(axis), heads_of(scatter), values.size(-1)});
  const Type type{x.dtype(), {x.size(1), scatter.outputs[0].shape[axis], x.size(2)}};
  const Value cache = emit(kState, {}, type, {{Source::kName, state_written_by(scatter)}});
  return emit(kKvWrite, {cache, x, index}, type, {{kHoldsKeys, use == Use::kKeys}});
}

Value attend(const Node& node, const List<Bound>& bounds, Value keys, Value values) {
  const Value query = node.inputs[0];
  const Size& count = query.size(-2);
  std::array<Value, 2> range;
  for (const Bound& bound : bounds) {
    const Value position = bound.offset == 0 ? flatten(bound.query) : flatten(bound.query) + bound.offset;
    Value& side = range[bound.is_end ? 1 : 0];
    side = side ? binary(bound.is_end ? "min" : "max", side, position) : position;
  }
  const auto for_queries = [&](Value side, const Size& otherwise) {
    return expand(side ? side : Value(otherwise), {count});
  };
  const Shape rows{count, product(query.shape().before(-2))};
  const Value result = emit(kKvAttention,
                            {reshape(move_axis(query, -2, 0), rows + Shape{query.size(-1)}), keys, values,
                             for_queries(range[0], 0), for_queries(range[1], keys.size(1))},
                            {DType::kFloat32, rows + Shape{node.outputs[0].shape[-1]}},
                            {{steps::CachedAttention::kScale, node.get(steps::Attention::kScale)}});
  return move_axis(reshape(result, Shape{count} + node.outputs[0].shape.without(-2)), 0, -2);
}

void convert_method(Graph& graph, const Survey& survey) {
  std::map<const Node*, Value> writes;
  ValueMap<Value> replacements;
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end(); ++position) {
    Node& node = *position;
    const Cursor cursor(graph, graph.body, position, node.origin);
    if (const Use use = survey.use_of(state_written_by(node)); use != Use::kOther)
      writes[&node] = write_cache(node, use);
    const auto found = survey.attentions.find(&node);
    if (found == survey.attentions.end()) continue;
    const auto keys = writes.find(&behind_views(node.inputs[steps::Attention::kKey]));
    if (keys == writes.end()) continue;
    replacements[{node, 0}] = attend(node, found->second, keys->second,
                                     writes.at(&behind_views(node.inputs[steps::Attention::kValue])));
  }
  Values& results = graph.body.nodes.back().inputs;
  for (int64_t i = graph.output_count; i < results.size(); i += 2) {
    const auto found = writes.find(&behind_reshapes(results[i + 1]));
    if (found == writes.end()) continue;
    results[i] = found->second.node().inputs[steps::CacheWrite::kCache];
    results[i + 1] = found->second;
  }
  replace_uses(graph, replacements);
}

}  // namespace

void recognise_kv_caches(std::list<Graph>& methods) {
  const auto scatters_state = [](const Graph& graph) {
    return graph.body.results().size() > graph.output_count &&
           std::ranges::any_of(graph.body.nodes, [](const Node& node) { return node.is(kScatter); });
  };
  if (std::ranges::none_of(methods, scatters_state)) return;
  for (Graph& graph : methods) rewrite(graph, recognitions() + simplifications());
  const Survey survey(methods);
  for (Graph& graph : methods) convert_method(graph, survey);
}

}  // namespace rushlight::compiler
