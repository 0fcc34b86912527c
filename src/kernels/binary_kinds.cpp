// The meaning of every kind of the `binary` step, by PyTorch's rules for signs and NaN. Integers wrap, and a
// comparison gives 0 or 1.

#include <cmath>

#include "kernels/row_op.h"
#include "kernels/selection.h"
#include "kernels/special.h"

namespace rushlight::kernels {
namespace {

template <class T, class F, bool kDivides = false>
bool zip_row(const RowArguments& row) {
  const auto* a = static_cast<const T*>(row.a);
  const auto* b = static_cast<const T*>(row.b);
  auto* y = static_cast<T*>(row.out);
  for (int64_t i = 0, count = row.count; i < count; ++i) {
    if (kDivides && b[i] == 0) return false;
    y[i] = static_cast<T>(F{}(a[i], b[i]));
  }
  return true;
}

template <class F>
constexpr RowKind for_floats(std::string_view name, F /*function*/) {
  return {name, zip_row<float, F>, zip_row<double, F>};
}

template <class F>
constexpr RowKind for_integers(std::string_view name, F /*function*/) {
  return {.name = name, .int64 = zip_row<int64_t, F>};
}

template <class Integer = int64_t, class F>
constexpr RowKind for_all(std::string_view name, F /*function*/) {
  return {name, zip_row<float, F>, zip_row<double, F>, zip_row<Integer, F>};
}

template <class F, class G>
constexpr RowKind division(std::string_view name, F /*for_floats*/, G /*for_integers*/) {
  return {name, zip_row<float, F>, zip_row<double, F>, zip_row<int64_t, G, true>};
}

template <class T>
T float_mod(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Python's rule: the quotient that goes with the exact remainder, which `floor(a / b)` is not always.
template <class T>
T float_floor_div(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return quotient == 0 ? std::copysign(T{0}, a / b) : std::nearbyint(quotient);
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    uint64_t result = 1;
    auto square = static_cast<uint64_t>(base);
    for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) result *= square;
    }
    return static_cast<T>(result);
  }
}

template <class T>
T logaddexp(T a, T b) {
  if (std::isinf(a) && a == b) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

constexpr bool is_shift(int64_t bits) { return 0 <= bits && bits < 64; }

constexpr RowKind kKinds[] = {
    for_all<uint64_t>("add", [](auto a, auto b) { return a + b; }),
    for_all<uint64_t>("sub", [](auto a, auto b) { return a - b; }),
    for_all<uint64_t>("mul", [](auto a, auto b) { return a * b; }),
    for_floats("div", [](auto a, auto b) { return a / b; }),
    division(
        "floor_div", [](auto a, auto b) { return float_floor_div(a, b); },
        [](int64_t a, int64_t b) { return floor_div(a, b); }),
    division(
        "trunc_div", [](auto a, auto b) { return std::trunc(a / b); },
        [](int64_t a, int64_t b) { return b == -1 ? floor_div(a, b) : a / b; }),
    division(
        "floor_mod", [](auto a, auto b) { return float_mod(a, b); },
        [](int64_t a, int64_t b) { return floor_mod(a, b); }),
    division(
        "trunc_mod", [](auto a, auto b) { return std::fmod(a, b); },
        [](int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }),
    for_all("pow", [](auto a, auto b) { return power(a, b); }),
    for_all("max", [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; }),
    for_all("min", [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; }),
    for_floats("prelu", [](auto x, auto slope) { return x > 0 ? x : x * slope; }),
    for_floats("atan2", [](auto a, auto b) { return std::atan2(a, b); }),
    for_floats("hypot", [](auto a, auto b) { return std::hypot(a, b); }),
    for_floats("copysign", [](auto a, auto b) { return std::copysign(a, b); }),
    for_floats("nextafter", [](auto a, auto b) { return std::nextafter(a, b); }),
    for_floats("logaddexp", [](auto a, auto b) { return logaddexp(a, b); }),
    for_floats("zeta", [](auto s, auto q) { return zeta(s, q); }),
    for_floats("igamma", [](auto a, auto x) { return incomplete_gamma(a, x, false); }),
    for_floats("igammac", [](auto a, auto x) { return incomplete_gamma(a, x, true); }),
    for_all("equal", [](auto a, auto b) { return a == b; }),
    for_all("not_equal", [](auto a, auto b) { return a != b; }),
    for_all("less", [](auto a, auto b) { return a < b; }),
    for_all("less_equal", [](auto a, auto b) { return a <= b; }),
    for_integers("and", [](int64_t a, int64_t b) { return a & b; }),
    for_integers("or", [](int64_t a, int64_t b) { return a | b; }),
    for_integers("xor", [](int64_t a, int64_t b) { return a ^ b; }),
    for_integers("shift_left", [](int64_t a, int64_t b) { return is_shift(b) ? a << b : 0; }),
    for_integers("shift_right", [](int64_t a, int64_t b) { return a >> (is_shift(b) ? b : 63); }),
};

}  // namespace

std::span<const RowKind> binary_kinds() {
  static constexpr auto kLinked = selected_from<kKinds>();
  return kLinked;
}

}  // namespace rushlight::kernels
