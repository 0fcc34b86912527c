#pragma once

// The operations of the microkernel table, and their arguments. No function here may be called by a
// microkernel at run time: it would be compiled with AVX-512, say, and the linker might keep that copy for
// all.

#include "kernels/microkernel_table.h"
#include "steps/packing.h"

namespace rushlight::kernels {

using steps::kBlockDepth, steps::kBlockPanel, steps::kBlockScaleBytes, steps::kPlaneBytes;
using steps::kCacheZeroPoint, steps::kLeastTableLevel, steps::kTableLevels;
using steps::kHalfPanel, steps::kLineBytes, steps::kNibbleOffset, steps::kPanel, steps::kQuad,
    steps::kSafePairSum;

/// Contiguous operands of an elementwise function. `out` may be one of the inputs.
struct RowArguments {
  const void* a;
  const void* b;
  void* out;
  int64_t count;
  double alpha;
  double beta;
  /// Only microkernels take several rows. Strides count elements.
  int64_t rows = 1;
  int64_t a_stride = 0;
  int64_t b_stride = 0;
  int64_t out_stride = 0;
};

/// Returns false on an integer division by zero.
using RowFunction = bool (*)(const RowArguments&);

/// out = clamp(rows x weights + bias + addend), for up to one tile of results. Offsets, depths and strides
/// count words, each a float or two numbers in bfloat16.
struct GemmTile {
  /// For each tap, a pointer for each row. The pointers of a convolution's taps spare it a copy of its input.
  const void* const* rows;
  int64_t taps;
  int64_t tap_stride;  ///< Between the pointers of two taps.
  int64_t offset;      ///< Added to each pointer.
  int64_t depth;       ///< Of what is read through each pointer.
  const void* weights;
  int64_t panel_stride;
  const void* prefetch;   ///< Weights that a later tile needs.
  int64_t prefetch_step;  ///< In bytes, for each word of a row.
  const void* zeros;      ///< If not null, a tap whose rows all point here may be skipped.
  const float* bias;      ///< May be null.
  const float* addend;    ///< May be null, or `out`.
  int64_t addend_stride;
  float* out;
  int64_t out_stride;
  int64_t row_count;
  int64_t columns;
  float low;
  float high;
};

/// Some narrow weights of one panel and one block, which become lines of float32.
struct NarrowLines {
  const std::byte* lines;  ///< The block's first.
  int64_t first;           ///< In depth, as is the next.
  int64_t count;
  const float* scales;       ///< Only for whole numbers.
  const float* zero_points;  ///< May be null.
  float* out;
};

/// Rows of floats, which become words of two numbers in bfloat16. An odd one ends in a zero.
struct PairedRows {
  const void* const* rows;
  int64_t row_count;
  int64_t offset;  ///< Added to each pointer.
  int64_t depth;
  uint32_t* out;  ///< A row may take its own place.
  int64_t out_stride;
};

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
  int8_t* repacked;            ///< Room for one panel, if the packing has a `repacked_depth`.
  int64_t columns;
  uint32_t zero_point;
  /// Either all null, or for each row its own zero point, a term for its sums and a factor for its scales.
  const uint32_t* row_zero_points;
  const uint32_t* row_terms;
  const float* row_scales;
  Epilogue epilogue;
  /// For a part of a long sum, where the sums so far are, and where they go in place of the epilogue. Either
  /// may be null. They lie as [row][a tile's columns].
  const uint32_t* sums_before;
  uint32_t* sums_after;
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

/// Rows that are each rescaled by their own statistics. `out` may be `x`.
struct RowBlock {
  const float* x;
  int64_t x_stride;
  float* out;
  int64_t out_stride;
  int64_t rows;
  int64_t length;
  /// If so, the rows lie side by side in the lanes, and the strides are between their elements.
  bool is_across;
};

/// out = (x - mean) / sqrt(variance + epsilon) * weight + bias
struct NormParameters {
  const float* weight;  ///< May be null.
  const float* bias;    ///< May be null.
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

/// out = rows x cached, for up to one tile's rows and whole panels of columns.
struct CacheProduct {
  const float* rows;
  int64_t row_count;
  int64_t row_stride;
  int64_t depth;
  const void* cached;
  int64_t depth_stride;
  int64_t panel_stride;
  int64_t columns;
  float* out;
  int64_t out_stride;
};

inline constexpr int kBlockQuads = kBlockDepth / kQuad;

/// One block of one row of the input, rounded.
struct InputBlock {
  int8_t levels[kBlockDepth];
  float scale;
  int32_t offset;  ///< Makes up for multiplying by weights that were made unsigned.
  /// The same in 16 bits, for the first and for the second pairs of the quads. It is odd if either are
  /// too large for sums in 16 bits.
  uint32_t pair_offsets;
};

/// One block of one panel, with a byte for each weight.
struct OpenBlock {
  float scales[kBlockPanel];
  uint8_t quads[kBlockQuads][kPlaneBytes];
  alignas(64) bool is_small;  ///< Whether its products with most inputs add up within 16 bits.
};

/// Some blocks of one panel, times some tiles of rows. The sums are [row][kBlockPanel].
struct BlockProduct {
  const uint8_t* weights;
  const int8_t* levels;
  int64_t blocks;
  const InputBlock* inputs;  ///< As [tile][block][row].
  float* sums;
  int64_t tiles;
  int64_t tile_stride;
  // These are not for a GEMV, whose tiles have one row.
  bool adds;
  OpenBlock* opened;  ///< Room for the weights.
};

/// Winograd's method makes a square tile of a 3 x 3 convolution from a square of products.
inline constexpr int kWinogradTile = 4;
inline constexpr int kWinogradPoints = 6;
/// Transformed inputs are words of 32 bits, each a float or two integers. They lie as
/// [point][line][tile][word].
inline constexpr int64_t kWinogradLine = 16;

/// The pixels of one tile, and where their transform goes.
struct WinogradInputs {
  const void* const* pixels;
  int64_t channels;
  int32_t zero_point;
  uint32_t* out;
  int64_t point_stride;
  int64_t line_stride;
};

/// Transforms some words of one panel of weights for one row of points, into [point][word][column].
struct WinogradWeights {
  const std::byte* weights;
  int64_t tap_bytes;
  int64_t words;
  int row;
  uint32_t* out;
  int64_t point_stride;
};

/// The products of one point, as [tile][column], for an even number of tiles and whole panels.
struct WinogradProducts {
  const uint32_t* inputs;
  int64_t line_stride;
  int64_t tiles;
  int64_t words;
  const uint32_t* weights;
  int64_t panel_stride;
  int64_t panels;
  uint32_t* products;
  bool adds;
  const std::byte* upcoming;  ///< Is fetched meanwhile.
  int64_t upcoming_bytes;
};

/// The first `height` x `width` pixels of one tile, for one block of columns.
struct WinogradResults {
  const uint32_t* products;
  int64_t point_stride;
  int64_t first_pixel;
  int64_t height;
  int64_t width;
  int64_t row_step;  ///< In pixels, as is the next.
  int64_t column_step;
  int64_t first_column;
  int64_t columns;
  /// Integer products are exact over only so many words, so their sums are carried on from part to part.
  uint32_t* carried;
  bool is_first_part;
  bool is_last_part;
};

/// A convolution with pixels across the lanes, for up to one tile's rows of output channels. Inputs and
/// weights are words, each a float or four bytes. It works on whole tiles of pixels.
struct PlanarProduct {
  const uint32_t* x;
  const int32_t* offsets;  ///< For each word of a filter, where its input starts.
  int64_t depth;
  const std::byte* weights;  ///< Those of the channels lie side by side.
  int64_t weight_bytes;      ///< Between the words of a filter.
  int64_t channels;
  int64_t pixels;
  const int32_t* weight_sums;  ///< Only for bytes, as is the next.
  uint32_t zero_point;
  /// Here its rows are the channels, each with its scale and bias. If it has an addend, `out` holds that.
  Epilogue epilogue;
};

inline constexpr uint16_t kHalfDepth = 128;

namespace micro {

/// Unsigned bytes by signed ones.
inline constexpr ElementTypes kBytes{DType::kUint8, DType::kInt8};
constexpr ElementTypes blocks_of(uint8_t bits) { return {DType::kInt8, DType::kUint8, bits}; }

inline constexpr ElementTypes kPairs{DType::kBfloat16};
constexpr ElementTypes floats_by(DType weights, uint8_t bits = 0) { return {DType::kFloat32, weights, bits}; }

/// Of floats by 16-bit weights, it widens those in registers, and needs an even depth for bfloat16.
inline constexpr Operation<void(const GemmTile&)> kGemm{"gemm"};
/// Rounds the floats of its rows to float16, and adds up to `kHalfDepth` products in that.
inline constexpr Operation<void(const GemmTile&)> kHalfGemm{"half_gemm"};
inline constexpr Operation<void(const NarrowLines&)> kWiden{"widen"};
inline constexpr Operation<void(const PairedRows&)> kPairRows{"pair_rows"};
/// Turns `count` lines of floats into half as many of bfloat16. `out` may be `lines`, or lie before it.
inline constexpr Operation<void(const float* lines, int64_t count, uint32_t* out)> kPairLines{"pair_lines"};
inline constexpr Operation<void(const IntegerBlock&)> kIntegerGemm{"integer_gemm"};
/// A faster form for weights that keep to its `pair_sum`, where the CPU has no exact dot product.
inline constexpr Operation<void(const IntegerBlock&)> kSafePairGemm{"safe_pair_gemm"};
/// Faster still, for weights in safe octets.
inline constexpr Operation<void(const IntegerBlock&)> kSafeOctetGemm{"safe_octet_gemm"};
inline constexpr Operation<void(const CacheProduct&)> kCacheGemm{"cache_gemm"};
inline constexpr Operation<void(const BlockProduct&)> kBlockGemv{"block_gemv"};
inline constexpr Operation<void(const BlockProduct&)> kBlockGemm{"block_gemm"};
inline constexpr Operation<void(const float* x, int64_t blocks, int bits, InputBlock* out, int64_t stride)>
    kRoundBlocks{"round_blocks"};

/// Four more pixels follow the tile's, one in each window. Returns whether they rule an outlier out.
inline constexpr Operation<bool(const WinogradInputs&)> kWinogradInputs{"winograd_inputs"};
inline constexpr Operation<void(const WinogradWeights&)> kWinogradWeights{"winograd_weights"};
inline constexpr Operation<void(const WinogradProducts&)> kWinogradProducts{"winograd_products"};
inline constexpr Operation<void(const WinogradResults&, const Epilogue&)> kWinogradResults{
    "winograd_results"};
inline constexpr Operation<void(const PlanarProduct&)> kPlanarProduct{"planar_product"};
inline constexpr Operation<void(const WindowRow&)> kDepthwise{"depthwise"};
inline constexpr Operation<void(const WindowRow&)> kMaxPool{"max_pool"};
inline constexpr Operation<void(const WindowRow&)> kSumPool{"sum_pool"};  ///< Gives float32.
/// Turns the start of one row of three planes into pixels, and returns how many it made. A pixel of bytes
/// gets a fourth byte of zero.
inline constexpr Operation<int64_t(const void* planes, int64_t plane_stride, void* pixels, int64_t count)>
    kInterleave{"interleave"};

/// A kind of the `unary` or the `binary` step.
constexpr Operation<bool(const RowArguments&)> elementwise(std::string_view kind) { return {kind}; }
inline constexpr Operation<void(const float* condition, const float* a, const float* b, float* out,
                                int64_t count)>
    kSelect{"select"};
/// For each row of at most 2^22 numbers, where its first NaN is, or else its first largest multiple of
/// `sign`.
inline constexpr Operation<void(const float* x, int64_t rows, int64_t length, float sign, int32_t* places)>
    kFindLargest{"find_largest"};
inline constexpr Operation<void(const RowBlock&, const NormParameters&)> kNormalize{"normalize"};
inline constexpr Operation<void(const RowBlock&, bool logarithm)> kSoftmax{"softmax"};
/// For each column, the sum of its differences from the first row, and of their squares.
inline constexpr Operation<void(const float* x, int64_t rows, int64_t stride, int64_t columns, float* sums,
                                float* squares)>
    kColumnMoments{"column_moments"};

/// out = exp(x - shift). Returns the sum of `out`.
inline constexpr Operation<float(const float* x, float shift, float* out, int64_t count)> kExpAndSum{
    "exp_and_sum"};
inline constexpr Operation<void(const ScoreBlock&)> kOnlineSoftmax{"online_softmax"};
inline constexpr Operation<void(const float* x, int64_t rows, int64_t stride, float* out, int64_t count)>
    kSumRows{"sum_rows"};
inline constexpr Operation<void(const float* x, float factor, float* out, int64_t count)> kScale{"scale"};
inline constexpr Operation<void(const float* x, uint16_t* out, int64_t count)> kToFloat16{"to_float16"};
/// Rotates each element of the first half together with its partner in the second.
inline constexpr Operation<void(const float* x, const float* cos, const float* sin, float* out, int64_t half)>
    kRope{"rope"};

inline constexpr Operation<void(const float* x, float factor, const ByteResults& out, int64_t count)>
    kQuantize{"quantize"};
inline constexpr Operation<void(const ByteRow& x, float* out, int64_t count)> kDequantize{"dequantize"};
/// Widens `least` and `greatest` to hold the row. A NaN wins.
inline constexpr Operation<void(const float* x, int64_t count, float& least, float& greatest)> kFindRange{
    "find_range"};
using IntegerBinary =
    Operation<void(const ByteRow& a, const ByteRow& b, const ByteResults& out, int64_t count)>;
inline constexpr IntegerBinary kIntegerAdd{"integer_add"};
inline constexpr IntegerBinary kIntegerMul{"integer_mul"};
inline constexpr Operation<void(const uint8_t* x, const uint8_t* table, uint8_t* out, int64_t count)> kLookUp{
    "look_up"};

}  // namespace micro
}  // namespace rushlight::kernels
