#pragma once

#include "kernels/microkernels/integer_tile.h"

namespace rushlight::kernels {
namespace {

// Loads of pixels are not aligned, and cost double, so the tile is taller and narrower than the GEMM's.
inline constexpr int kPlanarVectors = 3;

struct FloatWords {
  static constexpr int kRows = 2 * kTileVectors;
  using Sum = Vec;

  static Vec start(const PlanarProduct& /*p*/, int /*channel*/) { return Vec{}; }
  static Vec of_inputs(const uint32_t* x) { return load_as<Vec>(x); }
  static Vec of_weight(const std::byte* weight) { return splat(load_as<float>(weight)); }
  static Vec add(Vec sum, Vec x, Vec weight) { return fma(x, weight, sum); }

  static void finish(const Epilogue& e, Vec sum, int channel, int64_t at) {
    float* out = static_cast<float*>(e.out) + at;
    if (e.bias != nullptr) sum += e.bias[channel];
    if (e.addend != nullptr) sum += load(out);
    store(out, clamp(sum, splat(e.low), splat(e.high)));
  }
};

template <class Quads>
struct QuadWords {
  static constexpr int kRows = (kQuadsAreExact ? 2 : 1) * kTileVectors;
  using Sum = Sums;

  static Sums start(const PlanarProduct& p, int channel) {
    return Sums{} + static_cast<uint32_t>(p.weight_sums[channel]) * (Quads::kShift - p.zero_point);
  }
  static Quads of_inputs(const uint32_t* x) { return Quads::of_inputs(load_as<Sums>(x)); }
  static Quads of_weight(const std::byte* weight) {
    return Quads::of_weights(Sums{} + load_as<uint32_t>(weight));
  }
  static Sums add(Sums sum, Quads x, Quads weight) { return x.add_to(sum, weight); }

  /// It rounds as `finish_sums` does.
  static void finish(const Epilogue& e, Sums sum, int channel, int64_t at) {
    Vec y = to_floats(reinterpret_cast<IntVec>(sum)) * e.scale[channel] +
            (e.bias != nullptr ? e.bias[channel] : 0);
    if (e.rounds_to_bytes) {
      uint8_t* out = static_cast<uint8_t*>(e.out) + at;
      if (e.addend != nullptr) y += to_floats(load_bytes(out)) * e.addend_scale;
      return store_bytes(out, round_between(y, splat(e.low), splat(e.high)));
    }
    float* out = static_cast<float*>(e.out) + at;
    if (e.addend != nullptr) y += load(out) * e.addend_scale;
    store(out, clamp(y, splat(e.low), splat(e.high)));
  }
};

using ByteWords = QuadWords<std::conditional_t<kQuadsAreExact, SafeQuads, WideQuads>>;

/// Apart from the tiles, so that they all share one copy of it.
template <class W>
[[gnu::noinline]] void finish_planes(const Epilogue& epilogue, const typename W::Sum* sums, int channels,
                                     int64_t pixel) {
  const Epilogue e = epilogue;
  for (int channel = 0; channel < channels; ++channel) {
    RL_UNROLL for (int64_t v = 0; v < kPlanarVectors; ++v)
        W::finish(e, *sums++, channel, channel * e.out_stride + pixel + v * kLanes);
  }
}

template <class W, int kRows>
void planar_tiles(const PlanarProduct& arguments) {
  const PlanarProduct p = arguments;
  for (int64_t pixel = 0; pixel < p.pixels; pixel += int64_t{kPlanarVectors} * kLanes) {
    typename W::Sum sums[kRows][kPlanarVectors];
    RL_UNROLL for (int r = 0; r < kRows; ++r) { RL_UNROLL for (auto& sum : sums[r]) sum = W::start(p, r); }
    const std::byte* weights = p.weights;
    const int32_t* offset = p.offsets;
    do {
      const uint32_t* from = p.x + pixel + *offset;
      decltype(W::of_inputs(from)) x[kPlanarVectors];
      RL_UNROLL for (int64_t v = 0; v < kPlanarVectors; ++v) x[v] = W::of_inputs(from + v * kLanes);
      RL_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto weight = W::of_weight(weights + r * sizeof(uint32_t));
        RL_UNROLL for (int v = 0; v < kPlanarVectors; ++v) sums[r][v] = W::add(sums[r][v], x[v], weight);
      }
      weights += p.weight_bytes;
    } while (++offset != p.offsets + p.depth);
    // A copy, since sums whose address is taken would not stay in registers.
    typename W::Sum done[kRows * kPlanarVectors];
    RL_UNROLL for (int i = 0; i < kRows * kPlanarVectors; ++i) done[i] =
        sums[i / kPlanarVectors][i % kPlanarVectors];
    finish_planes<W>(arguments.epilogue, done, kRows, pixel);
  }
}

template <class W>
void planar_product(const PlanarProduct& p) {
  call_variant<W::kRows>(p.channels - 1, p, [](auto number) { return planar_tiles<W, number + 1>; });
}

}  // namespace
}  // namespace rushlight::kernels
