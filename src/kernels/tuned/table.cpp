// Built once per instruction set, with that set's flags. The table is the only symbol that it exports.

#include "kernels/tuned/block_tile.h"
#include "kernels/tuned/byte_rows.h"
#include "kernels/tuned/cache_tile.h"
#include "kernels/tuned/colours.h"
#include "kernels/tuned/depthwise.h"
#include "kernels/tuned/gemm_tile.h"
#include "kernels/tuned/integer_tile.h"
#include "kernels/tuned/row_statistics.h"
#include "kernels/tuned/rows.h"
#include "kernels/tuned/winograd_tile.h"
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#include "kernels/tuned/half_tile.h"
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
#include "kernels/tuned/matrix_tile.h"
#endif

namespace rushlight::kernels {
namespace {

constexpr auto kLinkedRowFunctions = selected_from<kRowFunctions>();

constexpr void list_floats(Tuned& tuned) {
  constexpr bool kConvolves = is_selected("conv") || is_selected("expanded_conv");
  constexpr bool kAttends = is_selected("attention") || is_selected("cached_attention");
  tuned.row_functions = kLinkedRowFunctions.data();
  tuned.row_function_count = kLinkedRowFunctions.size();
  if (kConvolves || is_selected("matmul") || is_selected("attention")) list_gemm_tiles(tuned);
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
  list_half_tiles(tuned);
#endif
  if (kConvolves) {
    tuned.depthwise = depthwise<FloatPixels>;
    tuned.interleave = interleave_floats;
    if (!kIsSmallBuild) tuned.winograd = winograd_kernels<FloatPoints>();
  }
  if (is_selected("pool")) {
    tuned.max_pool = max_pool;
    tuned.sum_pool = sum_pool<FloatPixels>;
  }
  if (kConvolves || kAttends || is_selected("norm") || is_selected("softmax") || is_selected("reduce")) {
    tuned.largest = largest;
    tuned.exp_and_sum = exp_and_sum;
    tuned.sum_rows = sum_rows;
    tuned.scale = scale;
  }
  if (is_selected("norm")) tuned.normalize = normalize;
  if (kAttends) tuned.weigh_scores = weigh_scores;
  if (is_selected("cached_attention"))
    list_cache_products(tuned, std::make_integer_sequence<int, kTileRows>());
  if (is_selected("cache_write")) tuned.to_float16 = to_float16;
  if (is_selected("rotary")) tuned.rotate = rotate;
}

constexpr void list_integers(Tuned& tuned) {
  // Inputs that are shifted to be signed are at most 128 in magnitude.
  tuned.safe_pair_sum = kInputShift == 0 ? kSafePairSum : 2 * kSafePairSum - 1;
  if (is_selected("integer_conv") || is_selected("integer_matmul")) list_integer_tiles(tuned);
#ifdef __ARM_FEATURE_MATMUL_INT8
  tuned.rearranges_weights = true;
  for (auto& tiles : tuned.integer_gemm) tiles[kPanelVectors - 1] = integer_matrices;
#endif
  if (is_selected("integer_conv")) {
    tuned.byte_depthwise = depthwise<BytePixels>;
    if (!kIsSmallBuild) tuned.byte_interleave = interleave_bytes;
    // Against a dot product of bytes it would save only half, and spend that on its transforms. NEON lacks
    // the product of pairs that it needs.
    if constexpr (kHasByteInstructions && !kQuadsAreExact && kMultiplier == Multiplier::kBroadcast)
      tuned.byte_winograd = winograd_kernels<IntegerPoints>();
  }
  if (is_selected("integer_pool") && is_selected("max")) tuned.byte_max_pool = byte_max_pool;
  if (is_selected("integer_pool") && is_selected("mean")) tuned.byte_sum_pool = sum_pool<BytePixels>;
  if (is_selected("quantize") || is_selected("integer_pool") || is_selected("cache_write"))
    tuned.quantize = quantize;
  if (is_selected("dequantize")) tuned.dequantize = dequantize;
  if (is_selected("choose_scale")) tuned.find_range = find_range;
  if (is_selected("integer_binary")) {
    tuned.add_bytes = add_bytes;
    tuned.multiply_bytes = multiply_bytes;
  }
  if (is_selected("look_up")) tuned.look_up = look_up;
  if (is_selected("block_matmul")) tuned.blocks = block_kernels();
}

}  // namespace

extern constexpr Tuned RUSHLIGHT_TUNED_TABLE = [] {
  Tuned tuned{.lanes = kLanes, .tile_vectors = kTileVectors};
  list_floats(tuned);
  list_integers(tuned);
  return tuned;
}();

}  // namespace rushlight::kernels
