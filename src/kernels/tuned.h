#pragma once

// The inner loops that are built once per instruction set. Tiling and threading stay outside, in code that is
// built once. This header holds only plain data: an inline function here could be compiled with AVX-512 and
// then be kept by the linker for every caller.

#include <cstddef>
#include <cstdint>

#include "kernels/blocks.h"

namespace rushlight::kernels {

/// Contiguous operands of an elementwise function. `out` may be one of the inputs.
struct RowArguments {
  const void* a;
  const void* b;
  void* out;
  int64_t count;
  double alpha;
  double beta;
  /// Only tuned functions take several rows. Strides count elements.
  int64_t rows = 1;
  int64_t a_stride = 0;
  int64_t b_stride = 0;
  int64_t out_stride = 0;
};

/// Returns false on an integer division by zero.
using RowFunction = bool (*)(const RowArguments&);

struct NamedRowFunction {
  const char* name;
  RowFunction function;
};

/// The limits of the step `elementwise_run`.
inline constexpr int kMostFusedStages = 8;
inline constexpr int kMostFusedInputs = 3;

/// Weights are stored in panels of this many output channels, [depth][kPanel]. That is one cache line, and a
/// whole number of vectors on every CPU, so one file runs in place on all of them.
inline constexpr int64_t kPanel = 16;
inline constexpr int64_t kHalfPanel = 32;  ///< The same for weights in float16.
inline constexpr int kTileRows = 6;
inline constexpr int kMostTileVectors = 4;

/// out = clamp(rows x weights + bias + addend), for up to `kTileRows` rows.
struct GemmTile {
  /// For each tap, a pointer for each row. The pointers of a convolution's taps spare it a copy of its input.
  const void* const* rows;
  int64_t taps;
  int64_t tap_stride;  ///< Between the pointers of two taps.
  int64_t offset;      ///< Added to each pointer.
  int64_t depth;       ///< Floats read through each pointer.
  const void* weights;
  int64_t panel_stride;
  const void* prefetch;   ///< Weights that a later tile needs.
  int64_t prefetch_step;  ///< In bytes, for each float of a row.
  const float* bias;      ///< May be null.
  const float* addend;    ///< May be null, or `out`.
  int64_t addend_stride;
  float* out;
  int64_t out_stride;
  int64_t columns;
  float low;
  float high;
};

/// Integer weights are stored as [depth / kQuad][kPanel][kQuad], which dot-product instructions read.
inline constexpr int64_t kQuad = 4;
inline constexpr int kIntegerTileRows = 4;
/// If no two neighbours in a quad add up to more than this, the sum of their products by bytes fits in 16
/// bits.
inline constexpr int64_t kSafePairSum = 128;

/// out = clamp(scale * sum + bias + addend_scale * addend), with a scale and a bias for each column.
struct Epilogue {
  const float* scale;
  const float* bias;   ///< May be null.
  const void* addend;  ///< Of the type of `out`. May be null, or `out`.
  int64_t addend_stride;
  float addend_scale;
  void* out;
  int64_t out_stride;
  bool rounds_to_bytes;  ///< If not, `out` is float32.
  float low;
  float high;
};

/// Rows of bytes less their zero point, times up to one tile's columns of signed bytes.
struct IntegerBlock {
  /// As in `GemmTile`. Each pointer is read for a whole number of quads.
  const void* const* rows;
  int64_t row_count;
  int64_t taps;
  int64_t tap_stride;
  int64_t offset;
  int64_t quads;
  const int8_t* weights;
  int64_t weights_tap_stride;
  int64_t panel_stride;
  const int8_t* prefetch;      ///< As many weights again, which the next block needs.
  const int32_t* column_sums;  ///< Of the weights, for whole panels.
  int8_t* rearranged;  ///< Room for one panel, with each tap padded to 16 bytes, if it `rearranges_weights`.
  int64_t columns;
  uint32_t zero_point;
  /// Either all null, or for each row its own zero point, a term for its sums and a factor for its scales.
  const uint32_t* row_zero_points;
  const uint32_t* row_terms;
  const float* row_scales;
  Epilogue epilogue;
};

/// One output row of a sliding window over channels-last data, with each channel on its own.
struct WindowRow {
  /// The input rows under the window, leaving out those in the padding. They hold float32 or bytes.
  const void* const* rows;
  /// For each of those rows, its weights as [size][channels]. They are float32 or signed bytes.
  const void* const* weights;
  int64_t weight_stride;  ///< Between taps.
  int64_t row_count;
  int64_t in_width;
  int64_t in_stride;  ///< Elements between pixels.
  int64_t size;
  int64_t stride;
  int64_t dilation;
  int64_t padding;
  int64_t channels;
  int64_t out_width;
  int32_t zero_point;  ///< Of bytes.
  /// For float32 rows it has no scale and no addend.
  Epilogue epilogue;
};

/// A byte stands for (byte - zero_point) * scale.
struct ByteRow {
  const uint8_t* bytes;
  float scale;
  int32_t zero_point;
};

/// A number becomes clamp(round(number) + zero_point, low, high).
struct ByteResults {
  uint8_t* bytes;
  int32_t zero_point;
  int32_t low;
  int32_t high;
};

using ByteFunction = void (*)(const ByteRow& a, const ByteRow& b, const ByteResults& out, int64_t count);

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

/// One block of attention's scores, which become exp(score - top) in place. Each row's top and sum run on
/// from the blocks before, and `shrinks` gets the factor by which what came of those must be multiplied.
struct ScoreBlock {
  float* scores;
  int64_t stride;
  int64_t rows;
  int64_t count;
  float* tops;
  float* sums;
  float* shrinks;
};

/// out = rows x cached, for up to `kTileRows` rows and whole panels of columns.
struct CacheProduct {
  const float* rows;
  int64_t row_stride;
  int64_t depth;
  const void* cached;
  int64_t depth_stride;
  int64_t panel_stride;
  int64_t columns;
  float* out;
  int64_t out_stride;
};

/// A cache of bytes holds whole numbers plus this.
inline constexpr int32_t kCacheZeroPoint = 128;

/// Winograd's method makes a square tile of a 3 x 3 convolution from a square of products.
inline constexpr int kWinogradTile = 4;
inline constexpr int kWinogradPoints = 6;
/// Transformed inputs are words of 32 bits, each a float or two integers. They lie as [chunk][row of points]
/// [group][point][tile][word]. Products lie as one chunk of them does, with columns in place of words.
inline constexpr int64_t kWinogradGroup = 4;
inline constexpr int64_t kWinogradChunk = 32;

/// One tile's.
struct WinogradInputs {
  const void* const* pixels;
  int64_t channels;
  int32_t zero_point;
  uint32_t* out;
  int64_t groups;
};

/// Transforms one chunk of the weights of one block of columns, and multiplies all groups by it.
struct WinogradProducts {
  const std::byte* weights;
  const std::byte* upcoming;  ///< The weights of the next call.
  int64_t tap_bytes;
  int64_t panel_bytes;
  int64_t words;
  const uint32_t* inputs;
  int64_t groups;
  uint32_t* transformed;  ///< Room for the weights of one row of points.
  uint32_t* products;
  bool adds;
};

/// The first `height` x `width` pixels of one tile, for one block of columns.
struct WinogradResults {
  const uint32_t* products;
  int64_t groups;
  int64_t first_pixel;
  int64_t height;
  int64_t width;
  int64_t image_width;
  int64_t first_column;
  int64_t columns;
  /// Integer products are exact over only so many chunks, so their sums are carried on from part to part.
  uint32_t* carried;
  bool is_first_part;
  bool is_last_part;
};

struct WinogradKernels {
  int64_t columns;
  /// Whether the weights for a lone group are transformed in registers.
  bool holds_lone_row;
  /// Four more pixels follow the tile's, one in each window. Returns whether they rule an outlier out.
  bool (*inputs)(const WinogradInputs&);
  void (*products)(const WinogradProducts&);
  void (*results)(const WinogradResults&, const Epilogue&);
};

/// Turns the start of one row of three planes into pixels, and returns how many it made.
using Interleave = int64_t (*)(const void* planes, int64_t plane_stride, void* pixels, int64_t count);

struct Tuned {
  int lanes;
  int tile_vectors;
  /// By rows - 1 and vectors - 1.
  void (*gemm[kTileRows][kMostTileVectors])(const GemmTile&);
  /// By rows - 1, for one panel of float16. Null without arithmetic in that type.
  void (*half_gemm[kTileRows])(const GemmTile&);
  void (*depthwise)(const WindowRow&);
  void (*max_pool)(const WindowRow&);
  void (*sum_pool)(const WindowRow&);
  void (*normalize)(const NormRow&);
  /// The largest element that is not NaN, or minus infinity.
  float (*largest)(const float* x, int64_t count);
  /// out = exp(x - shift). Returns the sum of `out`.
  float (*exp_and_sum)(const float* x, float shift, float* out, int64_t count);
  void (*weigh_scores)(const ScoreBlock&);
  /// For a cache of float32, float16 or bytes, and by rows - 1.
  void (*cache_product[3][kTileRows])(const CacheProduct&);
  void (*to_float16)(const float* x, uint16_t* out, int64_t count);
  /// Turns each element of the first half, together with its partner in the second.
  void (*rotate)(const float* x, const float* cosines, const float* sines, float* out, int64_t half);
  void (*sum_rows)(const float* x, int64_t rows, int64_t stride, float* out, int64_t count);
  void (*scale)(const float* x, float factor, float* out, int64_t count);
  Interleave interleave;
  WinogradKernels winograd;
  /// The float32 elementwise functions.
  const NamedRowFunction* row_functions;
  int row_function_count;

  int safe_pair_sum;  ///< At least `kSafePairSum`.
  bool rearranges_weights;
  /// By whether the weights keep to `safe_pair_sum`, and by vectors - 1.
  void (*integer_gemm[2][kMostTileVectors])(const IntegerBlock&);
  WinogradKernels byte_winograd;  ///< Null where it gains nothing.
  Interleave byte_interleave;     ///< Each pixel gets a fourth byte of zero.
  void (*byte_depthwise)(const WindowRow&);
  void (*byte_max_pool)(const WindowRow&);
  void (*byte_sum_pool)(const WindowRow&);  ///< Gives float32.
  void (*quantize)(const float* x, float factor, const ByteResults& out, int64_t count);
  void (*dequantize)(const ByteRow& x, float* out, int64_t count);
  /// Widens `least` and `greatest` to hold the row. A NaN wins.
  void (*find_range)(const float* x, int64_t count, float& least, float& greatest);
  ByteFunction add_bytes;
  ByteFunction multiply_bytes;
  void (*look_up)(const uint8_t* x, const uint8_t* table, uint8_t* out, int64_t count);
  BlockKernels blocks;
};

/// The build that every CPU runs, and the only one on a microcontroller.
extern const Tuned kTuned_portable;

}  // namespace rushlight::kernels
