// The largest form of each inner loop, for test_inner_loops.py to read as assembly.

#include <tuple>

#include "kernels/microkernels/depthwise.h"
#include "kernels/microkernels/integer_tile.h"
#include "kernels/microkernels/winograd_tile.h"
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#include "kernels/microkernels/half_tile.h"
#else
#include "kernels/microkernels/gemm_tile.h"
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
#include "kernels/microkernels/matrix_tile.h"
#endif
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#include "kernels/microkernels/pair_tile.h"
#endif

namespace rushlight::kernels {

extern const auto kLoops = std::tuple{
    &gemm_tile < kFloatRows,
    kLoadsInBursts ? kTileVectors / 2 : kTileVectors >,
    &integer_gemm<SafeQuads, kTileVectors>,
    &roll_depthwise<FloatPixels, 3, 1, 3>,
    &roll_depthwise<FloatPixels, 3, 2, 3>,
    &roll_depthwise<BytePixels, 3, 1, 3>,
    &roll_depthwise<BytePixels, 3, 2, 3>,
    &roll_depthwise<FloatPixels, 5, 1, 5>,
    &roll_depthwise<FloatPixels, 5, 2, 5>,
    &winograd_products<FloatPoints>,
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
    &half_tile<kGemmRows>,
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
    &matrix_gemm,
    &MatrixTiles::multiply_half,
#endif
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
    &pair_matrix_tile<kGemmRows>,
#endif
};

}  // namespace rushlight::kernels
