// A model's KV cache is state that starts as zeros, is written at some positions by a `scatter`, and is read
// by attention under a mask that shows each query one range of positions. That of cross-attention is written
// by one method, and read by another.

#include <set>
#include <utility>

#include "compiler/passes/masked_attention.h"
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

/// How a cache lies in its state, which is flat.
struct Form {
  Factors heads;
  Factors positions;
  Factors depth;

  bool operator==(const Form&) const = default;
  Shape shape() const {
    return List<Factors>{heads, positions, depth}.map([](const Factors& axis) {
      return product(axis.map([](const Factor& factor) { return Size(factor.size); }));
    });
  }
};

Form form_written_by(Node& write) {
  const List<Factors> own =
      factors_of(Value(write, 0)).value_or(List<Factors>(write.outputs[0].shape.size()));
  return {joined(own.without(-1).without(write.axis())), joined({own[write.axis()]}), joined({own[-1]})};
}

/// `x` is to be the state, before or after a write, as [heads..., positions, depth], where each head may be
/// repeated. If it `is_transposed`, the depth comes before the positions.
std::optional<Form> form_shown_by(Value x, bool is_transposed = false) {
  const Node& source = behind_views(x);
  const bool is_state = source.is(kState) ? x.dtype() == DType::kFloat32 : !state_written_by(source).empty();
  std::optional<List<Factors>> axes = is_state ? factors_of(x) : std::nullopt;
  if (!axes || axes->size() < 2) return std::nullopt;
  if (is_transposed) std::swap((*axes)[-2], (*axes)[-1]);
  Factors heads = joined(axes->before(-2));
  if (!heads.empty() && heads[-1].stride == 0) heads.pop_back();
  return Form{heads, joined({(*axes)[-2]}), joined({(*axes)[-1]})};
}

struct CacheReader : MaskedAttention {
  Form key_form;
  Form value_form;
};

/// Whether each bias and the sink are one for all heads, or one for each. The heads include the batch.
bool has_terms_by_head(const MaskedAttention& found) {
  const auto fits = [&](Value x) {
    const Size heads = x ? product(x.shape().before(-2)) : Size(1);
    return heads == 1 || heads == product(found.queries().shape().before(-2));
  };
  return fits(found.sink) && std::ranges::all_of(found.biases, fits, &MaskedAttention::Bias::value);
}

/// Nothing, unless the node is attention over two caches.
std::optional<CacheReader> attention_over_caches(const Node& node, bool is_language_model) {
  if (!node.is(kAttention) && !node.is(kMatmul)) return std::nullopt;
  const std::optional<Form> values = form_shown_by(
      node.inputs[node.is(kMatmul) ? int{steps::Layer::kWeight} : int{steps::Attention::kValue}]);
  const std::optional<MaskedAttention> found =
      values ? read_attention(node, is_language_model) : std::nullopt;
  const std::optional<Form> keys =
      found ? form_shown_by(found->keys(), found->has_transposed_keys()) : std::nullopt;
  if (!found || !keys || !values || keys->shape()[0] != values->shape()[0] || !has_terms_by_head(*found))
    return std::nullopt;
  return CacheReader{*found, *keys, *values};
}

std::string state_behind(Value x) {
  const Node& node = behind_views(x);
  const Node& source = node.is(kScatter) ? behind_views(node.inputs[0]) : node;
  return source.is(kState) ? source.get(Source::kName) : "";
}

enum class Use : uint8_t { kKeys, kValues, kOther };

/// What the methods do with each piece of state.
class Survey {
 public:
  Survey(std::list<Graph>& methods, bool is_language_model) {
    for (const Graph& graph : methods) {
      for (const Node& node : graph.body.nodes) {
        const std::optional<CacheReader> found = attention_over_caches(node, is_language_model);
        if (!found) continue;
        attentions.emplace(&node, *found);
        readers_[{found->scoring, 1}] = Use::kKeys;
        readers_[{&node, found->values_input()}] = Use::kValues;
        forms_[state_behind(found->keys())].push_back(found->key_form);
        forms_[state_behind(found->values())].push_back(found->value_form);
      }
    }
    for (Graph& graph : methods) for_each_node(graph.body, [&](Node& node) { visit(graph, node); });
    for (const auto& [state, forms] : forms_) {
      if (std::ranges::count(forms, forms[0]) != forms.size() || !written_.contains(state))
        uses_[state].insert(Use::kOther);
    }
    // Keys and values become caches together or not at all.
    for (bool changed = true; std::exchange(changed, false);) {
      for (const auto& [node, attention] : attentions) {
        const std::string keys = state_behind(attention.keys());
        const std::string values = state_behind(attention.values());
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

  std::map<const Node*, CacheReader> attentions;

 private:
  /// Whether this input of the last node is state, and the next is that state after a `scatter`.
  static bool stores_write(const Graph& graph, const Node& node, int64_t input) {
    if (!graph.is_destination(node, input)) return false;
    const Node& write = behind_reshapes(node.inputs[input + 1]);
    return write.is(kScatter) && &behind_reshapes(write.inputs[0]) == &node.inputs[input].node();
  }

  void visit(const Graph& graph, Node& node) {
    if (node.is(kState) && node.data.text().find_first_not_of('\0') != std::string_view::npos)
      uses_[node.get(Source::kName)].insert(Use::kOther);
    if (rearranges(node)) return;
    for (int64_t i = 0; i < node.inputs.size(); ++i) {
      const std::string state = node.inputs[i] ? state_behind(node.inputs[i]) : "";
      const bool is_written =
          i == 0 && node.parent == &graph.body && !state.empty() && !state_written_by(node).empty();
      if (is_written) {
        forms_[state].push_back(form_written_by(node));
        written_.insert(state);
      }
      if (state.empty() || is_written || stores_write(graph, node, i) || stores_write(graph, node, i - 1))
        continue;
      const auto reader = readers_.find({&node, i});
      uses_[state].insert(reader != readers_.end() ? reader->second : Use::kOther);
    }
  }

  /// The inputs through which attention reads caches.
  std::map<std::pair<const Node*, int64_t>, Use> readers_;
  std::map<std::string, std::set<Use>> uses_;
  /// Those that each is written and read in.
  std::map<std::string, List<Form>> forms_;
  std::set<std::string> written_;
};

Value write_cache(const Node& scatter, Use use) {
  const int64_t axis = scatter.axis();
  const Value index = flatten(unexpanded(scatter.inputs[steps::Scatter::kIndex]));
  const Value values = scatter.inputs[steps::Scatter::kValues];
  const Value x =
      reshape(move_axis(values, axis, 0),
              {values.size(axis), product(values.shape().without(-1).without(axis)), values.size(-1)});
  const Type type{x.dtype(), {x.size(1), scatter.outputs[0].shape[axis], x.size(2)}};
  const Value cache = emit(kState, {}, type, {{Source::kName, state_written_by(scatter)}});
  return emit(kKvWrite, {cache, x, index}, type, {{kHoldsKeys, use == Use::kKeys}});
}

/// What broadcasts to the scores, with a row for each head; and for each query, if it varies with those.
Value by_head(Value x, const Size& heads, const Size& width) {
  if (const Size& count = x.size(-2); count != 1)
    return expand(reshape(move_axis(x, -2, 0), {count, product(x.shape().before(-2)), x.size(-1)}),
                  {count, heads, width});
  return expand(reshape(x, {product(x.shape().before(-1)), x.size(-1)}), {heads, width});
}

Value attend(const MaskedAttention& found, Value keys, Value values) {
  using Step = steps::CachedAttention;
  const Node& node = *found.weighing;
  const Value query = found.queries();
  const Size& count = query.size(-2);
  std::array<Value, 2> range;
  for (const MaskedAttention::Bound& bound : found.bounds) {
    Value position = flatten(bound.query);
    if (bound.factor != 1) position = position * bound.factor;
    if (bound.offset != 0) position = position + bound.offset;
    Value& side = range[bound.is_end ? 1 : 0];
    side = side ? binary(bound.is_end ? "min" : "max", side, position) : position;
  }
  const auto for_queries = [&](Value side, const Size& otherwise) {
    return expand(side ? side : Value(otherwise), {count});
  };
  const Shape rows{count, product(query.shape().before(-2))};
  Values inputs{reshape(move_axis(query, -2, 0), rows + Shape{query.size(-1)}), keys, values,
                for_queries(range[0], 0), for_queries(range[1], keys.size(1))};
  Attributes attributes{{Step::kScale, found.scale}};
  if (found.cap != 0) attributes.set({Step::kCap, found.cap});
  if (found.sink) attributes.set({Step::kBiasIsSink, true});
  Value bias = found.sink ? by_head(found.sink, rows[1], 1) : Value();
  for (const MaskedAttention::Bias& each : found.biases) {
    const Value term = by_head(each.value, rows[1], keys.size(1)) * each.factor;
    bias = bias ? bias + term : term;
  }
  if (bias) inputs = inputs + Values{{}, {}, bias};
  const Value result =
      emit(kKvAttention, inputs, {DType::kFloat32, rows + Shape{node.outputs[0].shape[-1]}}, attributes);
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
    const auto cache_of = [&](Value x, const Form& form) {
      const Node& cache = behind_views(x);
      return cache.is(kState)
                 ? emit(kState, {}, {DType::kFloat32, form.shape()}, {{Source::kName, state_behind(x)}})
                 : writes.at(&cache);
    };
    if (survey.use_of(state_behind(found->second.keys())) != Use::kKeys) continue;
    const Value keys = cache_of(found->second.keys(), found->second.key_form);
    replacements[{node, 0}] =
        attend(found->second, keys, cache_of(found->second.values(), found->second.value_form));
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

void recognise_kv_caches(std::list<Graph>& methods, bool is_language_model) {
  const auto scatters_state = [](const Graph& graph) {
    return graph.body.results().size() > graph.output_count &&
           std::ranges::any_of(graph.body.nodes, [](const Node& node) { return node.is(kScatter); });
  };
  if (std::ranges::none_of(methods, scatters_state)) return;
  for (Graph& graph : methods) rewrite(graph, recognitions() + simplifications());
  const Survey survey(methods, is_language_model);
  for (Graph& graph : methods) convert_method(graph, survey);
}

}  // namespace rushlight::compiler
