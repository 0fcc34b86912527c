// Quantizes a layer's weights, per tensor, per channel or in blocks.

#include <numeric>

#include "compiler/evaluate.h"
#include "compiler/quantize/feedback.h"
#include "compiler/quantize/job.h"
#include "ir/ops.h"
#include "ir/strides.h"
#include "steps/octets.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using steps::Layer;

// A bias of at most this many steps leaves the other half of int32 for the sums.
constexpr float kMostBiasSteps = 0x1p30f;

/// The weight's axes as outputs, then any others, then inputs.
Ints by_output(const Node& layer) {
  if (layer.is(kGather)) return {0, 1};
  const Ints window = range(2, layer.inputs[Layer::kWeight].rank());
  return layer.is(kConv) ? Ints{0} + window + Ints{1} : Ints{1} + window + Ints{0};
}

/// Rounds weights of one output channel that share a scale: a row of input channels for each filter tap.
class Rounder {
 public:
  Rounder(int64_t taps, int64_t depth, float high)
      : taps_(taps), depth_(depth), high_(high), exact_(taps * depth), levels_(taps * depth) {}

  /// To the nearest level. The rows are `stride` apart.
  void round(const float* weights, int64_t stride, float inverse_scale) {
    constexpr float kRounder = 0x1.8p23f;
    for (int64_t tap = 0, index = 0; tap < taps_; ++tap) {
      for (int64_t k = 0; k < depth_; ++k, ++index) {
        exact_[index] = std::clamp(weights[tap * stride + k] * inverse_scale, -high_, high_);
        levels_[index] = exact_[index] + kRounder - kRounder;
      }
    }
  }

  /// Rounds a few near-ties the other way, until the errors cancel over each input channel's taps and over
  /// all. Neighbouring pixels are alike and most activations positive, so errors that share a sign add up in
  /// the result. No weight ends up a whole step off.
  void balance() {
    candidates_.clear();
    float total = 0;
    for (int64_t k = 0; k < depth_; ++k) {
      float sum = 0;
      for (int64_t tap = 0; tap < taps_; ++tap) sum += error(tap * depth_ + k);
      const float sign = std::copysign(1.0f, sum);
      while (sum * sign > 0.5f) {
        levels_[worst_tap(k, sign)] -= sign;
        sum -= sign;
      }
      candidates_.emplace_back(sum, k);
      total += sum;
    }
    // No sum is above a half, so at least twice as many as are turned have the total's sign.
    const float sign = std::copysign(1.0f, total);
    const auto turned = candidates_.begin() + std::lround(total * sign);
    for (auto& [sum, k] : candidates_) sum *= sign;
    std::partial_sort(candidates_.begin(), turned, candidates_.end(), std::greater());
    std::for_each(candidates_.begin(), turned,
                  [&](const auto& candidate) { levels_[worst_tap(candidate.second, sign)] -= sign; });
  }

  template <class T>
  void write(T* integers, int64_t stride) const {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      for (int64_t k = 0; k < depth_; ++k)
        integers[tap * stride + k] = static_cast<T>(levels_[tap * depth_ + k]);
    }
  }

  /// Sums of squares, with a step as the unit.
  double signal() const { return std::transform_reduce(exact_.begin(), exact_.end(), exact_.begin(), 0.0f); }
  double noise() const {
    return std::transform_reduce(exact_.begin(), exact_.end(), levels_.begin(), 0.0f, std::plus(),
                                 [](float exact, float level) { return (level - exact) * (level - exact); });
  }

 private:
  float error(int64_t index) const { return levels_[index] - exact_[index]; }

  int64_t worst_tap(int64_t k, float sign) const {
    int64_t worst = k;
    for (int64_t index = k + depth_; index < taps_ * depth_; index += depth_)
      worst = error(index) * sign > error(worst) * sign ? index : worst;
    return worst;
  }

  int64_t taps_;
  int64_t depth_;
  float high_;
  std::vector<float> exact_;
  std::vector<float> levels_;
  std::vector<std::pair<float, int64_t>> candidates_;
};

/// A layer's weights in the order of `by_output`, and a scale for each block of each channel.
class Weights {
 public:
  Weights(Value ordered, const WeightEncoding& encoding)
      : bytes_(evaluate(ordered)),
        all_(elements_of<float>(bytes_)),
        encoding_(encoding),
        depth_(ordered.size(-1).constant()),
        rows_(std::ssize(all_) / depth_),
        channels(encoding.per_channel ? ordered.size(0).constant() : 1),
        block_size(encoding.block_size > 0 && depth_ % encoding.block_size == 0 ? encoding.block_size
                                                                                : depth_),
        blocks(depth_ / block_size),
        scales(channels * blocks, encoding.least_scale) {}

  bool are_finite() const {
    return std::ranges::all_of(all_, [](float weight) { return std::abs(weight) < 0x1p126f; });
  }

  void choose_scales() {
    for (int64_t first = 0; first < std::ssize(all_); first += block_size) {
      float& scale = scales_of(first / depth_ / (rows_ / channels))[first % depth_ / block_size];
      float largest = 0;
      float largest_pair = 0;
      for (const float weight : all_.subspan(first, block_size))
        largest = std::max(largest, std::abs(weight));
      if (encoding_.pair_limit > 0) {
        for (int64_t i = first; i + 1 < first + block_size; i += 2)
          largest_pair = std::max(largest_pair,
                                  std::abs(all_[i] + all_[i + 1]) / static_cast<float>(encoding_.pair_limit));
      }
      scale = std::max({scale, largest / static_cast<float>(encoding_.levels.high), largest_pair});
    }
  }

  void round_scales() {
    if (encoding_.scale_steps <= 0 || blocks <= 1) return;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const auto steps = static_cast<float>(encoding_.scale_steps);
      const float unit = std::ranges::max(scales_of(channel)) / steps;
      for (float& scale : scales_of(channel)) scale = std::min(std::ceil(scale / unit), steps) * unit;
    }
  }

  template <class T>
  Value round(const Shape& shape) {
    List<T> integers(all_.size());
    const int64_t taps = rows_ / shape[0].constant();
    Rounder rounder(taps, block_size, static_cast<float>(encoding_.levels.high));
    for (int64_t row = 0; row < rows_; row += taps) {
      for (int64_t block = 0; block < blocks; ++block) {
        const float scale = scales_of(row / taps)[block];
        const int64_t first = row * depth_ + block * block_size;
        rounder.round(&all_[first], depth_, 1 / scale);
        if (encoding_.is_balanced) rounder.balance();
        rounder.write(&integers[first], depth_);
        signal += rounder.signal() * scale * scale;
        noise += rounder.noise() * scale * scale;
      }
    }
    return constant(std::move(integers), encoding_.levels.dtype, shape);
  }

  /// For a matrix with a scale for each channel. Where pairs are limited, so are octets, which the feedback
  /// makes up for.
  Value round(const Shape& shape, const ErrorFeedback& feedback) {
    const bool in_safe_octets = encoding_.pair_limit > 0;
    for (int64_t first = 0; in_safe_octets && first < std::ssize(all_); first += steps::kOctet) {
      float& scale = scales[first / depth_];
      scale = std::max(scale, steps::largest_sum_in_octet<float>(&all_[first]) / steps::kSafePairSum);
    }
    List<int8_t> integers = round_with_feedback(all_, scales, feedback, in_safe_octets);
    for (size_t i = 0; i < all_.size(); ++i) {
      const double error = static_cast<float>(integers.data()[i]) * scales.data()[i / depth_] - all_[i];
      signal += static_cast<double>(all_[i]) * all_[i];
      noise += error * error;
    }
    return constant(std::move(integers), DType::kInt8, shape);
  }

  std::span<float> scales_of(int64_t channel) {
    return std::span(scales).subspan(channel % channels * blocks, blocks);
  }

 private:
  Bytes bytes_;
  std::span<const float> all_;
  WeightEncoding encoding_;
  int64_t depth_;
  int64_t rows_;

 public:
  int64_t channels;
  int64_t block_size;
  int64_t blocks;
  List<float> scales;
  double signal = 0;
  double noise = 0;
};

/// Where a channel's weights are too small beside its bias, this raises their scale until the bias fits.
Value quantize_bias(std::span<const float> bias, float input_scale, Weights& weights) {
  for (int64_t channel = 0; channel < std::ssize(bias); ++channel) {
    float& largest = *std::ranges::max_element(weights.scales_of(channel));
    largest = std::max(largest, std::abs(bias[channel]) / kMostBiasSteps / input_scale);
  }
  List<int32_t> integers;
  List<float> scales;
  for (int64_t channel = 0; channel < std::ssize(bias); ++channel) {
    scales.push_back(input_scale * std::ranges::max(weights.scales_of(channel)));
    integers.push_back(static_cast<int32_t>(std::nearbyint(bias[channel] * (1 / scales.back()))));
  }
  const Shape shape{bias.size()};
  const Value scale = weights.channels == 1 ? Value(scales[0]) : constant(scales, DType::kFloat32, shape);
  return dequantize(constant(std::move(integers), DType::kInt32, shape), scale, 0,
                    {DType::kInt32, -INT32_MAX, INT32_MAX});
}

}  // namespace

QuantizedLayer quantize_weights(Node& layer, int64_t call, const Format& format,
                                std::optional<float> input_scale, const ErrorFeedback* feedback) {
  Value& weight = layer.inputs[layer.is(kGather) ? int{steps::Gather::kX} : int{Layer::kWeight}];
  const Ints order = by_output(layer);
  const Value ordered = permute(weight, order);
  WeightEncoding encoding = format.weights;
  if (layer.is(kConvTranspose) || (encoding.scale_steps > 0 && product(weight.shape().from(2)) != 1))
    encoding.block_size = 0;
  Weights weights(ordered, encoding);
  const Value bias = layer.optional(Layer::kBias);
  const Bytes bias_bytes = input_scale && bias && bias.node().is_static ? evaluate(bias) : Bytes();
  const std::span<const float> biases = elements_of<float>(bias_bytes);
  if (!weights.are_finite() ||
      !std::ranges::all_of(biases, [](float number) { return std::abs(number) < 0x1p64f; }))
    fail(ErrorKind::kInput, "the weights of {} hold NaN or infinity; mend them, or leave it in float",
         place_of(*layer.origin));
  weights.choose_scales();
  weights.round_scales();
  if (!biases.empty()) layer.inputs[Layer::kBias] = quantize_bias(biases, *input_scale, weights);

  const Value integers = feedback != nullptr                   ? weights.round(ordered.shape(), *feedback)
                         : size_of(encoding.levels.dtype) == 1 ? weights.round<int8_t>(ordered.shape())
                                                               : weights.round<int16_t>(ordered.shape());
  const Shape counts = Shape(order.size(), 1).with(0, weights.channels).with(-1, weights.blocks);
  const Value scale = weights.scales.size() == 1
                          ? Value(weights.scales[0])
                          : permute(constant(weights.scales, DType::kFloat32, counts), inverse(order));
  weight = dequantize(permute(integers, inverse(order)), scale, 0, encoding.levels);
  // There are no blocks where the input channels do not divide into those that were asked for.
  const std::string blocks =
      weights.block_size == encoding.block_size ? fmt::format(" in blocks of {}", weights.block_size) : "";
  return {call, std::string(format.name) + blocks,
          weights.noise > 0 ? weights.signal / weights.noise : HUGE_VAL};
}

}  // namespace rushlight::compiler
