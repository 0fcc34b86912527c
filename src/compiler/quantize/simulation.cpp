#include "compiler/quantize/simulation.h"

#include <cstring>

#include "base/half.h"
#include "host/model.h"
#include "kernels/gemm.h"

namespace rushlight::compiler {
namespace {

using namespace kernels;  // NOLINT(google-build-using-namespace)

/// Many rows share the widening of the weights.
constexpr uint16_t kRows = 48;
/// So that no method in float32 is preferred.
constexpr uint8_t kGain = UINT8_MAX;

using Four = float __attribute__((vector_size(16)));
using FourWords = int32_t __attribute__((vector_size(16)));

const MicrokernelTable& own_table() {
  static const MicrokernelTable kTable = host::isa_from_environment().microkernels().or_portable();
  return kTable;
}

uint32_t pair_of(float first, float second) {
  return Bfloat16::from(first).bits | uint32_t{Bfloat16::from(second).bits} << 16;
}

void pair_rows(const PairedRows& p) {
  for (int64_t row = 0; row < p.row_count; ++row) {
    const float* x = static_cast<const float*>(p.rows[row]) + p.offset;
    for (int64_t k = 0; k < p.depth; k += 2) {
      const uint32_t pair = pair_of(x[k], k + 1 < p.depth ? x[k + 1] : 0);
      std::memcpy(p.out + row * p.out_stride + k / 2, &pair, sizeof pair);
    }
  }
}

void pair_lines(const float* lines, int64_t count, uint32_t* out) {
  for (int64_t k = 0; k < count; k += 2, lines += 2 * kPanel, out += kPanel) {
    uint32_t pairs[kPanel];
    for (int64_t i = 0; i < kPanel; ++i) pairs[i] = pair_of(lines[i], k + 1 < count ? lines[kPanel + i] : 0);
    std::memcpy(out, pairs, sizeof pairs);
  }
}

void widen_pairs(const std::byte* from, int64_t words, float* to) {
  int64_t i = 0;
  for (; i + 4 <= words; i += 4) {
    FourWords pairs;
    std::memcpy(&pairs, from + 4 * i, sizeof pairs);
    const FourWords both[] = {__builtin_shufflevector(pairs << 16, pairs & -65536, 0, 4, 1, 5),
                              __builtin_shufflevector(pairs << 16, pairs & -65536, 2, 6, 3, 7)};
    std::memcpy(to + 2 * i, both, sizeof both);
  }
  for (i *= 2; i < 2 * words; ++i) {
    Bfloat16 number{};
    std::memcpy(&number, from + 2 * i, sizeof number);
    to[i] = number.widen();
  }
}

/// The products of such numbers are exact in float32.
void pair_gemm(const GemmTile& tile) {
  static const GemmMicrokernel kGemm = own_table().find(micro::kGemm, micro::floats_by(DType::kBfloat16));
  thread_local std::vector<float> floats;
  const int64_t depth = 2 * tile.taps * tile.depth;
  floats.resize(tile.row_count * depth);
  std::array<const void*, kRows> rows;
  for (int64_t r = 0; r < tile.row_count; ++r) {
    rows[r] = &floats[r * depth];
    for (int64_t tap = 0; tap < tile.taps; ++tap)
      widen_pairs(static_cast<const std::byte*>(tile.rows[tap * tile.tap_stride + r]) + 4 * tile.offset,
                  tile.depth, &floats[r * depth + 2 * tap * tile.depth]);
  }
  for (int64_t column = 0; column < tile.columns; column += kGemm.tile.columns) {
    GemmTile part = tile;
    part.rows = rows.data();
    part.taps = 1;
    part.offset = 0;
    part.depth = depth;
    part.weights =
        static_cast<const float*>(tile.weights) + column / kPanel * tile.panel_stride + column % kPanel;
    part.columns = std::min<int64_t>(kGemm.tile.columns, tile.columns - column);
    part.out += column;
    if (part.bias != nullptr) part.bias += column;
    if (part.addend != nullptr) part.addend += column;
    multiply_rows(kGemm, part, tile.row_count);
  }
}

/// Adding a number whose last place is that of `x` in float16 does the rounding. What overflows becomes NaN.
Four to_float16(Four x) {
  constexpr int32_t kExponent = 0x7f800000;
  const auto power = reinterpret_cast<Four>(reinterpret_cast<FourWords>(x) & kExponent);
  const Four big = (power > 0x1p-14f ? power : 0x1p-14f) * 0x1.8p13f;
  return reinterpret_cast<Four>(reinterpret_cast<FourWords>(x + big - big) | (power > 0x1p15f));
}

/// A CPU does a tile again if it overflows. Here it does not, so that such a layer is found.
void half_gemm(const GemmTile& tile) {
  constexpr int64_t kVectors = kHalfPanel / 4;
  static const FunctionOf<micro::kWiden> kWiden =
      own_table().function(micro::kWiden, micro::floats_by(DType::kFloat16));
  std::array<std::array<Four, kHalfDepth * kVectors / 2>, 2> weights;
  for (int64_t half = 0; half < 2; ++half)
    kWiden({static_cast<const std::byte*>(tile.weights) + half * kLineBytes / 2, 0, tile.taps * tile.depth,
            nullptr, nullptr, reinterpret_cast<float*>(weights[half].data())});
  for (int64_t r = 0; r < tile.row_count; ++r) {
    Four sums[kVectors]{};
    for (int64_t tap = 0, line = 0; tap < tile.taps; ++tap) {
      const float* row = static_cast<const float*>(tile.rows[tap * tile.tap_stride + r]) + tile.offset;
      for (int64_t k = 0; k < tile.depth; ++k, line += kVectors / 2) {
        if (row[k] == 0) continue;
        const Four x = to_float16(Four{} + row[k]);
#pragma GCC unroll 8
        for (int64_t v = 0; v < kVectors; ++v)
          sums[v] = to_float16(sums[v] + x * weights[v / 4][line + v % 4]);
      }
    }
    for (int64_t column = 0; column < tile.columns; ++column) {
      float y = sums[column / 4][column % 4];
      if (tile.bias != nullptr) y += tile.bias[column];
      if (tile.addend != nullptr) y += tile.addend[r * tile.addend_stride + column];
      tile.out[r * tile.out_stride + column] = std::min(std::max(y, tile.low), tile.high);
    }
  }
}

template <auto kFunction, class F>
MicrokernelRow row_of(Operation<F> operation, ElementTypes types = {}, TileShape tile = {},
                      Packing packing = {}) {
  static constexpr F* kStored = kFunction;
  return {operation.name, types, kGain, kBaseline, tile, packing, static_cast<const void*>(&kStored)};
}

}  // namespace

std::vector<MicrokernelRow> simulated_microkernels() {
  std::vector<MicrokernelRow> rows = host::isa_from_environment().usable;
  if (rows.empty()) return rows;
  rows.insert(rows.begin(), {row_of<half_gemm>(micro::kHalfGemm, micro::floats_by(DType::kFloat16),
                                               {kRows, kHalfPanel, kHalfDepth}, {kHalfPanel, 1}),
                             row_of<pair_gemm>(micro::kGemm, micro::kPairs, {kRows, 4 * kPanel}, {kPanel, 2}),
                             row_of<pair_rows>(micro::kPairRows), row_of<pair_lines>(micro::kPairLines)});
  return rows;
}

}  // namespace rushlight::compiler
