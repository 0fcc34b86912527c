#include "compiler/quantize/results.h"

#include <utility>

#include "compiler/quantize/calls.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// How many nodes back from a result its producers are looked for.
constexpr int kFurthest = 200;

/// The inputs whose elements a node only moves into its result.
Ints moved_inputs(const Node& node) {
  if (node.is(kConcat) || node.is(kUpdate)) return range(0, node.inputs.size());
  if (node.is(kSelect)) return {steps::Select::kA, steps::Select::kB};
  const bool is_view = node.primitive->role == Role::kView && !node.is(kBitcast);
  return is_view || node.is(kGather) ? Ints{0} : Ints();
}

/// Moves channel numbers through the same views and joins that lead to a result.
class ChannelMapper {
 public:
  struct Map {
    Value channels;
    int64_t variety;  ///< How many different channels it may have.
  };

  /// With `is_natural`, `x` is on its way into a function that gives it a natural scale.
  Map map(Value x, bool is_natural, int depth) {
    if (const auto found = known_[is_natural].find(x); found != known_[is_natural].end())
      return found->second;
    const Map made =
        depth < kFurthest && !x.node().is_static ? follow(x, is_natural, depth + 1) : own_map(x, is_natural);
    return known_[is_natural].emplace(x, made).first->second;
  }

  List<Producer> producers;

 private:
  Map follow(Value x, bool is_natural, int depth) {
    const Node& node = x.node();
    if (node.is(kUnary)) return map(node.inputs[0], is_natural || node.kind().ends_with("sigmoid"), depth);
    if (node.is(kBinary)) return follow_binary(x, is_natural, depth);
    const Ints moved = moved_inputs(node);
    if (moved.empty()) return own_map(x, is_natural || node.is(kSoftmax));
    Values inputs = node.inputs;
    int64_t variety = 0;
    for (const int64_t i : moved) {
      const Map part = map(inputs[i], is_natural, depth);
      inputs[i] = part.channels;
      variety = std::min(variety + part.variety, channel_count_);
    }
    return {emit(*node.primitive, inputs, {DType::kInt32, x.shape()}, node.attributes), variety};
  }

  /// It has the channels of the operand that has most, or else those of a constant that scales it.
  Map follow_binary(Value x, bool is_natural, int depth) {
    Map best{{}, 0};
    Value factors;
    for (const Value operand : x.node().inputs) {
      if (unexpanded(operand).node().is_static) {
        factors = unexpanded(operand);
      } else if (const Map its = map(operand, is_natural, depth); its.variety > best.variety) {
        best = its;
      }
    }
    if (best.variety > 1 || (best.variety == 1 && (!factors || factors.count() == 1))) return best;
    if (!factors || factors.count() == 1) return own_map(x, is_natural);
    return add_producer(x, factors.shape(), is_natural);
  }

  Map own_map(Value x, bool is_natural) {
    const Node& node = x.node();
    is_natural |= node.is_static;
    const bool is_image =
        node.primitive->order() == steps::Order::kChannelsLast || node.is(kConvTranspose) ||
        (x.rank() >= 4 && !node.is(kMatmul) && node.primitive->order() != steps::Order::kRows);
    const int64_t axis = is_image ? 1 : -1;
    const Shape one(x.rank(), 1);
    const bool has_channels = !is_natural && x.rank() > 0 && x.size(axis).is_constant();
    return add_producer(x, has_channels ? one.with(axis, x.size(axis)) : one, is_natural);
  }

  Map add_producer(Value x, const Shape& channels, bool is_natural) {
    const int64_t count = product(channels).constant();
    const int64_t first = std::exchange(channel_count_, channel_count_ + count);
    producers.push_back({x.node().origin ? x.node().origin->node : "an input", first, count, is_natural});
    return {expand(reshape(convert(iota(count, first), DType::kInt32), channels), x.shape()), count};
  }

  std::map<bool, ValueMap<Map>> known_;
  int64_t channel_count_ = 0;
};

}  // namespace

std::unordered_set<const Node*> find_choices(const Graph& method) {
  std::unordered_set<const Node*> choices;
  for (const Node& node : method.body.nodes) {
    if (node.is_static || node.outputs.empty() || has_weights(node) || !node.blocks.empty()) continue;
    const bool gives_floats = is_float(node.outputs[0].dtype);
    const auto makes_it_one = [&](Value x) {
      if (!x || x.node().is_static) return false;
      if (is_float(x.dtype())) return !gives_floats || choices.contains(&x.node());
      // Activations such as ELU compare within one call, and a tie changes nothing in them.
      const bool is_activation =
          node.is(kSelect) && gives_floats && x.node().origin == node.origin && !x.node().is(kExpand);
      return choices.contains(&x.node()) && !is_activation;
    };
    if (std::ranges::any_of(node.inputs, makes_it_one)) choices.insert(&node);
  }
  return choices;
}

List<JudgedResult> find_results(const Graph& method) {
  const std::unordered_set<const Node*> choices = find_choices(method);
  List<JudgedResult> found;
  std::unordered_set<Value, ValueHash> seen;
  for (int64_t output = 0; output < method.output_count; ++output) {
    for (List<JudgedResult> open{{output_name(output), &method.body.nodes.back(), output}}; !open.empty();) {
      const JudgedResult place = open.back();
      open.pop_back();
      const Value x = place.value();
      if (!x || x.node().is_static || !seen.insert(x).second) continue;
      if (!choices.contains(&x.node())) {
        if (is_float(x.dtype())) found.push_back(place);
        continue;
      }
      for (int64_t i = 0; i < x.node().inputs.size(); ++i)
        open.push_back({fmt::format("what {} is chosen from", output_name(output)), &x.node(), i});
    }
  }
  return found;
}

ChannelMap map_channels(Graph& method, Value result) {
  const Cursor cursor(method, method.body, std::prev(method.body.nodes.end()), nullptr);
  ChannelMapper mapper;
  const Value channels = mapper.map(result, false, 0).channels;
  return {channels, std::move(mapper.producers)};
}

}  // namespace rushlight::compiler
