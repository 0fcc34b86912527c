#pragma once

// One scale serves a tensor badly if a few channels are far wider than the rest, as in transformers and in
// depthwise networks. So the narrow channels get a gain, and the weights that read them are divided by it.
// This is SmoothQuant, and where the gain goes into the layer before, cross-layer equalization.

#include "compiler/quantize/calls.h"
#include "compiler/quantize/statistics.h"
#include "compiler/quantize/trial.h"

namespace rushlight::compiler {

/// With fewer bits the weights could not take their share, and with more the activations need no help.
inline bool suits_gains(const Format& format) {
  return format.activations.bits() == 8 && format.weights.bits() == 8 && format.weights.per_channel &&
         !format.has_block_kernels && format.activations.observer == ObserverKind::kMinMax;
}

/// The axis of `x` that a layer sums over, if the node is one whose weights can take the gains of `x`.
std::optional<int64_t> equalized_axis(const ir::Node& node, ir::Value x);

/// Adds a tap from `kByChannel` on for each tensor that such layers read. It has the least of each channel,
/// the greatest, the largest weight that shares a scale with other channels', and the sum of its weights'
/// squares. Last is how many numbers a channel has.
void add_channel_taps(ir::Graph& graph, const Calls& calls, Taps& taps);

/// Watches such a tap.
class ChannelObserver {
 public:
  void observe(std::span<const float> tap, int64_t sample);
  /// Gives the tensor's entry gains, if they lower the error of its layers by that factor. None is under 1,
  /// and they leave its range as it is, but for a short negative side.
  void choose_gains(Statistics::Entry& entry, double least_benefit) const;

 private:
  struct Plan {
    List<float> gains;
    float least = 0;  ///< Of the range that they need.
    double noise = 0;
  };

  Plan plan_for(Range whole) const;
  /// The power that rounding adds to the layers' results, for a range of one.
  double noise_with(const List<float>& gains) const;

  std::array<List<Range>, 2> halves_;  ///< Of the even samples, and of the odd ones.
  List<float> weights_;
  List<float> powers_;
  double numbers_ = 0;
};

/// `x` times the gains. Where `x` is the clamped result of a layer, they go in before the clamp, and then the
/// result is only right once it is quantized to the range of `x`.
ir::Value with_gains(ir::Value x, int64_t axis, const List<float>& gains, bool is_quantized_here);

/// Whether the gains would fold into the layer that makes `x`.
bool takes_gains(ir::Value x, int64_t axis);

/// The weights of a layer whose input has these gains.
ir::Value weights_for_gains(const ir::Node& layer, const List<float>& gains);

}  // namespace rushlight::compiler
