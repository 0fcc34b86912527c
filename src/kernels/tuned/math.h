#pragma once

// Transcendental functions on vectors. The polynomials are minimax fits, good to a few units in the last
// place.

#include "kernels/simd/simd.h"

namespace rushlight::kernels {
namespace {

/// The coefficients come highest power first.
template <class... Floats>
inline Vec polynomial(Vec x, float highest, Floats... lower) {
  Vec sum = splat(highest);
  ((sum = fma(sum, x, splat(lower))), ...);
  return sum;
}

inline Vec abs(Vec x) { return from_bits(bits_of(x) & 0x7fffffff); }

inline Vec exp(Vec x) {
  // Beyond these the result is zero or infinite anyway.
  x = clamp(x, splat(-104), splat(89));
  // Adding this leaves no bits for a fraction, and so rounds.
  constexpr float kRounder = 0x1.8p23f;
  const Vec n = fma(x, splat(1.44269504f), splat(kRounder)) - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const Vec r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  return times_power_of_two(polynomial(r, 1.38146131e-3f, 8.36870996e-3f, 4.16683874e-2f, 1.66665207e-1f,
                                       4.99999935e-1f, 1.0f, 1.0f),
                            n);
}

inline Vec tanh(Vec x) {
  const Vec square = x * x;
  const Vec near_zero = fma(
      x * square, polynomial(square, 1.64587568e-2f, -5.26841428e-2f, 1.33209419e-1f, -3.33329575e-1f), x);
  return abs(x) < 0.55f ? near_zero : 1 - 2 / (exp(x + x) + 1);
}

/// The standard normal distribution function.
inline Vec normal_cdf(Vec x) {
  const Vec t = abs(x);
  const Vec slope = polynomial(t, 4.48280823e-6f, -2.50806535e-5f, -3.32340918e-4f, 5.18304156e-3f,
                               -3.65655499e-2f, -3.18249005e-1f, -7.97889803e-1f);
  const Vec tail = t > 6 ? Vec{} : 0.5f * exp(t * slope);
  return x < 0 ? tail : 1 - tail;
}

}  // namespace
}  // namespace rushlight::kernels
