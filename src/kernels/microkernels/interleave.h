#pragma once

// Images come as planes, and convolutions read pixels.

#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

/// Vector number `kPart` of the three that hold the pixels.
template <int kPart, int... kLane>
inline Vec mix_colours(Vec red, Vec green, Vec blue, std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int kFirst = kPart * kLanes;
  const Vec two =
      __builtin_shufflevector(red, green, ((kFirst + kLane) / 3 + (kFirst + kLane) % 3 % 2 * kLanes)...);
  return __builtin_shufflevector(two, blue,
                                 ((kFirst + kLane) % 3 == 2 ? kLanes + (kFirst + kLane) / 3 : kLane)...);
}

inline int64_t interleave_floats(const void* planes, int64_t plane_stride, void* pixels, int64_t count) {
  constexpr auto kEach = std::make_integer_sequence<int, kLanes>();
  const auto* from = static_cast<const float*>(planes);
  auto* to = static_cast<float*>(pixels);
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    const Vec red = load(from + done);
    const Vec green = load(from + plane_stride + done);
    const Vec blue = load(from + 2 * plane_stride + done);
    store(to + 3 * done, mix_colours<0>(red, green, blue, kEach));
    store(to + 3 * done + kLanes, mix_colours<1>(red, green, blue, kEach));
    store(to + 3 * done + int64_t{2} * kLanes, mix_colours<2>(red, green, blue, kEach));
  }
  return done;
}

inline int64_t interleave_bytes(const void* planes, int64_t plane_stride, void* pixels, int64_t count) {
  const auto* from = static_cast<const uint8_t*>(planes);
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    const auto plane = [&](int number) {
      return load_bytes(from + number * plane_stride + done) << 8 * number;
    };
    store_as(static_cast<uint32_t*>(pixels) + done, plane(0) | plane(1) | plane(2));
  }
  return done;
}

}  // namespace
}  // namespace rushlight::kernels
