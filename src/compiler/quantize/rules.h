#pragma once

// What a target wants of the quantizer.

#include <bit>

#include "ir/quantization.h"
#include "rushlight/quantization.h"

namespace rushlight::compiler {

enum class ObserverKind : uint8_t { kHistogram, kMinMax, kMovingAverage };

/// How an activation is stored, apart from its scale and zero point.
struct Encoding {
  ir::Levels levels;
  bool symmetric = false;
  float least_scale = 0;
  ObserverKind observer = ObserverKind::kMinMax;
  /// Whether the histogram observer may trim only a sliver off the extremes.
  bool keeps_peaks = false;

  int bits() const { return 8 * size_of(levels.dtype); }
  /// Whether the two can have one scale.
  bool agrees_with(const Encoding& other) const {
    return levels == other.levels && symmetric == other.symmetric;
  }
  Affine covering(float least, float greatest) const {
    return Affine::covering(least, greatest, levels.low, levels.high, symmetric, least_scale);
  }
};

/// Weights are always symmetric.
struct WeightEncoding {
  ir::Levels levels;
  float least_scale = 0;
  bool per_channel = true;
  int64_t block_size = 0;
  /// If not 0, no two neighbours along the input channels add up to more than this before rounding.
  int64_t pair_limit = 0;
  bool is_balanced = false;  ///< Whether rounding errors are made to cancel, or by GPTQ in blocks.
  /// If not 0, a block's scale is 1 to this many steps of its channel's, and filters with several taps have
  /// no blocks.
  int64_t scale_steps = 0;

  int bits() const { return static_cast<int>(std::bit_width(static_cast<uint64_t>(levels.high))) + 1; }
  bool operator==(const WeightEncoding&) const = default;
};

/// A `NumberFormat` with its defaults filled in.
struct Format {
  std::string_view name;
  bool is_dynamic = false;
  Encoding activations;
  WeightEncoding weights;
  /// Whether layers whose depth is whole blocks, and embeddings, take the format of `steps/packing.h`.
  bool has_block_kernels = false;

  bool has_4_bit_weights() const { return weights.bits() == 4; }
};

/// Which of a call's float tensors have one scale.
enum class Scales : uint8_t {
  kFloat,  ///< The call stays in float.
  kSeparate,
  kShared,
  kInherited,  ///< Shared, and in the encoding of the call before if that is quantized.
};

struct TargetRules {
  std::string name;
  std::array<Scales, ir::kSharingCount> scales{};
  ir::List<std::string_view> formats;
  /// Of 8-bit and 16-bit activations, and of weights.
  std::array<float, 3> least_scales{};
  bool has_unsigned = false;
  bool has_blocks = false;
  bool has_block_kernels = false;
  bool limits_pairs = false;
  std::string_view rounding = "nearest";
  /// Whether a layer fuses with a residual addition, and it or any arithmetic with any clamp. If not, a layer
  /// fuses only with a ReLU, and only where activations have a zero point.
  bool fuses_widely = false;
  /// Whether float costs little. Then layers may give float results, and other calls are quantized only where
  /// that spares a conversion.
  bool mixes_float = false;
  /// Of activations, unless the user says otherwise.
  bool is_signed = true;
  /// Of 8-bit activations, unless the user says otherwise.
  ObserverKind observer = ObserverKind::kMinMax;
  /// Whether the accuracy guard may leave a layer in float without being asked to.
  bool has_floats = true;
  int64_t scale_steps = 0;
  /// Whether an override chooses between "float", on the CPU, and "fp16", on the target.
  bool has_fp16 = false;
  /// Of the layers and embeddings that are in no format, unless an override says "float".
  ir::Precision precision = ir::Precision::kFloat32;
  /// Decomposes calls before calibration, where the target needs scales inside calls.
  void (*open)(ir::Graph& method) = nullptr;

  static TargetRules of_cpu();

  void set(Scales how, std::initializer_list<ir::Sharing> classes);
  Scales scales_of(ir::Sharing sharing) const { return scales[static_cast<int>(sharing)]; }
  /// Nothing for "float". `model` gives what `wanted` leaves out.
  std::optional<Format> resolve(const NumberFormat& wanted, const NumberFormat& model) const;
};

std::string_view name_of(ObserverKind kind);
std::string_view name_of(ir::Precision precision);

}  // namespace rushlight::compiler
