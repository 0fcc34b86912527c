#pragma once

// Products with weights in blocks. A few rows decode them in registers, since memory sets their pace.
// Many rows decode them once, into the first-level cache.

#include "kernels/microkernel_operations.h"
#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

/// x86 multiplies unsigned bytes by signed ones, and Arm signed by signed.
inline constexpr bool kWeightsAreSigned = kMultiplier == Multiplier::kByLane;
inline constexpr int kBlockTileRows = kLanes == 16 ? 6 : 4;
inline constexpr int kBlockTileVectors = kWeightsAreSigned ? 4 : 2;
inline constexpr int64_t kCacheLine = 64;

template <int kBits>
inline constexpr int64_t kBlockBytes = kBlockScaleBytes + kBits* kPlaneBytes;
template <int kBits>
inline constexpr uint8_t kZeroCode = kBits == 8 ? 128 : -kLeastTableLevel;

/// The same in each lane.
inline Sums quad_of(const int8_t* levels) { return Sums{} + load_as<uint32_t>(levels); }

/// Without an exact product of quads, widening the sums takes a fifth of the time. But 16 products nearly
/// always add up in 16 bits, and by the Cauchy-Schwarz inequality they must if the norms are within these.
inline constexpr bool kAddsInWords = kHasByteInstructions && !kQuadsAreExact && !kWeightsAreSigned;
inline constexpr int kMostWeightNorm = 96;
inline constexpr int kMostInputNorm = INT16_MAX / kMostWeightNorm;

/// Sums lanes 0, 1, 4, 5 and so on, and then the others.
inline std::array<int32_t, 2> sums_by_pair(Vec x) {
  const auto lanes = std::make_integer_sequence<int, kLanes>();
  if constexpr (kLanes > 8) x += swap_lanes<8 % kLanes>(x, lanes);
  if constexpr (kLanes > 4) x += swap_lanes<4 % kLanes>(x, lanes);
  x += swap_lanes<1>(x, lanes);
  return {static_cast<int32_t>(x[0]), static_cast<int32_t>(x[2])};
}

inline uint32_t pair_offsets(Vec sums, Vec squares) {
  const auto [first, second] = sums_by_pair(sums * -float{kZeroCode<4>});
  const auto norms = sums_by_pair(squares);
  const bool is_small = (norms[0] > norms[1] ? norms[0] : norms[1]) <= kMostInputNorm * kMostInputNorm;
  return is_small ? (first & 0xffff) | static_cast<uint32_t>(second) << 16 : 1;
}

template <class S = Sums>
inline bool has_small_weights(const OpenBlock& block) {
  // A code times itself less 64 is its level's square less 1024.
  constexpr int16_t kMost = kMostWeightNorm * kMostWeightNorm - kBlockDepth / 2 * 1024;
  SignedWords is_large{};
  for (int64_t column = 0; column < kBlockPanel; column += kLanes) {
    SignedWords squares{};
    RL_UNROLL for (const auto& quad : block.quads) {
      const S codes = load_as<S>(quad + 4 * column);
      squares += reinterpret_cast<SignedWords>(multiply_pairs(codes, codes | 0xc0c0c0c0));
    }
    is_large |= squares > kMost;
  }
  return sum_of_lanes(to_floats(reinterpret_cast<IntVec>(is_large) != 0)) == 0;
}

inline void round_blocks(const float* x, int64_t blocks, int bits, InputBlock* out, int64_t stride) {
  constexpr int kVectors = kBlockDepth / kLanes;
  const float zero_code = kWeightsAreSigned ? 0 : bits == 8 ? kZeroCode<8> : kZeroCode<4>;
  // Compared as integers, a NaN is the largest of all, and so it reaches the scale.
  const auto larger = [](Vec a, Vec b) {
    return from_bits(bits_of(a) > bits_of(b) ? bits_of(a) : bits_of(b));
  };
  for (int64_t block = 0; block < blocks; ++block, x += kBlockDepth, out += stride) {
    Vec top{};
    RL_UNROLL for (int64_t v = 0; v < kVectors; ++v) top =
        larger(top, from_bits(bits_of(load(x + v * kLanes)) & 0x7fffffff));
    const float largest = fold_lanes(top, larger);
    const bool is_usual = largest > 0x1p-120f && largest < kInfinity;
    IntVec sum{};
    Vec squares{};
    RL_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      const IntVec levels = is_usual ? round_to_integers(load(x + v * kLanes) * (127 / largest)) : IntVec{};
      store_bytes(reinterpret_cast<uint8_t*>(out->levels) + v * kLanes, levels & 255);
      sum += levels;
      squares += to_floats(levels) * to_floats(levels);
    }
    out->scale = largest * (1.f / 127);
    out->offset = static_cast<int32_t>(-zero_code * sum_of_lanes(to_floats(sum)));
    if constexpr (kAddsInWords) out->pair_offsets = pair_offsets(to_floats(sum), squares);
  }
}

/// Gives the weights of a block as `add_products` takes them.
template <int kBits>
class BlockReader {
 public:
  explicit BlockReader(const int8_t* levels) {
    if constexpr (kBits == 4) {
      uint8_t repeated[sizeof table_];
      for (size_t i = 0; i < sizeof repeated; i += kTableLevels)
        __builtin_memcpy(repeated + i, levels, kTableLevels);
      table_ = load_as<Bytes>(repeated) + uint8_t{kWeightsAreSigned ? 0 : kZeroCode<4>};
    }
  }

  static Vec scales(const uint8_t* block, int64_t column) {
    return reinterpret_cast<Vec>(load_halves(block + 2 * column) << 16);
  }

  Sums quad(const uint8_t* block, int64_t quad, int64_t column) const {
    const auto plane = [&](int64_t index) {
      return load_as<Sums>(block + kBlockScaleBytes + index * kPlaneBytes + 4 * column);
    };
    if constexpr (kBits == 4) {
      const Sums codes = plane(quad / 2) >> 4 * (quad % 2) & 0x0f0f0f0f;
      return reinterpret_cast<Sums>(look_up_nibbles(table_, reinterpret_cast<Bytes>(codes)));
    }
    const int64_t first = quad / 4 * 3;
    const Sums codes = kBits == 8 ? plane(quad)
                       : quad % 4 < 3
                           ? plane(first + quad % 4) & 0x3f3f3f3f
                           : (plane(first) >> 6 & 0x03030303) | (plane(first + 1) >> 4 & 0x0c0c0c0c) |
                                 (plane(first + 2) >> 2 & 0x30303030);
    return reinterpret_cast<Sums>(reinterpret_cast<Bytes>(codes) -
                                  uint8_t{kWeightsAreSigned ? kZeroCode<kBits> : 0});
  }

 private:
  Bytes table_{};
};

/// Adds two quads of weights by two quads of inputs.
template <bool kHasEightBits, class S>
inline S add_products(S sums, S first, S second, S x, S y) {
  if constexpr (kWeightsAreSigned) {
    return add_signed_quads(add_signed_quads(sums, first, x), second, y);
  } else if constexpr (kQuadsAreExact) {
    return add_quads(add_quads(sums, first, x), second, y);
  } else if constexpr (kHasByteInstructions && !kHasEightBits) {
    return add_small_quads(sums, first, x, second, y);
  } else {
    const auto dot = [](S weights, S inputs) {
      const auto words = reinterpret_cast<Words>(weights);
      const auto even = reinterpret_cast<SignedWords>(reinterpret_cast<Words>(inputs) << 8) >> 8;
      return dot_pairs(reinterpret_cast<S>(words & 255), reinterpret_cast<S>(even)) +
             dot_pairs(reinterpret_cast<S>(words >> 8),
                       reinterpret_cast<S>(reinterpret_cast<SignedWords>(inputs) >> 8));
    };
    return sums + dot(first, x) + dot(second, y);
  }
}

inline Vec add_scaled_sums(Vec total, Sums sums, Vec scales, const InputBlock& input) {
  return fma(to_floats(reinterpret_cast<IntVec>(sums)), scales * input.scale, total);
}

template <int kBits, int kRows>
[[gnu::noinline]] void block_rows(const BlockProduct& arguments) {
  constexpr int kVectors = kBlockPanel / kLanes;
  // A mapped file has small pages, at whose ends the CPU's own prefetcher stops.
  constexpr int64_t kAhead = 4096;
  const BlockProduct product = arguments;
  const BlockReader<kBits> reader(product.levels);
  Vec totals[kRows][kVectors]{};
  for (int64_t index = 0; index < product.blocks; ++index) {
    const uint8_t* block = product.weights + index * kBlockBytes<kBits>;
    const auto input = [&](int64_t r) -> const InputBlock& {
      return product.inputs[r * product.tile_stride + index];
    };
    const auto add_vector = [&](int64_t v) __attribute__((always_inline)) {
      Sums sums[kRows];
      RL_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = Sums{} + input(r).offset;
      RL_UNROLL for (int64_t q = 0; q < kBlockQuads; q += 2) {
        const Sums first = reader.quad(block, q, v * kLanes);
        const Sums second = reader.quad(block, q + 1, v * kLanes);
        RL_UNROLL for (int r = 0; r < kRows; ++r) {
          sums[r] = add_products<kBits == 8>(sums[r], first, second, quad_of(input(r).levels + 4 * q),
                                             quad_of(input(r).levels + 4 * q + 4));
          if constexpr (kRows > 1) keep_in_register(sums[r]);
        }
      }
      const Vec scales = reader.scales(block, v * kLanes);
      RL_UNROLL for (int r = 0; r < kRows; ++r) totals[r][v] =
          add_scaled_sums(totals[r][v], sums[r], scales, input(r));
    };
    RL_UNROLL for (int64_t line = 0; line < kBlockBytes<kBits>; line += kCacheLine)
        prefetch<1>(address_of(block) + kAhead + line);
    if constexpr (kRows == 1) {
      RL_UNROLL for (int64_t v = 0; v < kVectors; ++v) add_vector(v);
    } else {
      _Pragma("GCC unroll 1") for (int64_t v = 0; v < kVectors; ++v) {
        // Left alone, the compiler spreads each quad of the inputs once for all vectors, and then spills
        // them.
        asm volatile("" ::: "memory");
        add_vector(v);
      }
    }
  }
  __builtin_memcpy(product.sums, totals, sizeof totals);
}

template <int kBits>
inline void block_gemv(const BlockProduct& arguments) {
  constexpr int kMostRows = 4;
  for (BlockProduct product = arguments; product.tiles > 0; product.tiles -= kMostRows) {
    call_variant<kMostRows>((product.tiles < kMostRows ? product.tiles : kMostRows) - 1, product,
                            [](auto number) { return block_rows<kBits, number + 1>; });
    if (product.tiles <= kMostRows) return;
    product.inputs += kMostRows * product.tile_stride;
    product.sums += kMostRows * kBlockPanel;
  }
}

template <bool kHasEightBits, class S = Sums>
[[gnu::always_inline]] inline void add_block(S (&sums)[kBlockTileRows][kBlockTileVectors],
                                             const OpenBlock& block, int64_t column,
                                             const InputBlock* inputs) {
  const auto weights = [&](int64_t quad, int64_t v) {
    return load_as<S>(block.quads[quad] + 4 * (column + v * kLanes));
  };
  if constexpr (kWeightsAreSigned && kQuadsAreExact) {
    for_constants<kBlockQuads>([&](auto q) {
      RL_UNROLL for (int r = 0; r < kBlockTileRows; ++r) {
        const S x = load_as<S>(inputs[r].levels + q / 4 * sizeof(S));
        RL_UNROLL for (int v = 0; v < kBlockTileVectors; ++v) sums[r][v] =
            add_signed_quads(sums[r][v], weights(q, v), x, std::integral_constant<int, q % 4>());
      }
    });
  } else {
    RL_UNROLL for (int64_t q = 0; q < kBlockQuads; q += 2) {
      RL_UNROLL for (int r = 0; r < kBlockTileRows; ++r) {
        const S x = quad_of(inputs[r].levels + 4 * q);
        const S y = quad_of(inputs[r].levels + 4 * q + 4);
        RL_UNROLL for (int v = 0; v < kBlockTileVectors; ++v) sums[r][v] =
            add_products<kHasEightBits>(sums[r][v], weights(q, v), weights(q + 1, v), x, y);
      }
      // Left alone, GCC reorders the additions until the sums no longer fit the registers.
      RL_UNROLL for (auto& row : sums) { RL_UNROLL for (S& sum : row) keep_in_register(sum); }
    }
  }
}

/// As `add_block`, where the norms are small.
template <class S = Sums>
[[gnu::always_inline]] inline void add_in_words(Vec (&totals)[kBlockTileRows][kBlockTileVectors],
                                                const OpenBlock& block, int64_t column,
                                                const InputBlock* inputs) {
  S sums[kBlockTileRows][kBlockTileVectors];
  RL_UNROLL for (int64_t q = 0; q < kBlockQuads; ++q) {
    RL_UNROLL for (int r = 0; r < kBlockTileRows; ++r) {
      const S x = quad_of(inputs[r].levels + 4 * q);
      RL_UNROLL for (int v = 0; v < kBlockTileVectors; ++v) {
        const S pairs = multiply_pairs(load_as<S>(block.quads[q] + 4 * (column + v * kLanes)), x);
        S sum = q == 0 ? S{} + inputs[r].pair_offsets : sums[r][v];
        sum = reinterpret_cast<S>(reinterpret_cast<Words>(sum) + reinterpret_cast<Words>(pairs));
        keep_in_register(sum);
        sums[r][v] = sum;
      }
    }
  }
  RL_UNROLL for (int r = 0; r < kBlockTileRows; ++r) {
    RL_UNROLL for (int v = 0; v < kBlockTileVectors; ++v) totals[r][v] =
        add_scaled_sums(totals[r][v], dot_pairs(sums[r][v], S{} + 0x10001),
                        load(block.scales + column + v * kLanes), inputs[r]);
  }
}

template <bool kHasEightBits>
[[gnu::noinline]] void block_tile(const BlockProduct& product, const InputBlock* inputs, int64_t column,
                                  float* out, uintptr_t upcoming) {
  Vec totals[kBlockTileRows][kBlockTileVectors];
  const auto for_sums = [](auto body) __attribute__((always_inline)) {
    RL_UNROLL for (int64_t r = 0; r < kBlockTileRows; ++r) {
      RL_UNROLL for (int64_t v = 0; v < kBlockTileVectors; ++v) body(r, v);
    }
  };
  const auto place = [&](int64_t r, int64_t v) { return out + r * kBlockPanel + column + v * kLanes; };
  for_sums([&](int64_t r, int64_t v) { totals[r][v] = product.adds ? load(place(r, v)) : Vec{}; });
  for (const OpenBlock *block = product.opened, *end = block + product.blocks; block != end;
       ++block, inputs += kBlockTileRows, upcoming += kCacheLine) {
    prefetch<2>(upcoming);
    if constexpr (kAddsInWords && !kHasEightBits) {
      uint32_t offsets = 0;
      RL_UNROLL for (int r = 0; r < kBlockTileRows; ++r) offsets |= inputs[r].pair_offsets;
      if (block->is_small && offsets % 2 == 0) [[likely]] {
        add_in_words(totals, *block, column, inputs);
        continue;
      }
    }
    Sums sums[kBlockTileRows][kBlockTileVectors];
    for_sums([&](int64_t r, int64_t v) { sums[r][v] = Sums{} + (kWeightsAreSigned ? 0 : inputs[r].offset); });
    add_block<kHasEightBits>(sums, *block, column, inputs);
    for_sums([&](int64_t r, int64_t v) {
      totals[r][v] =
          add_scaled_sums(totals[r][v], sums[r][v], load(block->scales + column + v * kLanes), inputs[r]);
    });
  }
  for_sums([&](int64_t r, int64_t v) { store(place(r, v), totals[r][v]); });
}

/// How a block is laid out once it is opened, and multiplied.
template <bool kHasEightBits>
struct QuadTiles {
  static void open(OpenBlock& block, int64_t quad, int64_t column, Sums first, Sums second) {
    store_as(block.quads[quad] + 4 * column, first);
    store_as(block.quads[quad + 1] + 4 * column, second);
  }
  static void multiply(const BlockProduct& product, const InputBlock* inputs, int64_t column, float* out,
                       uintptr_t upcoming) {
    block_tile<kHasEightBits>(product, inputs, column, out, upcoming);
  }
};

template <int kBits, class Tiles = QuadTiles<kBits == 8 && !kQuadsAreExact>>
inline void block_gemm(const BlockProduct& product) {
  const BlockReader<kBits> reader(product.levels);
  for (int64_t index = 0; index < product.blocks; ++index) {
    const uint8_t* block = product.weights + index * kBlockBytes<kBits>;
    OpenBlock& opened = product.opened[index];
    for (int64_t column = 0; column < kBlockPanel; column += kLanes) {
      store(opened.scales + column, reader.scales(block, column));
      RL_UNROLL for (int q = 0; q < kBlockQuads; q += 2)
          Tiles::open(opened, q, column, reader.quad(block, q, column), reader.quad(block, q + 1, column));
    }
    if constexpr (kAddsInWords && kBits < 8) opened.is_small = has_small_weights(opened);
  }
  // Each tile fetches a line of the next weights for each of its blocks.
  const uintptr_t upcoming = address_of(product.weights) + product.blocks * kBlockBytes<kBits>;
  for (int64_t tile = 0; tile < product.tiles; ++tile) {
    for (int64_t column = 0; column < kBlockPanel; column += int64_t{kBlockTileVectors} * kLanes) {
      Tiles::multiply(product, product.inputs + tile * product.tile_stride, column,
                      product.sums + tile * kBlockTileRows * kBlockPanel,
                      upcoming + tile % (kBlockBytes<kBits> / kCacheLine) * product.blocks * kCacheLine);
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels
