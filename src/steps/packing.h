#pragma once

// The layouts in which files store weights and caches. They are the same for every CPU, so any file runs in
// place anywhere. Microkernels include this, so it holds only constants.

#include <cstdint>

namespace rushlight::steps {

/// Weights are stored in panels of this many output channels, as [depth][kPanel]. That is one cache line, and
/// a whole number of vectors on every CPU.
inline constexpr int64_t kPanel = 16;
inline constexpr int64_t kHalfPanel = 32;  ///< The same for weights in float16.

// A float layer's narrower weights are lines too, with a word of 32 bits for each column. The word holds
// neighbours in depth: two in bfloat16, four signed bytes, or eight nibbles. A nibble is its number plus 8,
// and the low ones of the four bytes come first. Each tap, and each block of whole numbers, starts a new
// line. Before a block stand a line of its scales, and perhaps one of its zero points, both in float32.
inline constexpr int64_t kLineBytes = 4 * kPanel;
inline constexpr int32_t kNibbleOffset = 8;

/// Integer weights are stored as [depth / kQuad][kPanel][kQuad], which dot-product instructions read.
inline constexpr int64_t kQuad = 4;
/// If no two neighbours in a quad add up to more than this, the sum of their products by bytes fits in 16
/// bits.
inline constexpr int64_t kSafePairSum = 128;

/// A KV cache of bytes holds whole numbers plus this.
inline constexpr int32_t kCacheZeroPoint = 128;

/// A conversation takes memory for its KV cache in pages of so many positions.
inline constexpr int64_t kPagePositions = 256;

// Weights in blocks are bytes as [panel][block][scales, then planes]. A panel has `kBlockPanel` columns, and
// a block `kBlockDepth` weights of each. A column's weight is its scale, a bfloat16, times the level of its
// code. A plane has four bytes for each column, and a quad is four neighbouring codes of a column:
//
//   4 bits   plane p has quad 2p in its low nibbles and 2p + 1 in its high ones. A table gives the levels.
//   6 bits   planes 3h to 3h + 2 have quads 4h to 4h + 2 in their low bits, and quad 4h + 3 in their top
//            two, lowest first. The level is the code less 32.
//   8 bits   plane p is quad p. The level is the code less 128.
inline constexpr int64_t kBlockDepth = 32;
inline constexpr int64_t kBlockPanel = 32;
inline constexpr int64_t kBlockScaleBytes = 2 * kBlockPanel;
inline constexpr int64_t kPlaneBytes = 4 * kBlockPanel;
/// A table's levels have six bits, so that four products by bytes add up within 16 bits.
inline constexpr int kLeastTableLevel = -32;
inline constexpr int kTableLevels = 16;

}  // namespace rushlight::steps
