// Built once per instruction set, with that set's flags. The table is the only symbol that it exports.

#include "kernels/tuned/gemm_tile.h"
#include "kernels/tuned/row_statistics.h"
#include "kernels/tuned/rows.h"
#include "kernels/tuned/window_row.h"

namespace rushlight::kernels {

extern constinit const Tuned RUSHLIGHT_TUNED_TABLE = [] {
  Tuned tuned{.lanes = kLanes,
              .tile_vectors = kTileVectors,
              .depthwise = depthwise,
              .max_pool = max_pool,
              .sum_pool = sum_pool,
              .normalize = normalize,
              .largest = largest,
              .exp_and_sum = exp_and_sum,
              .scale = scale,
              .row_functions = kRowFunctions};
  list_gemm_tiles(tuned);
  return tuned;
}();

}  // namespace rushlight::kernels
