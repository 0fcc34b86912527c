#pragma once

// The tiles for Arm's SME2, whose instructions add the outer product of two vectors of 16 words to a square
// of sums. A line of a panel is one such vector. The other must hold one word of each row, so one of the four
// squares serves to transpose the rows, and three hold sums.

#include "kernels/microkernels/integer_tile.h"
#include "kernels/microkernels/pair_tile.h"

namespace rushlight::kernels {
namespace {

inline constexpr int kOuterRows = 16;
inline constexpr int kOuterColumns = 3 * kPanel;
/// Fewer rows would not repay the change of mode.
inline constexpr int kLeastOuterRows = 8;

enum class OuterProduct : uint8_t { kFloats, kPairs, kQuads };

/// A caller may have left its own squares to be saved by whoever needs the unit next. Then NEON does the
/// work.
inline bool is_unit_free() {
  uint64_t pending = 0;
  asm volatile("mrs %0, s3_3_c13_c0_5" : "=r"(pending));  // TPIDR2_EL0
  return pending == 0;
}

/// Depths and offsets count words, and strides of weights bytes.
struct OuterTile {
  const void* const* rows;
  int64_t row_count;
  int64_t taps;
  int64_t tap_stride;
  int64_t offset;
  int64_t depth;
  const void* weights;
  int64_t weights_tap_stride;
  int64_t panel_stride;
  int64_t columns;
};

/// Writes the sums as [row][kOuterColumns]. Assemblers before 2023 know SME but not SME2, whose instructions
/// stand here as numbers.
template <OuterProduct kProduct>
[[gnu::noinline]] void add_outer_products(const OuterTile& tile, void* sums) {
  const void* const* rows = tile.rows;
  const void* weights = tile.weights;
  int64_t taps = tile.taps;
  // A panel that is not there repeats the first.
  const int64_t second = tile.columns > kPanel ? tile.panel_stride : 0;
  const int64_t third = tile.columns > 2 * kPanel ? 2 * tile.panel_stride : 0;
  asm volatile(
      R"(
    .arch armv9-a+sme
    .macro rl_outer square, x, weights
      .if %c[product] == 0
        fmopa za\square\().s, p0/m, p0/m, z\x\().s, z\weights\().s
      .elseif %c[product] == 1
        bfmopa za\square\().s, p0/m, p0/m, z\x\().h, z\weights\().h
      .else
        usmopa za\square\().s, p0/m, p0/m, z\x\().b, z\weights\().b
      .endif
    .endm
    .macro rl_line x, first, second, third
      rl_outer 0, \x, \first
      rl_outer 1, \x, \second
      rl_outer 2, \x, \third
    .endm
      smstart
      zero {za}
      ptrue p0.b
      .inst 0x25207810          // ptrue pn8.b
    1:                          // For each tap.
      mov x9, %[weights]
      add x10, x9, %[second]
      add x11, x9, %[third]
      mov x13, %[begin]
    2:                          // For each 16 words, which go into the last square.
      whilelt p1.s, x13, %[end]
      mov x12, 0
    3:
      ldr x14, [%[rows], x12, lsl 3]
      ld1w {za3h.s[w12, 0]}, p1/z, [x14, x13, lsl 2]
      add x12, x12, 1
      cmp x12, %[row_count]
      b.lt 3b
      cntp x15, p0, p1.s
      and x14, x15, 28
      mov x12, 0
      cbz x14, 5f
    4:                          // Four words at a time.
      .inst 0xc0868460          // mov {z0.s-z3.s}, za3v.s[w12, 0:3]
      .inst 0xa040c124          // ld1w {z4.s-z7.s}, pn8/z, [x9]
      .inst 0xa040c148          // ld1w {z8.s-z11.s}, pn8/z, [x10]
      .inst 0xa040c16c          // ld1w {z12.s-z15.s}, pn8/z, [x11]
      rl_line 0, 4, 8, 12
      rl_line 1, 5, 9, 13
      rl_line 2, 6, 10, 14
      rl_line 3, 7, 11, 15
      add x9, x9, 256
      add x10, x10, 256
      add x11, x11, 256
      add x12, x12, 4
      cmp x12, x14
      b.lt 4b
    5:                          // And the rest.
      cmp x12, x15
      b.ge 6f
      mova z0.s, p0/m, za3v.s[w12, 0]
      ld1w {z4.s}, p0/z, [x9]
      ld1w {z8.s}, p0/z, [x10]
      ld1w {z12.s}, p0/z, [x11]
      rl_line 0, 4, 8, 12
      add x9, x9, 64
      add x10, x10, 64
      add x11, x11, 64
      add x12, x12, 1
      b 5b
    6:
      add x13, x13, 16
      cmp x13, %[end]
      b.lt 2b
      add %[rows], %[rows], %[tap_stride], lsl 3
      add %[weights], %[weights], %[weights_tap_stride]
      subs %[taps], %[taps], 1
      b.ne 1b
      mov x12, 0
      mov x13, 16
      mov x14, 32
    7:
      st1w {za0h.s[w12, 0]}, p0, [%[sums]]
      st1w {za1h.s[w12, 0]}, p0, [%[sums], x13, lsl 2]
      st1w {za2h.s[w12, 0]}, p0, [%[sums], x14, lsl 2]
      add %[sums], %[sums], 192
      add x12, x12, 1
      cmp x12, %[row_count]
      b.lt 7b
      smstop
    .purgem rl_line
    .purgem rl_outer
    .arch armv8.2-a+dotprod+fp16+i8mm+bf16
  )"
      : [rows] "+&r"(rows), [weights] "+&r"(weights), [taps] "+&r"(taps), [sums] "+&r"(sums)
      : [product] "i"(static_cast<int>(kProduct)), [row_count] "r"(tile.row_count),
        [tap_stride] "r"(tile.tap_stride), [begin] "r"(tile.offset), [end] "r"(tile.offset + tile.depth),
        [second] "r"(second), [third] "r"(third), [weights_tap_stride] "r"(tile.weights_tap_stride)
      // A change of mode clears every vector register.
      : "cc", "memory", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "v0", "v1", "v2", "v3", "v4", "v5",
        "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20",
        "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
}

/// NEON's tiles round alike, so either may take any rows.
template <OuterProduct kProduct>
void outer_gemm(const GemmTile& tile) {
  using Products = std::conditional_t<kProduct == OuterProduct::kPairs, PairProducts, FloatProducts>;
  if (tile.row_count >= kLeastOuterRows && is_unit_free()) {
    float sums[kOuterRows * kOuterColumns];
    add_outer_products<kProduct>(
        {tile.rows, tile.row_count, tile.taps, tile.tap_stride, tile.offset, tile.depth, tile.weights,
         tile.depth * kLineBytes, tile.panel_stride * kWordBytes, tile.columns},
        sums);
    return store_rows(tile, sums, kOuterColumns);
  }
  for (int64_t column = 0; column < tile.columns; column += kPanel) {
    for (int64_t row = 0; row < tile.row_count; row += kGemmRows) {
      GemmTile part = part_of(tile, row, kGemmRows, column, kPanel);
      part.weights = static_cast<const float*>(tile.weights) + column / kPanel * tile.panel_stride;
      gemm<Products>(part);
    }
  }
}

/// The block for one panel, as NEON's tiles take it.
inline IntegerBlock panel_of(IntegerBlock block, int64_t column) {
  Epilogue& e = block.epilogue;
  const int64_t bytes = e.rounds_to_bytes ? column : column * kWordBytes;
  block.weights += column / kPanel * block.panel_stride;
  block.column_sums += column;
  block.columns = block.columns - column < kPanel ? block.columns - column : kPanel;
  if (block.sums_before != nullptr) block.sums_before += column * block.row_count;
  if (block.sums_after != nullptr) block.sums_after += column * block.row_count;
  e.scale += column;
  e.out = static_cast<std::byte*>(e.out) + bytes;
  if (e.bias != nullptr) e.bias += column;
  if (e.addend != nullptr) e.addend = static_cast<const std::byte*>(e.addend) + bytes;
  return block;
}

struct OuterResults {
  const IntegerBlock& block;
  int64_t first_row;
  int64_t rows;
  const uint32_t* products;
};

template <int kVectors>
void finish_outer_rows(const OuterResults& results) {
  for (int64_t r = 0; r < results.rows; ++r) {
    Sums sums[kVectors][1];
    start_sums<SafeQuads>(results.block, results.first_row + r, sums);
    RL_UNROLL for (int64_t v = 0; v < kVectors; ++v) sums[v][0] +=
        load_as<Sums>(results.products + r * kOuterColumns + v * kLanes);
    finish_tile(results.block, sums, results.first_row + r);
  }
}

inline void outer_integer_gemm(const IntegerBlock& block) {
  if (block.row_count < kLeastOuterRows || !is_unit_free()) {
    for (int64_t column = 0; column < block.columns; column += kPanel)
      integer_gemm_of_any_width<SafeQuads>(panel_of(block, column));
    return;
  }
  for (int64_t row = 0; row < block.row_count; row += kOuterRows) {
    const int64_t rows = block.row_count - row < kOuterRows ? block.row_count - row : kOuterRows;
    uint32_t products[kOuterRows * kOuterColumns];
    add_outer_products<OuterProduct::kQuads>(
        {block.rows + row, rows, block.taps, block.tap_stride, block.offset / kQuad, block.quads,
         block.weights, block.weights_tap_stride, block.panel_stride, block.columns},
        products);
    for (int64_t column = 0; column < block.columns; column += kPanel) {
      const IntegerBlock panel = panel_of(block, column);
      call_variant<kTileVectors>((panel.columns - 1) / kLanes,
                                 OuterResults{panel, row, rows, products + column},
                                 [](auto number) { return finish_outer_rows<number + 1>; });
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels
