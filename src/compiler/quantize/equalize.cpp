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

Value vector_of(const List<float>& numbers) { return constant(numbers, DType::kFloat32, {numbers.size()}); }

const Node* clamp_behind(Value x) {
  const Node* clamp = of_kind(kUnary, "clamp", x);
  return clamp != nullptr && clamp->get(steps::Unary::kAlpha) <= 0 && clamp->get(steps::Unary::kBeta) >= 0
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
  // Those of branches and loops are left as they are.
  for (auto position = graph.body.nodes.begin(); position != graph.body.nodes.end(); ++position) {
    const Value x = position->optional(steps::Layer::kX);
    const std::optional<int64_t> tensor = calls.find(x);
    const std::optional<int64_t> axis = tensor ? equalized_axis(*position, x) : std::nullopt;
    if (!axis || x.count().low() == 0 || taps.contains(kByChannel + *tensor)) continue;
    const Cursor cursor(graph, graph.body, position, position->origin);
    const Ints others = all_axes(x).without(*axis);
    taps[kByChannel + *tensor] = concat({reduce("min", x, others), reduce("max", x, others)}, 0);
  }
}

void ChannelObserver::observe(std::span<const float> extremes, int64_t sample) {
  const int64_t count = std::ssize(extremes) / 2;
  List<Range>& ranges = halves_[sample % 2];
  ranges.resize(count);
  for (int64_t i = 0; i < count; ++i) ranges[i] = ranges[i].with({extremes[i], extremes[count + i]});
}

List<float> ChannelObserver::gains(bool is_for_depthwise) const {
  if (halves_[0].empty() || halves_[1].empty()) return {};
  Range whole;
  for (const Range& range : halves_[0] + halves_[1]) whole = whole.with(range);
  if (!std::isnormal(whole.span())) return {};
  // How much of the whole range a channel takes, on the side where it takes more.
  const auto share_of = [&](Range range) {
    return std::max(range.least < 0 ? range.least / whole.least : 0,
                    range.greatest > 0 ? range.greatest / whole.greatest : 0);
  };
  const List<float> even = halves_[0].map(share_of);
  const List<float> odd = halves_[1].map(share_of);
  List<float> shares = range(0, even.size()).map([&](int64_t i) { return std::max(even[i], odd[i]); });

  // A channel that has shown little so far may yet be as wide as the others.
  List<float> sorted = shares;
  std::ranges::sort(sorted);
  const float least = std::max(sorted[sorted.size() / (is_for_depthwise ? 4 : 2)], 1 / kMostGain);
  float headroom = kLeastHeadroom;
  for (int64_t i = 0; i < shares.size(); ++i) {
    shares[i] = std::max(shares[i], least);
    headroom = std::max(headroom, shares[i] / std::max(std::min(even[i], odd[i]), least));
  }
  // Weights that share a scale across channels take half of the difficulty. A depthwise filter has its own.
  const List<float> gains = shares.map([&](float share) {
    const float gain = std::min(1 / (share * headroom), is_for_depthwise ? kMostGain : 1 / std::sqrt(share));
    return std::max(std::floor(4 * gain) / 4, 1.0f);
  });
  return benefit_of(gains) >= kLeastBenefit ? gains : List<float>();
}

bool is_for_depthwise(const Calls& calls, int64_t tensor) {
  for (int64_t call = 0; call < calls.nodes.size(); ++call) {
    if (!calls.outline.calls[call].inputs.contains(tensor)) continue;
    for (const Node* node : calls.nodes[call]) {
      if (equalized_axis(*node, calls.values[tensor]) && !(node->is(kConv) && is_depthwise(*node)))
        return false;
    }
  }
  return true;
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
