#pragma once

// Weights in blocks, as `block_matmul` and `block_rows` read them. Like `tuned.h`, this holds only plain
// data.
//
// The weights are bytes as [panel][block][scales, then planes]. A panel has `kBlockPanel` columns, and a
// block `kBlockDepth` weights of each. A column's weight is its scale, a bfloat16, times the level of its
// code. A plane has four bytes for each column, and a quad is four neighbouring codes of a column:
//
//   4 bits   plane p has quad 2p in its low nibbles and 2p + 1 in its high ones. A table gives the levels.
//   6 bits   planes 3h to 3h + 2 have quads 4h to 4h + 2 in their low bits, and quad 4h + 3 in their top
//            two, lowest first. The level is the code less 32.
//   8 bits   plane p is quad p. The level is the code less 128.

#include <cstdint>

namespace rushlight::kernels {

inline constexpr int64_t kBlockDepth = 32;
inline constexpr int64_t kBlockPanel = 32;
inline constexpr int64_t kBlockScaleBytes = 2 * kBlockPanel;
inline constexpr int64_t kPlaneBytes = 4 * kBlockPanel;
inline constexpr int kBlockQuads = kBlockDepth / 4;
/// A table's levels have six bits, so that four products by bytes add up within 16 bits.
inline constexpr int kLeastTableLevel = -32;
inline constexpr int kTableLevels = 16;

/// One block of one row of the input, rounded.
struct InputBlock {
  int8_t levels[kBlockDepth];
  float scale;
  int32_t offset;  ///< Makes up for multiplying by weights that were made unsigned.
};

/// One block of one panel, with a byte for each weight.
struct OpenBlock {
  float scales[kBlockPanel];
  uint8_t quads[kBlockQuads][kPlaneBytes];
};

/// Some blocks of one panel, times one row or some tiles of rows. The sums are [row][kBlockPanel].
struct BlockProduct {
  const uint8_t* weights;
  const int8_t* levels;
  int64_t blocks;
  const InputBlock* inputs;  ///< As [tile][block][row].
  float* sums;
  // These are only for tiles.
  int64_t tiles;
  int64_t tile_stride;
  bool adds;
  OpenBlock* opened;  ///< Room for the weights.
};

struct BlockKernels {
  int tile_rows;
  void (*round_row)(const float* x, int64_t blocks, int bits, InputBlock* out, int64_t stride);
  /// By bits / 2 - 2.
  void (*row[3])(const BlockProduct&);
  void (*tiles[3])(const BlockProduct&);
};

}  // namespace rushlight::kernels
