// Built once per instruction set, with that set's flags. The table is the only symbol that it exports.

#include "kernels/tuned/byte_rows.h"
#include "kernels/tuned/colours.h"
#include "kernels/tuned/depthwise.h"
#include "kernels/tuned/gemm_tile.h"
#include "kernels/tuned/integer_tile.h"
#include "kernels/tuned/row_statistics.h"
#include "kernels/tuned/rows.h"
#include "kernels/tuned/winograd_tile.h"

namespace rushlight::kernels {

extern constinit const Tuned RUSHLIGHT_TUNED_TABLE = [] {
  Tuned tuned{.lanes = kLanes,
              .tile_vectors = kTileVectors,
              .depthwise = depthwise<FloatPixels>,
              .max_pool = max_pool,
              .sum_pool = sum_pool<FloatPixels>,
              .normalize = normalize,
              .largest = largest,
              .exp_and_sum = exp_and_sum,
              .weigh_scores = weigh_scores,
              .sum_rows = sum_rows,
              .scale = scale,
              .winograd = winograd_kernels<FloatPoints>(),
              .row_functions = kRowFunctions,
              .byte_depthwise = depthwise<BytePixels>,
              .byte_max_pool = byte_max_pool,
              .byte_sum_pool = sum_pool<BytePixels>,
              .quantize = quantize,
              .dequantize = dequantize,
              .find_range = find_range,
              .add_bytes = add_bytes,
              .multiply_bytes = multiply_bytes,
              .look_up = look_up};
  // Against a dot product of bytes it would save only half, and spend that on its transforms.
  if constexpr (kHasByteInstructions && !kQuadsAreExact)
    tuned.byte_winograd = winograd_kernels<IntegerPoints>();
  list_integer_tiles(tuned);
  tuned.interleave = interleave_floats;
  tuned.byte_interleave = interleave_bytes;
  list_gemm_tiles(tuned);
  return tuned;
}();

}  // namespace rushlight::kernels
