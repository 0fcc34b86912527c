#include "kernels/special.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace rushlight::kernels {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kNegligible = 1e-17;

/// The terms of Hankel's expansion for a large `x`, added up by their position modulo 4.
struct Expansion {
  double sums[4] = {1};

  Expansion(double order, double x) {
    double term = 1;
    for (int k = 1; k < 24; ++k) {
      term *= (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
      sums[k % 4] += term;
    }
  }
};

}  // namespace

double erfinv(double y) {
  if (!(std::abs(y) < 1)) return std::abs(y) == 1 ? y * HUGE_VAL : NAN;
  // erf is concave on the positive side, so Newton's method climbs from a start below the root.
  const double tail = 1 - std::abs(y);
  double x = std::sqrt(-std::log1p(-y * y) * std::numbers::pi / 4);
  for (int round = 0; round < 16; ++round) {
    const double error = tail < 0.5 ? tail - std::erfc(x) : std::erf(x) - std::abs(y);
    x -= error * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
  }
  return std::copysign(x, y);
}

double digamma(double x) {
  if (x == 0) return std::copysign(HUGE_VAL, -x);
  if (x < 0) {
    const double fraction = x - std::trunc(x);
    return fraction == 0 ? NAN : digamma(1 - x) - std::numbers::pi / std::tan(std::numbers::pi * fraction);
  }
  // The recurrence moves `x` up to where the asymptotic series is exact to a double.
  double shift = 0;
  while (x < 24) shift += 1 / x++;
  const double y = 1 / (x * x);
  return std::log(x) - 0.5 / x - y * (1. / 12 - y * (1. / 120 - y * (1. / 252 - y / 240))) - shift;
}

/// On POSIX, `std::lgamma` writes a global, on which threads would race.
double log_gamma(double x) {
#ifdef _WIN32
  return std::lgamma(x);
#else
  int sign = 0;
  return lgamma_r(x, &sign);
#endif
}

double erfcx(double x) {
  if (!(x > 20)) return std::exp(x * x) * std::erfc(x);
  double series = 1;
  for (int k = 8; k > 0; --k) series = 1 - series * (k - 0.5) / x / x;
  return series * inv_sqrtpi / x;
}

double ndtri(double p) {
  const double tail = 2 * std::min(p, 1 - p);
  if (!(tail > 0 && tail < 0.1)) return p < 0 ? NAN : sqrt2 * erfinv(2 * p - 1);
  // Newton's method on the logarithm of erfc, which is concave and never underflows.
  double x = std::sqrt(-std::log(tail));
  for (int round = 0; round < 6; ++round)
    x += (std::log(erfcx(x)) - x * x - std::log(tail)) * erfcx(x) / (2 * inv_sqrtpi);
  return std::copysign(sqrt2 * x, p - 0.5);
}

double zeta(double s, double q) {
  if (s == 1) return HUGE_VAL;
  if (s < 1) return NAN;
  if (q <= 0) {
    if (q == std::floor(q)) return HUGE_VAL;
    if (s != std::floor(s)) return NAN;
    // The terms below zero, mirrored, are the start of another such sum.
    const double above = q - std::floor(q);
    return zeta(s, above) + std::pow(-1, s) * (zeta(s, 1 - above) - zeta(s, 1 - q));
  }
  double sum = 0;
  for (int k = 0; k < 16; ++k) sum += std::pow(q++, -s);
  const double last = std::pow(q, -s);
  if (last == 0) return sum;
  // Euler and Maclaurin's formula for the rest.
  sum += last * (q / (s - 1) + 0.5);
  double derivative = last * s / q;
  for (const double divisor : {12., -720., 30240., -1209600., 47900160.}) {
    sum += derivative / divisor;
    derivative *= (s + 1) * (s + 2) / q / q;
    s += 2;
  }
  return sum;
}

double incomplete_gamma(double a, double x, bool is_upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || std::isinf(a)))) return NAN;
  if (a == 0 || std::isinf(x)) return is_upper ? 0 : 1;
  if (x == 0 || std::isinf(a)) return is_upper ? 1 : 0;
  if (a > 1e7) {
    // The cube root is then normal, after Wilson and Hilferty.
    const double z = (std::cbrt(x / a) - 1 + 1 / (9 * a)) * 3 * std::sqrt(a);
    return std::erfc((is_upper ? z : -z) / sqrt2) / 2;
  }
  const double front = std::exp(a * std::log(x) - x - log_gamma(a));
  const int terms = 100 + static_cast<int>(10 * std::sqrt(a));
  // Both the series and the continued fraction are evaluated from their ends.
  double rest = 0;
  if (x < a + 1) {
    for (int k = terms; k > 0; --k) rest = x / (a + k) * (1 + rest);
    const double lower = front * (1 + rest) / a;
    return is_upper ? 1 - lower : lower;
  }
  for (int k = terms; k > 0; --k) rest = k * (k - a) / (x + 2 * k + 1 - a - rest);
  const double upper = front / (x + 1 - a - rest);
  return is_upper ? upper : 1 - upper;
}

double scaled_bessel_i(int order, double x) {
  if (x < 0) return (order == 0 ? 1 : -1) * scaled_bessel_i(order, -x);
  if (!(x < 20)) {
    const auto [sums] = Expansion(order, x);
    return (sums[0] - sums[1] + sums[2] - sums[3]) / std::sqrt(2 * pi * x);
  }
  double sum = 0;
  double term = order == 0 ? 1 : x / 2;
  for (int k = 1; term > kNegligible * sum; ++k) {
    sum += term;
    term *= x * x / (4 * k * (k + order));
  }
  return sum * std::exp(-x);
}

double scaled_bessel_k(double order, double x) {
  if (!(x > 0)) return x == 0 ? HUGE_VAL : NAN;
  if (x >= 20) {
    const auto [sums] = Expansion(order, x);
    return (sums[0] + sums[1] + sums[2] + sums[3]) * std::sqrt(pi / 2 / x);
  }
  // On this integral, the error of the trapezoid rule falls exponentially with the step.
  constexpr double kStep = 0.15;
  double sum = 0.5;
  for (int k = 1;; ++k) {
    const double exponent = x * (std::cosh(k * kStep) - 1);
    if (exponent > 40) return sum * kStep;
    sum += std::exp(-exponent) * std::cosh(order * k * kStep);
  }
}

double airy_ai(double x) {
  if (!std::isfinite(x)) return NAN;
  const double phase = 2 * std::pow(std::abs(x), 1.5) / 3;
  if (x > 1) return std::sqrt(x / 3) / pi * scaled_bessel_k(1. / 3, phase) * std::exp(-phase);
  if (x < -7) {
    const auto [sums] = Expansion(1. / 3, phase);
    return ((sums[0] - sums[2]) * std::cos(phase - pi / 4) - (sums[1] - sums[3]) * std::sin(phase - pi / 4)) *
           inv_sqrtpi / std::pow(-x, 0.25);
  }
  // Taylor's series follows from y'' = x * y, and from the value and the slope at 0.
  double even = 0.355028053887817239;
  double odd = -0.258819403792806798 * x;
  double sum = 0;
  for (int k = 3; k < 120; k += 3) {
    sum += even + odd;
    even *= x * x * x / (k * (k - 1));
    odd *= x * x * x / (k * (k + 1));
  }
  return sum;
}

}  // namespace rushlight::kernels
