// Built once per instruction set, with that set's flags. The table is the only symbol that it exports.

#include "kernels/microkernels/block_tile.h"
#include "kernels/microkernels/byte_rows.h"
#include "kernels/microkernels/cache_tile.h"
#include "kernels/microkernels/depthwise.h"
#include "kernels/microkernels/elementwise.h"
#include "kernels/microkernels/gemm_tile.h"
#include "kernels/microkernels/integer_tile.h"
#include "kernels/microkernels/interleave.h"
#include "kernels/microkernels/narrow_weights.h"
#include "kernels/microkernels/normalize.h"
#include "kernels/microkernels/planar_tile.h"
#include "kernels/microkernels/winograd_tile.h"
#include "steps/all.h"
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#include "kernels/microkernels/half_tile.h"
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
#include "kernels/microkernels/matrix_tile.h"
#endif
#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#define RL_HAS_BFLOAT16
#include "kernels/microkernels/pair_tile.h"
#endif
#ifdef RUSHLIGHT_LISTS_MATRIX_UNIT
#include "kernels/microkernels/outer_products.h"
#endif

namespace rushlight::kernels {
namespace {

using enum DType;

template <class Function, Function kFunction>
constexpr Function kStored = kFunction;

struct Rows {
  MicrokernelRow rows[128]{};
  size_t count = 0;

  template <auto kFunction, class F>
  constexpr void add(Operation<F> operation, ElementTypes types = {}, TileShape tile = {},
                     Packing packing = {}, uint8_t gain = 0) {
    rows[count++] = {operation.name,
                     types,
                     gain,
                     RUSHLIGHT_CPU_FEATURES,
                     tile,
                     packing,
                     static_cast<const void*>(&kStored<F*, kFunction>)};
  }

  /// Rows of the table that this one extends, which its own outrun.
  template <class... F>
  constexpr void withdraw(ElementTypes types, Operation<F>... operations) {
    ((rows[count++] = {operations.name, types, 0, RUSHLIGHT_CPU_FEATURES}), ...);
  }

  constexpr void withdraw_winograd(ElementTypes types) {
    withdraw(types, micro::kWinogradInputs, micro::kWinogradWeights, micro::kWinogradProducts,
             micro::kWinogradResults);
  }

  template <class F>
  constexpr void unary(std::string_view kind, F /*function*/) {
    if (is_selected(kind)) add<map_row<F>>(micro::elementwise(kind));
  }

  template <class F>
  constexpr void binary(std::string_view kind, F /*function*/) {
    if (is_selected(kind)) add<zip_row<F>>(micro::elementwise(kind));
  }
};

constexpr uint16_t kTileColumns = kTileVectors * kLanes;
constexpr bool kMultipliesFloats = is_selected<steps::Conv, steps::InvertedResidual, steps::Matmul,
                                               steps::ExpertMatmul, steps::Attention, steps::Recurrence>();
constexpr TileShape kFloatTile{kGemmRows, kTileColumns};
/// Twice the products for each instruction, less the rounding of the inputs.
[[maybe_unused]] constexpr uint8_t kHalfWidthGain = 7;

template <class Points>
constexpr void list_winograd(Rows& rows, ElementTypes types, uint8_t group) {
  rows.add<winograd_inputs<Points>>(micro::kWinogradInputs, types);
  rows.add<winograd_weights<Points>>(micro::kWinogradWeights, types);
  rows.add<winograd_products<Points>>(micro::kWinogradProducts, types, {2, kWinogradPanels * kPanel},
                                      {kPanel, group});
  rows.add<winograd_results<Points>>(micro::kWinogradResults, types);
}

[[maybe_unused]] constexpr void list_narrow_weights(Rows& rows) {
  using micro::floats_by;
  if (!kIsSmallBuild || is_selected<steps::Recurrence>()) {
    rows.add<widening_gemm<Float16Lines>>(micro::kGemm, floats_by(kFloat16), kFloatTile, {kHalfPanel, 1});
    rows.add<widening_gemm<Bfloat16Lines>>(micro::kGemm, floats_by(kBfloat16), kFloatTile, {kPanel, 2});
  }
  if (kIsSmallBuild) return;
  rows.add<widen<Float16Lines>>(micro::kWiden, floats_by(kFloat16));
  rows.add<widen<Bfloat16Lines>>(micro::kWiden, floats_by(kBfloat16));
  rows.add<widen<IntegerLines<8>>>(micro::kWiden, floats_by(kInt32, 8));
  rows.add<widen<IntegerLines<4>>>(micro::kWiden, floats_by(kInt32, 4));
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
  rows.add<half_gemm>(micro::kHalfGemm, floats_by(kFloat16), {kGemmRows, kHalfPanel, kHalfDepth},
                      {kHalfPanel, 1}, kHalfWidthGain);
#endif
}

[[maybe_unused]] constexpr void list_floats(Rows& rows) {
  constexpr bool kConvolves = is_selected<steps::Conv, steps::InvertedResidual>();
  constexpr bool kAttends = is_selected<steps::Attention, steps::CachedAttention>();
  if (kMultipliesFloats) rows.add<float_gemm<>>(micro::kGemm, {}, {kFloatRows, kTileColumns}, {kPanel, 1});
  if (kConvolves || is_selected<steps::Matmul, steps::ExpertMatmul, steps::Recurrence>())
    list_narrow_weights(rows);
  if (kConvolves) {
    rows.add<depthwise<FloatPixels>>(micro::kDepthwise);
    rows.add<interleave_floats>(micro::kInterleave);
    if (!kIsSmallBuild) {
      list_winograd<FloatPoints>(rows, {}, 1);
      rows.add<planar_product<FloatWords>>(micro::kPlanarProduct, {},
                                           {FloatWords::kRows, kPlanarVectors * kLanes});
    }
  }
  if (is_selected<steps::Pool>()) {
    rows.add<max_pool>(micro::kMaxPool);
    rows.add<sum_pool<FloatPixels>>(micro::kSumPool);
  }
  if (is_selected<steps::Norm>()) rows.add<normalize>(micro::kNormalize);
  if (is_selected<steps::Softmax>()) rows.add<softmax>(micro::kSoftmax);
  if (!kIsSmallBuild && is_selected<steps::FusedReduce>()) rows.add<find_largest>(micro::kFindLargest);
  if (is_selected<steps::GroupMoments>()) rows.add<column_moments>(micro::kColumnMoments);
  if (is_selected<steps::CachedAttention>()) rows.add<exp_and_sum>(micro::kExpAndSum);
  if (is_selected<steps::Reduce, steps::InvertedResidual>()) rows.add<sum_rows>(micro::kSumRows);
  if (kAttends || is_selected<steps::InvertedResidual>()) rows.add<scale>(micro::kScale);
  if (kAttends) rows.add<online_softmax>(micro::kOnlineSoftmax);
  if (is_selected<steps::CachedAttention>()) {
    constexpr TileShape kTile{kCacheRows, kTileColumns};
    rows.add<cache_gemm<float>>(micro::kCacheGemm, {kFloat32, kFloat32}, kTile, {kPanel, 1});
    rows.add<cache_gemm<uint16_t>>(micro::kCacheGemm, {kFloat32, kFloat16}, kTile, {kPanel, 1});
    rows.add<cache_gemm<uint8_t>>(micro::kCacheGemm, {kFloat32, kUint8}, kTile, {kPanel, 1});
  }
  if (is_selected<steps::CacheWrite>()) rows.add<to_float16>(micro::kToFloat16);
  if (is_selected<steps::Rope>()) rows.add<rope>(micro::kRope);
  list_elementwise(rows);
}

constexpr void list_integer_gemms(Rows& rows) {
  constexpr TileShape kTile{kIntegerRows, kTileColumns};
#ifdef __ARM_FEATURE_MATMUL_INT8
  rows.add<matrix_gemm>(micro::kIntegerGemm, micro::kBytes, kTile,
                        {.panel = kPanel, .group = kQuad, .repacked_depth = sizeof(Sums)});
#else
  constexpr bool kCanSaturate = !kQuadsAreExact && kMultiplier != Multiplier::kByColumn;
  using Quads = std::conditional_t<kCanSaturate, WideQuads, SafeQuads>;
  rows.add<integer_gemm_of_any_width<Quads>>(micro::kIntegerGemm, micro::kBytes, kTile, {kPanel, kQuad});
  if constexpr (kCanSaturate && kMultipliesWholeBytes) {
    // Inputs that are shifted to be signed are at most 128 in magnitude.
    constexpr uint8_t kPairSum = kInputShift == 0 ? kSafePairSum : 2 * kSafePairSum - 1;
    // Outside a template, Clang compiles even a discarded branch, and `SafeQuads` needs byte instructions.
    using Safe = std::conditional_t<kMultipliesWholeBytes, SafeQuads, Quads>;
    rows.add<integer_gemm_of_any_width<Safe>>(micro::kSafePairGemm, micro::kBytes, kTile,
                                              {kPanel, kQuad, kPairSum});
    // Few CPUs have AVX-512 without VNNI.
    if constexpr (kLanes == 8)
      rows.add<integer_gemm_of_any_width<std::conditional_t<kLanes == 8 && kCanSaturate, SafeOctets, Quads>>>(
          micro::kSafeOctetGemm, micro::kBytes, kTile, {kPanel, kQuad, kPairSum});
  }
#endif
}

template <uint8_t kBits>
constexpr void list_block_gemms(Rows& rows) {
  constexpr TileShape kTile{kBlockTileRows, kBlockTileVectors * kLanes};
  rows.add<block_gemv<kBits>>(micro::kBlockGemv, micro::blocks_of(kBits), {1, kBlockPanel},
                              {kBlockPanel, kQuad});
#ifdef __ARM_FEATURE_MATMUL_INT8
  rows.add<block_gemm<kBits, MatrixTiles>>(micro::kBlockGemm, micro::blocks_of(kBits), kTile,
                                           {kBlockPanel, kQuad});
#else
  rows.add<block_gemm<kBits>>(micro::kBlockGemm, micro::blocks_of(kBits), kTile, {kBlockPanel, kQuad});
#endif
}

[[maybe_unused]] constexpr void list_integer_products(Rows& rows) {
  if (is_selected<steps::IntegerConv, steps::IntegerMatmul>()) list_integer_gemms(rows);
  if (is_selected<steps::IntegerConv>()) {
    rows.add<depthwise<BytePixels>>(micro::kDepthwise, micro::kBytes);
    if constexpr (!kIsSmallBuild && kMultiplier != Multiplier::kByColumn)
      rows.add<planar_product<ByteWords>>(micro::kPlanarProduct, micro::kBytes,
                                          {ByteWords::kRows, kPlanarVectors * kLanes});
    // Against a dot product of bytes it would save only half, and spend that on its transforms. NEON lacks
    // the product of pairs that it needs.
    if constexpr (kHasByteInstructions && !kQuadsAreExact && kMultiplier == Multiplier::kBroadcast)
      list_winograd<IntegerPoints>(rows, micro::kBytes, kQuad);
  }
  if (is_selected<steps::BlockMatmul, steps::ExpertBlockMatmul>()) {
    rows.add<round_blocks>(micro::kRoundBlocks);
    list_block_gemms<4>(rows);
    list_block_gemms<6>(rows);
    list_block_gemms<8>(rows);
  }
}

[[maybe_unused]] constexpr void list_byte_rows(Rows& rows) {
  if (!kIsSmallBuild && is_selected<steps::IntegerConv>())
    rows.add<interleave_bytes>(micro::kInterleave, {kUint8});
  if (is_selected<steps::IntegerPool>()) {
    if (is_selected("max")) rows.add<byte_max_pool>(micro::kMaxPool, {kUint8});
    if (is_selected("mean")) rows.add<sum_pool<BytePixels>>(micro::kSumPool, {kUint8});
  }
  if (is_selected<steps::Quantize, steps::IntegerPool, steps::CacheWrite, steps::FusedElementwise>())
    rows.add<quantize>(micro::kQuantize);
  if (is_selected<steps::Dequantize>()) rows.add<dequantize>(micro::kDequantize, {kUint8});
  if (is_selected<steps::ChooseScale, steps::FusedElementwise>()) rows.add<find_range>(micro::kFindRange);
  if (is_selected<steps::IntegerBinary>()) {
    rows.add<add_bytes>(micro::kIntegerAdd, {kUint8});
    rows.add<multiply_bytes>(micro::kIntegerMul, {kUint8});
  }
  if (is_selected<steps::LookUp>()) rows.add<look_up<Bytes>>(micro::kLookUp, {kUint8});
}

[[maybe_unused]] constexpr void list_bfloat16([[maybe_unused]] Rows& rows) {
#ifdef RL_HAS_BFLOAT16
  if (!kMultipliesFloats) return;
  rows.add<pair_gemm>(micro::kGemm, micro::kPairs, kFloatTile, {kPanel, 2}, kHalfWidthGain);
  rows.add<pair_rows>(micro::kPairRows);
  rows.add<pair_lines>(micro::kPairLines);
#endif
}

#ifdef RUSHLIGHT_LISTS_MATRIX_UNIT
constexpr void list_matrix_unit(Rows& rows) {
  // An instruction does the work of 64 of NEON's, but the unit is shared between cores, and slow to start.
  constexpr uint8_t kGain = 30;
  constexpr TileShape kTile{kOuterRows, kOuterColumns};
  rows.withdraw(micro::floats_by(kFloat16), micro::kHalfGemm);
  rows.withdraw_winograd({});
  if (kMultipliesFloats) {
    rows.add<outer_gemm<OuterProduct::kFloats>>(micro::kGemm, {}, kTile, {kPanel, 1}, kGain);
    rows.add<outer_gemm<OuterProduct::kPairs>>(micro::kGemm, micro::kPairs, kTile, {kPanel, 2},
                                               kGain + kHalfWidthGain);
  }
  if (is_selected<steps::IntegerConv, steps::IntegerMatmul>())
    rows.add<outer_integer_gemm>(micro::kIntegerGemm, micro::kBytes, kTile, {kPanel, kQuad}, kGain);
}
#endif

constexpr Rows kAll = [] {
  Rows rows;
#if defined(RUSHLIGHT_LISTS_INTEGER_PRODUCTS)
  list_integer_products(rows);
  rows.withdraw(micro::kBytes, micro::kSafePairGemm, micro::kSafeOctetGemm);
  rows.withdraw_winograd(micro::kBytes);
#elif defined(RUSHLIGHT_LISTS_BFLOAT16)
  list_bfloat16(rows);
#elif defined(RUSHLIGHT_LISTS_MATRIX_UNIT)
  list_matrix_unit(rows);
#else
  list_integer_products(rows);
  list_floats(rows);
  list_bfloat16(rows);
  list_byte_rows(rows);
#endif
  return rows;
}();

/// Leaves out the room that is not used.
template <size_t... kIndex>
constexpr std::array<MicrokernelRow, kAll.count> used_rows(std::index_sequence<kIndex...> /*indices*/) {
  return {kAll.rows[kIndex]...};
}

constexpr auto kRows = used_rows(std::make_index_sequence<kAll.count>());

}  // namespace

extern constexpr MicrokernelTable RUSHLIGHT_MICROKERNEL_TABLE{kRows};

}  // namespace rushlight::kernels
