// The largest form of each inner loop, for test_inner_loops.py to read as assembly.

#include <tuple>

#include "kernels/tuned/depthwise.h"
#include "kernels/tuned/integer_tile.h"
#include "kernels/tuned/winograd_tile.h"
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#include "kernels/tuned/half_tile.h"
#else
#include "kernels/tuned/gemm_tile.h"
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
#include "kernels/tuned/matrix_tile.h"
#endif

namespace rushlight::kernels {

extern const auto kLoops = std::tuple{
    &gemm_tile<kTileRows, kTileVectors>,
    &integer_gemm<SafeQuads, kTileVectors>,
    &roll_depthwise<FloatPixels, 3, 1, 3>,
    &roll_depthwise<FloatPixels, 3, 2, 3>,
    &roll_depthwise<BytePixels, 3, 1, 3>,
    &roll_depthwise<BytePixels, 3, 2, 3>,
    &roll_depthwise<FloatPixels, 5, 1, 5>,
    &roll_depthwise<FloatPixels, 5, 2, 5>,
    &winograd_products<FloatPoints>,
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
    &half_tile<kTileRows>,
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
    &integer_matrices,
#endif
};

}  // namespace rushlight::kernels
