#include "compiler/quantize/equalize.h"

#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int64_t kLeastChannels = 8;
/// Fewer numbers of a channel, as after a global pooling, say little of its range.
constexpr double kLeastNumbers = 200;
/// Other inputs may take a channel this much further than calibration did, or as much further as one half of
/// the samples took any channel than the other half.
constexpr float kLeastHeadroom = 2;
constexpr float kMostGain = 256;
/// Every channel of a GELU or a SiLU reaches the same small negative number, which limits its gain. So the
/// negative side of the range may be stretched to one of these shares of the positive one.
constexpr std::array kShortSides{0.125f, 0.4f, 1.0f};

Value vector_of(const List<float>& numbers) { return constant(numbers, DType::kFloat32, {numbers.size()}); }

/// The magnitudes of the weights, as [groups, outputs, inputs, taps].
Value by_input(const Node& layer) {
  const Value weight = abs(layer.inputs[steps::Layer::kWeight]);
  if (layer.is(kMatmul)) return reshape(weight, {1, 1, weight.size(0), weight.size(1)});
  const Size groups = layer.size(steps::Conv::kGroups);
  return reshape(
      weight, {groups, floor_div(weight.size(0), groups), weight.size(1), product(weight.shape().from(2))});
}

/// For each input channel. A depthwise filter has a scale of its own, and counts as none.
Value largest_weights(const Node& layer) {
  const Value weights = by_input(layer);
  if (weights.size(2) == 1) return full({weights.size(0)}, 0, DType::kFloat32);
  return flatten(reduce("max", weights, {1, 3}));
}

Value powers_of_weights(const Node& layer) {
  const Value weights = by_input(layer);
  return flatten(reduce("sum", weights * weights, {1, 3}));
}

const Node* clamp_behind(Value x) {
  const Node* clamp = of_kind(kUnary, "clamp", x);
  return clamp != nullptr && clamp->get(steps::Unary::kAlpha) == 0 && clamp->get(steps::Unary::kBeta) > 0
             ? clamp
             : nullptr;
}

}  // namespace

std::optional<int64_t> equalized_axis(const Node& node, Value x) {
  if (!has_weights(node) || node.is(kConvTranspose) || node.inputs[steps::Layer::kX] != x)
    return std::nullopt;
  const int64_t axis = node.is(kConv) ? 1 : x.rank() - 1;
  return x.size(axis).low() >= kLeastChannels && x.size(axis).is_constant() ? std::optional(axis)
                                                                            : std::nullopt;
}

void add_channel_taps(Graph& graph, const Calls& calls, Taps& taps) {
  struct Readers {
    int64_t axis;
    Value largest;
    Value powers;
  };
  std::map<int64_t, Readers> by_tensor;
  // Layers in branches and loops are left as they are.
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end(); ++position) {
    const Value x = position->optional(steps::Layer::kX);
    const std::optional<int64_t> tensor = calls.find(x);
    const std::optional<int64_t> axis = tensor ? equalized_axis(*position, x) : std::nullopt;
    if (!axis || x.count().low() == 0) continue;
    auto& [first_axis, largest, powers] = by_tensor.try_emplace(*tensor, Readers{*axis}).first->second;
    if (first_axis != *axis) continue;
    const Cursor cursor(graph, graph.body, position, position->origin);
    largest = largest ? maximum(largest, largest_weights(*position)) : largest_weights(*position);
    powers = powers ? powers + powers_of_weights(*position) : powers_of_weights(*position);
    const Ints others = all_axes(x).without(*axis);
    const Value numbers =
        reshape(reduce("sum", full(x.shape().with(*axis, 1), 1, DType::kFloat32), all_axes(x)), {1});
    taps[kByChannel + *tensor] =
        concat({reduce("min", x, others), reduce("max", x, others), largest, powers, numbers}, 0);
  }
}

void ChannelObserver::observe(std::span<const float> tap, int64_t sample) {
  numbers_ += tap.back();
  tap = tap.first(tap.size() - 1);
  const int64_t count = std::ssize(tap) / 4;
  List<Range>& ranges = halves_[sample % 2];
  ranges.resize(count);
  for (int64_t i = 0; i < count; ++i) ranges[i] = ranges[i].with({tap[i], tap[count + i]});
  weights_.assign(tap.end() - 2 * count, tap.end() - count);
  powers_.assign(tap.end() - count, tap.end());
}

ChannelObserver::Plan ChannelObserver::plan_for(Range whole) const {
  // How much of the whole range a channel takes, on the side where it takes more.
  const auto share_of = [&](Range range) {
    return std::max(range.least < 0 ? range.least / whole.least : 0,
                    range.greatest > 0 ? range.greatest / whole.greatest : 0);
  };
  const List<float> even = halves_[0].map(share_of);
  const List<float> odd = halves_[1].map(share_of);
  const Ints channels = range(0, even.size());
  List<float> shares = channels.map([&](int64_t i) { return std::max(even[i], odd[i]); });

  // A channel that has shown little so far may yet be as wide as the others. Before a depthwise layer, that
  // is only until its result would be the widest.
  const bool is_for_depthwise = std::ranges::max(weights_) == 0;
  List<float> sorted = shares;
  std::ranges::sort(sorted);
  const float usual = std::max(sorted[sorted.size() / (is_for_depthwise ? 4 : 2)], 1 / kMostGain);
  const float widest_result =
      std::ranges::max(channels.map([&](int64_t i) { return shares[i] * std::sqrt(powers_[i]); }));
  float headroom = kLeastHeadroom;
  float hardest = 0;
  for (const int64_t i : channels) {
    headroom = std::max(headroom, shares[i] / std::max(std::min(even[i], odd[i]), usual));
    const bool is_bounded = is_for_depthwise && usual * std::sqrt(powers_[i]) > widest_result;
    shares[i] =
        std::max({shares[i], is_bounded ? widest_result / std::sqrt(powers_[i]) : usual, 1 / kMostGain});
    hardest = std::max(hardest, shares[i] * weights_[i]);
  }

  Plan plan;
  for (const int64_t i : channels) {
    float gain = 1 / (shares[i] * headroom);
    // Weights that share a scale take half of the difficulty.
    if (std::isnormal(hardest)) gain = std::min(gain, std::sqrt(weights_[i] / shares[i] / hardest));
    gain = std::max(std::floor(4 * gain) / 4, 1.0f);
    plan.gains.push_back(gain);
    plan.least = std::min(plan.least,
                          std::max(halves_[0][i].with(halves_[1][i]).least * gain * headroom, whole.least));
  }
  plan.noise = noise_with(plan.gains) * std::pow(whole.greatest - plan.least, 2);
  return plan;
}

double ChannelObserver::noise_with(const List<float>& gains) const {
  double noise = 0;
  for (int64_t i = 0; i < gains.size(); ++i) noise += powers_[i] / (gains[i] * gains[i]);
  return noise;
}

void ChannelObserver::choose_gains(Statistics::Entry& entry, double least_benefit) const {
  if (halves_[0].empty() || halves_[1].empty() || numbers_ < kLeastNumbers || !entry.obstacle.empty()) return;
  Range whole;
  for (const Range& range : halves_[0] + halves_[1]) whole = whole.with(range);
  if (!std::isnormal(whole.span())) return;
  Plan best{.noise = noise_with(List<float>(powers_.size(), 1)) * std::pow(whole.span() / least_benefit, 2)};
  for (const float side : kShortSides) {
    Plan plan = plan_for({std::min(whole.least, -whole.greatest * side), whole.greatest});
    if (plan.noise < best.noise) best = std::move(plan);
  }
  entry.gains = best.gains;
  for (auto& [bits, range] : entry.ranges) range.least = std::min(range.least, best.least);
}

bool takes_gains(Value x, int64_t axis) {
  const Node* clamp = clamp_behind(x);
  const Node& layer = (clamp != nullptr ? clamp->inputs[0] : x).node();
  return has_weights(layer) && !layer.is(kConvTranspose) && axis == (layer.is(kConv) ? 1 : x.rank() - 1);
}

Value with_gains(Value x, int64_t axis, const List<float>& gains, bool is_quantized_here) {
  const Node* clamp = is_quantized_here ? clamp_behind(x) : nullptr;
  const Value product = (clamp != nullptr ? clamp->inputs[0] : x) * along(vector_of(gains), axis, x.rank());
  return clamp != nullptr ? remake(*clamp, {product}) : product;
}

Value weights_for_gains(const Node& layer, const List<float>& gains) {
  const Value weight = layer.inputs[steps::Layer::kWeight];
  if (layer.is(kMatmul)) return weight / along(vector_of(gains), 0, 2);
  const Size groups = layer.size(steps::Conv::kGroups);
  const Value by_output =
      repeat_each(reshape(vector_of(gains), {groups, weight.size(1)}), 0, floor_div(weight.size(0), groups));
  return weight / reshape(by_output, by_output.shape() + Shape(weight.rank() - 2, 1));
}

}  // namespace rushlight::compiler
