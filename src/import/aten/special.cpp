#include <numbers>

#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// The name without its prefix.
std::string_view kind_of(const Call& call) {
  constexpr std::string_view kPrefix = "special_";
  return call.name.substr(call.name.starts_with(kPrefix) ? kPrefix.size() : 0);
}

/// The name ends in the kind and the order, such as "k1".
Value modified_bessel(Value x, const Call& call) {
  const std::string_view function = call.name.substr(call.name.size() - 2);
  x = convert(x, DType::kFloat64);
  const Value scaled = unary(std::string(function) + "e", x);
  if (kind_of(call).starts_with("scaled")) return scaled;
  return scaled * exp(function[0] == 'i' ? abs(x) : -x);
}

Value polygamma(int64_t order, Value x) {
  if (order == 0) return unary("digamma", x);
  const double factor = std::tgamma(order + 1) * (order % 2 == 1 ? 1 : -1);
  return factor * binary("zeta", order + 1, convert(x, DType::kFloat64));
}

Value log_ndtr(Value x) {
  const Value z = to_float(x) / std::numbers::sqrt2;
  return where(x < -1, log(unary("erfcx", -z) / 2) - z * z, unary("log1p", -unary("erfc", z) / 2));
}

Values frexp(Value x) {
  x = convert(x, DType::kFloat64);
  const Value is_plain = (abs(x) > 0) & (abs(x) < kInfinity);
  // The logarithm may round up to a whole number.
  const Value near = where(is_plain, minimum(floor(unary("log2", abs(x))), 1023), -1);
  const Value ratio = x / binary("pow", 2, near);
  const Value is_whole = abs(ratio) >= 1;
  return {where(is_whole, ratio / 2, ratio), where(is_plain, near + is_whole, 0)};
}

}  // namespace

void define_special(Table& t) {
  t.math(kCurve,
         "special_bessel_j0|special_bessel_j1|special_bessel_y0|special_bessel_y1|special_i0e|special_i1e|"
         "special_airy_ai|special_erfcx|special_ndtri(self|x)",
         [](Value x, const Call& call) { return unary(kind_of(call), x); });
  t.math(
      "i0|special_i0|special_i1|special_modified_bessel_i0|special_modified_bessel_i1|"
      "special_modified_bessel_k0|special_modified_bessel_k1|special_scaled_modified_bessel_k0|"
      "special_scaled_modified_bessel_k1(self|x)",
      modified_bessel);
  t.math(kCurve, "special_spherical_bessel_j0(x)",
         [](Value x) { return where(equal(x, 0), 1, where(abs(x) < kInfinity, unary("sin", x), 0) / x); });
  t.math(kCurve, "special_log_ndtr(self)", log_ndtr);
  t.math("polygamma|special_polygamma(n, self)", polygamma);
  t.math("special_zeta|igamma|igammac|special_gammainc|special_gammaincc(self, other)",
         [](Value a, Value b, const Call& call) {
           std::string_view kind = kind_of(call);
           if (kind.starts_with("gammainc")) kind = kind == "gammainc" ? "igamma" : "igammac";
           return binary(kind, convert(a, compute_type(call.dtype)), convert(b, compute_type(call.dtype)));
         });
  t.exact("frexp(self)", frexp);
}

}  // namespace rushlight::import::aten
