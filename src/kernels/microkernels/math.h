#pragma once

// Transcendental functions on vectors. The polynomials are minimax fits, or Taylor series where they
// are written as fractions, and are good to a few units in the last place.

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

inline Vec with_sign_of(Vec sign, Vec magnitude) {
  return from_bits((bits_of(sign) & ~0x7fffffff) | bits_of(abs(magnitude)));
}

/// Ties go to even. From 2^23 on, every float is whole.
inline Vec round(Vec x) { return abs(x) < 0x1p23f ? with_sign_of(x, abs(x) + 0x1p23f - 0x1p23f) : x; }
inline Vec floor(Vec x) { return round(x) > x ? round(x) - 1 : round(x); }

inline constexpr float kLog2OfE = 1.44269504f;

inline Vec exp(Vec x) {
  // Beyond these the result is zero or infinite anyway.
  x = clamp(x, splat(-104), splat(89));
  // Adding this leaves no bits for a fraction, and so rounds.
  constexpr float kRounder = 0x1.8p23f;
  const Vec n = fma(x, splat(kLog2OfE), splat(kRounder)) - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  const Vec r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  return times_power_of_two(polynomial(r, 1.38146131e-3f, 8.36870996e-3f, 4.16683874e-2f, 1.66665207e-1f,
                                       4.99999935e-1f, 1.0f, 1.0f),
                            n);
}

/// Two to the power of `x`, for `x` from -127, which gives zero, to 128, which gives infinity. It is much
/// cheaper than `exp`, but as a means to that it passes on the rounding error of a large `x`.
inline Vec exp2_in_range(Vec x) {
  // Adding this leaves the biased exponent in the lowest bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  const Vec shifted = x + kRounder;
  return polynomial(x - (shifted - kRounder), 1.32647272e-03f, 9.67151281e-03f, 5.55073374e-02f,
                    2.40222421e-01f, 6.93146978e-01f, 1.0f) *
         reinterpret_cast<Vec>(reinterpret_cast<Sums>(shifted) << 23);
}

/// x / (1 + 2^exponent).
inline Vec gated(Vec x, Vec exponent) {
  return x / (1 + exp2_in_range(clamp(exponent, splat(-127), splat(128))));
}

inline Vec expm1(Vec x) {
  return abs(x) < 0.35f ? x * polynomial(x, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f)
                        : exp(x) - 1;
}

/// It takes the logarithms of e and of two in that base. The second is in parts, of which the first
/// multiplies exactly.
inline Vec log_in_base(Vec x, float of_e, float of_two, float rest_of_two) {
  // x is 2^n m, with m between the roots of a half and of two.
  const IntVec is_subnormal = x < 0x1p-126f;
  const IntVec bits = bits_of(is_subnormal ? x * 0x1p23f : abs(x)) & 0x7fffffff;
  const IntVec above = bits - bits_of(splat(0.70710678f));
  const Vec n = __builtin_convertvector((above >> 23) - (is_subnormal & 23), Vec);
  const Vec f = from_bits(bits - (above & ~0x7fffff)) - 1;
  // log m is 2 atanh(s), rearranged so that its leading term is exact.
  const Vec s = f / (f + 2);
  const Vec rest = s * (s * s * polynomial(s * s, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3) - f);
  const Vec result = fma(n, splat(of_two), fma(n, splat(rest_of_two), (f + rest) * of_e));
  return x > 0 ? (x < kInfinity ? result : x) : x == 0 ? splat(-kInfinity) : splat(__builtin_nanf(""));
}

inline Vec log(Vec x) { return log_in_base(x, 1, 0.693359375f, -2.12194440e-4f); }

/// The quotient undoes the rounding of `1 + x`.
inline Vec log1p(Vec x) {
  const Vec sum = 1 + x;
  return ((sum == 1) | (sum == kInfinity)) ? x : log(sum) * (x / (sum - 1));
}

/// The sine of `x` plus some quarter turns.
template <int kQuarters>
inline Vec sine(Vec x) {
  // Pi / 2 in three parts, of which two multiply exactly up to this size. Larger angles are rare.
  constexpr float kLargest = 8192;
  const Vec shifted = fma(x, splat(0.636619772f), splat(0x1.8p23f));
  const Vec n = shifted - 0x1.8p23f;
  const Vec r = x - n * 1.5703125f - n * 4.83751297e-4f - n * 7.54978995e-8f;
  const IntVec quadrant = (bits_of(shifted) & 3) + kQuarters;
  const Vec sin = r * polynomial(r * r, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1.f);
  const Vec cos = polynomial(r * r, -1.f / 3628800, 1.f / 40320, -1.f / 720, 1.f / 24, -1.f / 2, 1.f);
  Vec result = ((quadrant & 1) != 0 ? cos : sin) * ((quadrant & 2) != 0 ? splat(-1) : splat(1));
  if (sum_of_lanes(abs(x) > kLargest ? splat(1) : Vec{}) == 0) return result;
  for (int i = 0; i < kLanes; ++i) {
    if (__builtin_fabsf(x[i]) > kLargest)
      result[i] = kQuarters == 0 ? __builtin_sinf(x[i]) : __builtin_cosf(x[i]);
  }
  return result;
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
  const Vec tail =
      t > 6
          ? Vec{}
          : exp2_in_range(polynomial(t, 6.46732520e-06f, -3.61837344e-05f, -4.79466594e-04f, 7.47754836e-03f,
                                     -5.27529375e-02f, -4.59136261e-01f, -1.15111166e+00f, -1.0f));
  return x < 0 ? tail : 1 - tail;
}

inline Vec erf(Vec x) {
  const Vec near_zero =
      x * 1.12837917f * polynomial(x * x, -1.f / 1320, 1.f / 216, -1.f / 42, 1.f / 10, -1.f / 3, 1.f);
  return abs(x) < 0.5f ? near_zero : with_sign_of(x, 1 - 2 * normal_cdf(abs(x) * -1.41421356f));
}

}  // namespace
}  // namespace rushlight::kernels
