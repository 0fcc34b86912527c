#pragma once

// Steps that work along an axis: by position, by order or by combining.

#include "steps/definition.h"

namespace rushlight::steps {

/// Combines x along each axis where the output has size 1. The kinds are sum, mean, prod, max and min.
struct Reduce : WithKind {
  enum Input : uint8_t { kX };
  static constexpr Definition kStep{"reduce", {{"x"}}};
};

/// out[i] = kind(out[i - 1], x[i]) along each row, for a binary `kind`. Floats accumulate in float64.
struct Cumulate : WithKind {
  enum Input : uint8_t { kX };
  static constexpr Definition kStep{"cumulate", {{"x"}}};
};

/// Turns indices in [-size, size) into indices in [0, size). Any other fails the run.
struct WrapIndex {
  enum Input : uint8_t { kIndex };
  static constexpr Integer kSize{"size"};
  static constexpr Flag kOnlyCheck{"only_check"};  ///< A negative index fails too.
  static constexpr Definition kStep{
      .name = "wrap_index", .inputs = {{"index", Need::kAny, kInPlace}}, .is_elementwise = true};
};

/// out[..., i, ...] = x[..., index[..., i, ...], ...] along the axis.
struct Gather : AlongAxis {
  enum Input : uint8_t { kX, kIndex };
  static Cost cost(const Shapes& shapes) {
    return {.reads = {std::min(count(shapes.result) / std::max(count(shapes[kX]), 1.0), 1.0), 1}};
  }
  static constexpr Definition kStep{
      .name = "gather", .inputs = {{"x"}, {"index"}}, .slices = Slices::kAny, .cost = cost};
};

/// out = base, then out[..., index[..., i, ...], ...] = values[..., i, ...] along the axis, for each i in
/// order. With a `kind`, that binary function combines the old element with the value.
struct Scatter : AlongAxis, WithKind {
  enum Input : uint8_t { kBase, kIndex, kValues };
  static constexpr Definition kStep{"scatter", {{"base", Need::kAny, kUpdated}, {"index"}, {"values"}}};
};

/// out[..., i, ...] = the sum over t of weights[i, t] * x[..., index[i, t], ...] along the axis. Every kind
/// of smooth resizing is this, once for each axis.
struct Resample : AlongAxis {
  enum Input : uint8_t { kX, kIndex, kWeights };
  static constexpr Definition kStep{
      .name = "resample", .inputs = {{"x"}, {"index"}, {"weights"}}, .slices = Slices::kAny};
};

/// The positions that would sort each row, or as many of the first as the output has room for.
struct Sort {
  enum Input : uint8_t { kX };
  static constexpr Flag kDescending{"descending"};
  /// NaN leads in either direction. Without this it counts as the largest number.
  static constexpr Flag kNanFirst{"nan_first"};
  /// With "stable", equal elements keep their order. The others make ties fall as in PyTorch: "introsort" as
  /// in `sort`, "top" and "top_unordered" as in `topk`, and "quickselect", which puts only the last position
  /// in its place, as in `kthvalue`.
  static constexpr Text kMethod{"method"};
  static constexpr Definition kStep{"sort", {{"x"}}};
};

/// For each value, how many elements of the sorted row are less than it.
struct Search {
  enum Input : uint8_t { kSorted, kValues };
  static constexpr Flag kRight{"right"};  ///< Equal elements count too.
  static constexpr Definition kStep{"search", {{"sorted"}, {"values"}}};
};

/// The unscaled discrete Fourier transform of complex64 rows, or with `inverse` its conjugate.
struct Fft {
  enum Input : uint8_t { kX };
  static constexpr Flag kInverse{"inverse"};
  static constexpr Definition kStep{"fft", {{"x"}}};
};

#define RL_INDEXING_STEPS(X) \
  X(Reduce) X(Cumulate) X(WrapIndex) X(Gather) X(Scatter) X(Resample) X(Sort) X(Search) X(Fft)

}  // namespace rushlight::steps
