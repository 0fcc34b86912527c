#pragma once

// The inner loops that are built once per instruction set. Tiling and threading stay outside, in code that is
// built once. This header holds only plain data: an inline function here could be compiled with AVX-512 and
// then be kept by the linker for every caller.

#include <cstddef>
#include <cstdint>

namespace rushlight::kernels {

/// Contiguous operands of an elementwise function. `out` may be one of the inputs.
struct RowArguments {
  const void* a;
  const void* b;
  void* out;
  int64_t count;
  double alpha;
  double beta;
};

/// Returns false on an integer division by zero.
using RowFunction = bool (*)(const RowArguments&);

struct NamedRowFunction {
  const char* kind;
  RowFunction function;
};

/// Weights are stored in panels of this many output channels, [depth][kPanel]. That is one cache line, and a
/// whole number of vectors on every CPU, so one file runs in place on all of them.
inline constexpr int64_t kPanel = 16;
inline constexpr int kTileRows = 6;
inline constexpr int kMostTileVectors = 4;

/// out = clamp(rows x weights + bias + addend), for up to `kTileRows` rows.
struct GemmTile {
  /// For each tap, a pointer for each row. The pointers of a convolution's taps spare it a copy of its input.
  const float* const* rows;
  int64_t taps;
  int64_t tap_stride;  ///< Between the pointers of two taps.
  int64_t offset;      ///< Added to each pointer.
  int64_t depth;       ///< Floats read through each pointer.
  const float* weights;
  int64_t panel_stride;
  const float* prefetch;  ///< A panel that a later tile needs.
  const float* bias;      ///< May be null.
  const float* addend;    ///< May be null, or `out`.
  int64_t addend_stride;
  float* out;
  int64_t out_stride;
  int64_t columns;
  float low;
  float high;
};

/// One output row of a sliding window over channels-last data, with each channel on its own.
struct WindowRow {
  /// The input rows under the window, leaving out those in the padding.
  const float* const* rows;
  /// For each of those rows, its weights as [size][channels].
  const float* const* weights;
  int64_t row_count;
  int64_t in_width;
  int64_t in_stride;  ///< Floats between pixels.
  int64_t size;
  int64_t stride;
  int64_t dilation;
  int64_t padding;
  int64_t channels;
  const float* bias;  ///< May be null.
  float* out;
  int64_t out_width;
  int64_t out_stride;
  float low;
  float high;
};

/// out = (x - mean) / sqrt(variance + epsilon) * weight + bias, over one contiguous row.
struct NormRow {
  const float* x;
  const float* weight;  ///< May be null.
  const float* bias;    ///< May be null.
  float* out;
  int64_t count;
  float epsilon;
  bool centered;  ///< If not, the mean is taken as zero.
};

struct Tuned {
  int lanes;
  int tile_vectors;
  /// By rows - 1 and vectors - 1.
  void (*gemm[kTileRows][kMostTileVectors])(const GemmTile&);
  void (*depthwise)(const WindowRow&);
  void (*max_pool)(const WindowRow&);
  void (*sum_pool)(const WindowRow&);
  void (*normalize)(const NormRow&);
  /// The largest element that is not NaN, or minus infinity.
  float (*largest)(const float* x, int64_t count);
  /// out = exp(x - shift). Returns the sum of `out`.
  float (*exp_and_sum)(const float* x, float shift, float* out, int64_t count);
  void (*scale)(const float* x, float factor, float* out, int64_t count);
  /// The float32 elementwise functions, ended by a null kind.
  const NamedRowFunction* row_functions;
};

}  // namespace rushlight::kernels
