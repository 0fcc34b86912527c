#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// The polynomial of degree k + 1, from those of degree k and k - 1.
Value next_polynomial(std::string_view family, Value x, Value k, Value current, Value previous) {
  if (family == "hermite_polynomial_h") return 2 * (x * current - k * previous);
  if (family == "hermite_polynomial_he") return x * current - k * previous;
  if (family == "laguerre_polynomial_l") return ((2 * k + 1 - x) * current - k * previous) / (k + 1);
  if (family == "legendre_polynomial_p") return ((2 * k + 1) * x * current - k * previous) / (k + 1);
  return 2 * x * current - previous;
}

Value polynomial(Value x, Value degree, const Call& call) {
  const std::string_view family = call.name.substr(call.name.find('_') + 1);
  const Values both =
      broadcast({convert(x, compute_type(call.dtype)), to_index(convert(degree, call.dtype))});
  x = family.starts_with("shifted") ? 2 * both[0] - 1 : both[0];
  // Starting from degree -1 is what tells Chebyshev's four kinds apart.
  const char kind = family.back();
  int constant = 0;
  if (kind == 'v') constant = 1;
  if (kind == 'w') constant = -1;
  const Value before = full(x.shape(), kind == 't' ? x : Value(constant), x.dtype());
  const auto unfinished = [&](const Values& carried) { return any_of(carried[0] < both[1]); };
  const auto advance = [&](const Values& carried) {
    const Value next = next_polynomial(family, x, carried[0], carried[1], carried[2]);
    return Values{carried[0] + 1, where(carried[0] < both[1], next, carried[1]), carried[1]};
  };
  return where(both[1] < 0, 0, loop({0, full(x.shape(), 1, x.dtype()), before}, unfinished, advance)[1]);
}

}  // namespace

void define_polynomials(Table& t) {
  t.math(
      "special_chebyshev_polynomial_t|special_chebyshev_polynomial_u|special_chebyshev_polynomial_v|"
      "special_chebyshev_polynomial_w|special_shifted_chebyshev_polynomial_t|"
      "special_shifted_chebyshev_polynomial_u|special_shifted_chebyshev_polynomial_v|"
      "special_shifted_chebyshev_polynomial_w|special_hermite_polynomial_h|"
      "special_hermite_polynomial_he|special_laguerre_polynomial_l|special_legendre_polynomial_p(x, n)",
      polynomial);
}

}  // namespace rushlight::import::aten
