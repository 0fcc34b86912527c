#include "compiler/quantize/equalize.h"

#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int64_t kLeastChannels = 8;
constexpr double kLeastBenefit = 1.5;
/// Other inputs may take a channel this much further than calibration did, or as much further as one half of
/// the samples took any channel than the other half.
constexpr float kLeastHeadroom = 2;
constexpr float kMostGain = 256;
constexpr float kShortSide = 0.125;

Value vector_of(const List<float>& numbers) { return constant(numbers, DType::kFloat32, {numbers.size()}); }

/// For each input channel. A depthwise filter has a scale of its own, and counts as none.
Value largest_weights(const Node& layer) {
  const Value weight = abs(layer.inputs[steps::Layer::kWeight]);
  if (layer.is(kMatmul)) return reduce("max", weight, {1});
  const Size groups = layer.size(steps::Conv::kGroups);
  if (weight.size(1) == 1) return full({groups}, 0, DType::kFloat32);
  const Shape shape{groups, floor_div(weight.size(0), groups), weight.size(1),
                    product(weight.shape().from(2))};
  return flatten(reduce("max", reshape(weight, shape), {1, 3}));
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
  std::map<int64_t, std::pair<int64_t, Value>> weights_by_tensor;
  // Layers in branches and loops are left as they are.
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end(); ++position) {
    const Value x = position->optional(steps::Layer::kX);
    const std::optional<int64_t> tensor = calls.find(x);
    const std::optional<int64_t> axis = tensor ? equalized_axis(*position, x) : std::nullopt;
    if (!axis || x.count().low() == 0) continue;
    auto& [first_axis, weights] = weights_by_tensor.try_emplace(*tensor, *axis, Value()).first->second;
    if (first_axis != *axis) continue;
    const Cursor cursor(graph, graph.body, position, position->origin);
    weights = weights ? maximum(weights, largest_weights(*position)) : largest_weights(*position);
    const Ints others = all_axes(x).without(*axis);
    taps[kByChannel + *tensor] = concat({reduce("min", x, others), reduce("max", x, others), weights}, 0);
  }
}

void ChannelObserver::observe(std::span<const float> tap, int64_t sample) {
  const int64_t count = std::ssize(tap) / 3;
  List<Range>& ranges = halves_[sample % 2];
  ranges.resize(count);
  for (int64_t i = 0; i < count; ++i) ranges[i] = ranges[i].with({tap[i], tap[count + i]});
  weights_.assign(tap.end() - count, tap.end());
}

void ChannelObserver::choose_gains(Statistics::Entry& entry) const {
  if (halves_[0].empty() || halves_[1].empty() || !entry.obstacle.empty()) return;
  Range whole;
  for (const Range& range : halves_[0] + halves_[1]) whole = whole.with(range);
  if (!std::isnormal(whole.span())) return;
  // Every channel of a GELU or a SiLU reaches the same small negative number.
  whole.least = std::min(whole.least, -whole.greatest * kShortSide);
  // How much of the whole range a channel takes, on the side where it takes more.
  const auto share_of = [&](Range range) {
    return std::max(range.least < 0 ? range.least / whole.least : 0,
                    range.greatest > 0 ? range.greatest / whole.greatest : 0);
  };
  const List<float> even = halves_[0].map(share_of);
  const List<float> odd = halves_[1].map(share_of);
  List<float> shares = range(0, even.size()).map([&](int64_t i) { return std::max(even[i], odd[i]); });

  const bool is_for_depthwise = std::ranges::max(weights_) == 0;
  // A channel that has shown little so far may yet be as wide as the others.
  List<float> sorted = shares;
  std::ranges::sort(sorted);
  const float least = std::max(sorted[sorted.size() / (is_for_depthwise ? 4 : 2)], 1 / kMostGain);
  float headroom = kLeastHeadroom;
  for (int64_t i = 0; i < shares.size(); ++i) {
    shares[i] = std::max(shares[i], least);
    headroom = std::max(headroom, shares[i] / std::max(std::min(even[i], odd[i]), least));
  }
  // Weights that share a scale take half of the difficulty.
  float hardest = 0;
  for (int64_t i = 0; i < shares.size(); ++i) hardest = std::max(hardest, shares[i] * weights_[i]);
  const List<float> gains = range(0, shares.size()).map([&](int64_t i) {
    float gain = 1 / (shares[i] * headroom);
    if (std::isnormal(hardest)) gain = std::min(gain, std::sqrt(weights_[i] / shares[i] / hardest));
    return std::max(std::floor(4 * gain) / 4, 1.0f);
  });
  if (benefit_of(gains) < kLeastBenefit) return;
  entry.gains = gains;
  for (auto& [bits, range] : entry.ranges) {
    for (int64_t i = 0; i < gains.size(); ++i)
      range.least = std::min(
          range.least, std::max(halves_[0][i].with(halves_[1][i]).least * gains[i] * headroom, whole.least));
  }
}

double benefit_of(const List<float>& gains) {
  double noise = 0;
  for (const float gain : gains) noise += 1 / (gain * gain);
  return gains.empty() ? 1 : std::sqrt(static_cast<double>(gains.size()) / noise);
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
