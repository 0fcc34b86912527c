// The meaning of every kind of the `unary` step. Integers get `neg`, `abs` and the like from `binary`.

#include <cmath>
#include <numbers>

#include "kernels/row_op.h"
#include "kernels/selection.h"
#include "kernels/special.h"

namespace rushlight::kernels {
namespace {

template <class T, class F>
bool map_row(const RowArguments& row) {
  const auto* x = static_cast<const T*>(row.a);
  auto* y = static_cast<T*>(row.out);
  const auto alpha = static_cast<T>(row.alpha);
  const auto beta = static_cast<T>(row.beta);
  for (int64_t i = 0, count = row.count; i < count; ++i) {
    if constexpr (std::is_invocable_v<F, T>) {
      y[i] = static_cast<T>(F{}(x[i]));
    } else {
      y[i] = static_cast<T>(F{}(x[i], alpha, beta));
    }
  }
  return true;
}

/// `F` takes an element, and optionally the two parameters.
template <class F>
constexpr RowKind kind(std::string_view name, F /*function*/) {
  return {name, map_row<float, F>, map_row<double, F>};
}

/// In this form a NaN passes through, and `high` wins over a larger `low`.
template <class T>
T clamp(T x, T low, T high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

template <class T>
T sigmoid(T x) {
  return 1 / (1 + std::exp(-x));
}

template <class T>
T gelu_tanh(T x) {
  constexpr auto kScale = static_cast<T>(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return x * sigmoid(2 * kScale * (x + static_cast<T>(0.044715) * x * x * x));
}

constexpr RowKind kKinds[] = {
    kind("abs", [](auto x) { return std::abs(x); }),
    kind("neg", [](auto x) { return -x; }),
    kind("floor", [](auto x) { return std::floor(x); }),
    kind("ceil", [](auto x) { return std::ceil(x); }),
    kind("trunc", [](auto x) { return std::trunc(x); }),
    kind("round", [](auto x) { return std::nearbyint(x); }),
    kind("sqrt", [](auto x) { return std::sqrt(x); }),
    kind("rsqrt", [](auto x) { return 1 / std::sqrt(x); }),
    kind("exp", [](auto x) { return std::exp(x); }),
    kind("expm1", [](auto x) { return std::expm1(x); }),
    kind("log", [](auto x) { return std::log(x); }),
    kind("log2", [](auto x) { return std::log2(x); }),
    kind("log10", [](auto x) { return std::log10(x); }),
    kind("log1p", [](auto x) { return std::log1p(x); }),
    kind("sin", [](auto x) { return std::sin(x); }),
    kind("cos", [](auto x) { return std::cos(x); }),
    kind("tan", [](auto x) { return std::tan(x); }),
    kind("asin", [](auto x) { return std::asin(x); }),
    kind("acos", [](auto x) { return std::acos(x); }),
    kind("atan", [](auto x) { return std::atan(x); }),
    kind("sinh", [](auto x) { return std::sinh(x); }),
    kind("cosh", [](auto x) { return std::cosh(x); }),
    kind("tanh", [](auto x) { return std::tanh(x); }),
    kind("asinh", [](auto x) { return std::asinh(x); }),
    kind("acosh", [](auto x) { return std::acosh(x); }),
    kind("atanh", [](auto x) { return std::atanh(x); }),
    kind("erf", [](auto x) { return std::erf(x); }),
    kind("erfc", [](auto x) { return std::erfc(x); }),
    kind("erfinv", [](auto x) { return erfinv(x); }),
    kind("lgamma", [](auto x) { return log_gamma(x); }),
    kind("digamma", [](auto x) { return digamma(x); }),
    kind("erfcx", [](auto x) { return erfcx(x); }),
    kind("ndtri", [](auto x) { return ndtri(x); }),
    kind("airy_ai", [](auto x) { return airy_ai(x); }),
    kind("bessel_j0", [](auto x) { return j0(x); }),
    kind("bessel_j1", [](auto x) { return j1(x); }),
    kind("bessel_y0", [](auto x) { return y0(x); }),
    kind("bessel_y1", [](auto x) { return y1(x); }),
    kind("i0e", [](auto x) { return scaled_bessel_i(0, x); }),
    kind("i1e", [](auto x) { return scaled_bessel_i(1, x); }),
    kind("k0e", [](auto x) { return scaled_bessel_k(0, x); }),
    kind("k1e", [](auto x) { return scaled_bessel_k(1, x); }),
    kind("clamp", [](auto x, auto low, auto high) { return clamp(x, low, high); }),
    kind("leaky_relu", [](auto x, auto slope, auto) { return x > 0 ? x : x * slope; }),
    kind("affine", [](auto x, auto factor, auto term) { return x * factor + term; }),
    kind("sigmoid", [](auto x) { return sigmoid(x); }),
    kind("silu", [](auto x) { return x / (1 + std::exp(-x)); }),
    kind("hardsigmoid", []<class T>(T x) { return clamp<T>(x + 3, 0, 6) / 6; }),
    kind("hardswish", []<class T>(T x) { return x * clamp<T>(x + 3, 0, 6) / 6; }),
    kind("gelu", []<class T>(T x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>); }),
    kind("gelu_tanh", [](auto x) { return gelu_tanh(x); }),
};

}  // namespace

std::span<const RowKind> unary_kinds() {
  static constexpr auto kLinked = selected_from<kKinds>();
  return kLinked;
}

}  // namespace rushlight::kernels
