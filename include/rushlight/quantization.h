#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rushlight {

/// How a part of a model is quantized. What is not set is the model's, or else the target's default.
struct NumberFormat {
  /// "int8", "a16w8", "a16w16", "a16w4", "a8w4", "da8w8", "da8w8-b32", "da8w6", "da8w4" or "float".
  std::string format;
  /// How the range of an activation is chosen: "min_max", "histogram" or "moving_average".
  std::optional<std::string> observer;
  /// Whether each output channel's weights have their own scale.
  std::optional<bool> per_channel;
  /// How many input channels share a weight scale. 0 means all of them.
  std::optional<int64_t> block_size;
  /// Of activations.
  std::optional<bool> is_signed;
  /// Whether 8-bit weights are scaled so that x86's fastest instructions cannot overflow on them.
  std::optional<bool> limit_pairs;
  /// Of weights: "nearest", or "balanced" so that the errors of each output channel cancel.
  std::optional<std::string> rounding;
};

struct Quantization : NumberFormat {
  /// Each for a module path, an exported node, an ATen operator or a module type. A prefix of "module:",
  /// "node:", "op:" or "type:" says which, and else it is the first of those that the name matches.
  std::vector<std::pair<std::string, NumberFormat>> overrides;
  /// Of the keys and values that attention keeps between calls: "float32", "float16" or "int8".
  std::string cache = "float16";
  /// The accuracy guard keeps as few layers wider as it takes for each part of each output to have this
  /// cosine with the float model's. It is 0.995 by default, or 0.9995 for a 16-bit precision alone, and 0
  /// turns the guard off.
  std::optional<double> least_cosine;
};

}  // namespace rushlight
