#include <limits>
#include <numbers>

#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

Value is_infinite(Value x) {
  return is_complex(x) ? is_infinite(real_part(x)) | is_infinite(imaginary_part(x))
                       : equal(abs(x), kInfinity);
}

Value sign(Value x) {
  if (is_complex(x)) return where(equal(x, 0), x, x / abs(x));
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::kInt64;
  return convert(x > 0, dtype) - convert(x < 0, dtype);
}

Value divide(Value a, Value b, std::string_view rounding) {
  if (rounding.empty()) return a / b;
  return binary(rounding == "floor" ? "floor_div" : "trunc_div", a, b);
}

double largest_finite(DType dtype) {
  if (dtype == DType::kFloat16) return 65504;
  if (dtype == DType::kBfloat16) return 0x1.fep127;
  return dtype == DType::kFloat32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

Value nan_to_num(Value x, Value nan, Value positive, Value negative) {
  if (!is_float(x.dtype())) return x;
  const double largest = largest_finite(x.dtype());
  const Value finite = where(equal(x, kInfinity), positive ? positive : largest,
                             where(equal(x, -kInfinity), negative ? negative : -largest, x));
  return where(is_nan(x), nan ? nan : 0, finite);
}

Value gcd(Value a, Value b) {
  const DType dtype = promote({a, b});
  const auto unfinished = [](const Values& x) { return sum(to_index(to_bool(x[1])), all_axes(x[1])); };
  const auto euclid = [](const Values& x) {
    return Values{where(x[1], x[1], x[0]), binary("trunc_mod", x[0], where(x[1], x[1], 1))};
  };
  return loop(broadcast({abs(convert(a, dtype)), abs(convert(b, dtype))}), unfinished, euclid)[0];
}

void define_unary(Table& t) {
  t.math(
      kCurve,
      "sqrt|rsqrt|exp|expm1|log|log2|log10|log1p|sin|cos|tan|asin|acos|atan|sinh|cosh|tanh|asinh|acosh|atanh|"
      "erf|erfc|erfinv|lgamma|digamma(self)",
      [](Value x, const Call& call) { return unary(call.name, x); });
  t.exact(kCurve, "floor|ceil|trunc|round(self)",
          [](Value x, const Call& call) { return is_float(x.dtype()) ? unary(call.name, x) : x; });
  t.math(kCurve, "round(self, decimals)", [](Value x, int64_t decimals) {
    const double scale = std::pow(10.0, std::abs(decimals));
    return decimals < 0 ? unary("round", x / scale) * scale : unary("round", x * scale) / scale;
  });
  t.exact(kCurve, "abs(self)", [](Value x) { return abs(x); });
  t.exact(kRearrange, "neg(self)", [](Value x) { return -x; });
  t.exact(kCurve, "sign|sgn(self)", sign);
  t.exact("signbit(self)", [](Value x) { return binary("copysign", 1, x) < 0; });
  t.math(kCurve, "frac(self)", [](Value x) { return x - unary("trunc", x); });
  t.math(kCurve, "reciprocal(self)", [](Value x) { return 1 / x; });
  t.math(kCurve, "square(self)", [](Value x) { return pow(x, 2); });
  t.math(kCurve, "exp2(self)", [](Value x) { return binary("pow", 2, to_float(x)); });
  t.exact("isnan(self)", is_nan);
  t.exact("isinf(self)", is_infinite);
  t.exact("isfinite(self)", [](Value x) { return logical_not(is_nan(x) | is_infinite(x)); });
  t.exact("nan_to_num(self, nan=None, posinf=None, neginf=None)", nan_to_num);
  t.exact("logical_not(self)", logical_not);
  t.exact("bitwise_not(self)",
          [](Value x) { return x.dtype() == DType::kBool ? logical_not(x) : binary("xor", x, -1); });

  t.exact("complex(real, imag)", complex);
  t.exact("polar(abs, angle)", [](Value length, Value angle) {
    return complex(length * unary("cos", angle), length * unary("sin", angle));
  });
  t.view(kNone, "conj(self)", conjugate);
  t.exact("_conj|conj_physical|_conj_physical(self)", conjugate);
  t.math("angle(self)", [](Value x) {
    return is_complex(x) ? binary("atan2", imaginary_part(x), real_part(x))
                         : where(is_nan(x), x, (x < 0) * std::numbers::pi);
  });
}

void define_binary(Table& t) {
  t.math(kAdd, "add(self, other, alpha=1)",
         [](Value a, Value b, Value alpha) { return a + scaled(b, alpha); });
  t.math(kArithmetic, "sub|subtract(self, other, alpha=1)",
         [](Value a, Value b, Value alpha) { return a - scaled(b, alpha); });
  t.math(kArithmetic, "rsub(self, other, alpha=1)",
         [](Value a, Value b, Value alpha) { return b - scaled(a, alpha); });
  t.math(kArithmetic, "mul|multiply(self, other)", [](Value a, Value b) { return a * b; });
  t.math(kCurve, "div|divide|true_divide(self, other, rounding_mode=None)", divide);
  t.math("floor_divide(self, other)", [](Value a, Value b) { return binary("floor_div", a, b); });
  t.math("remainder(self, other)", [](Value a, Value b) { return binary("floor_mod", a, b); });
  t.math("fmod(self, other)", [](Value a, Value b) { return binary("trunc_mod", a, b); });
  t.math(kCurve, "pow(self, exponent)", [](Value x, Value exponent) { return pow(x, exponent); });
  t.math("atan2|hypot|copysign|logaddexp(self, other)",
         [](Value a, Value b, const Call& call) { return binary(call.name, a, b); });
  t.exact("nextafter(self, other)", [](Value a, Value b, const Call& call) {
    if (is_half(call.dtype)) unsupported("there is no nextafter for {}", name_of(call.dtype));
    return binary("nextafter", a, b);
  });
  t.exact(kArithmetic, "maximum|max(self, other)", maximum);
  t.exact(kArithmetic, "minimum|min(self, other)", minimum);
  t.exact("fmax|fmin(self, other)", [](Value a, Value b, const Call& call) {
    return where(is_nan(a), b, where(is_nan(b), a, binary(call.name.substr(1), a, b)));
  });
  t.exact("gcd(self, other)", gcd);
  t.exact("lcm(self, other)",
          [](Value a, Value b) { return abs(binary("trunc_div", a, maximum(gcd(a, b), 1)) * b); });
  t.math("xlogy(self, other)",
         [](Value a, Value b) { return where(equal(a, 0) & equal(b, b), 0, a * log(b)); });
  t.math("lerp(self, end, weight)", [](Value a, Value b, Value weight) {
    return where(abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight));
  });
  t.math("addcmul(self, tensor1, tensor2, value=1)",
         [](Value x, Value a, Value b, Value factor) { return x + scaled(a, factor) * b; });
  t.math("addcdiv(self, tensor1, tensor2, value=1)",
         [](Value x, Value a, Value b, Value factor) { return x + scaled(a, factor) / b; });
  t.exact(kClamp, "clamp|clip|clamp_min|clamp_max(self, min=None, max=None)",
          [](Value x, Value low, Value high, const Call& call) {
            return clamp(convert(x, call.dtype), low, high);
          });
}

void define_logic(Table& t) {
  t.exact(kChoice, "eq(self, other)", [](Value a, Value b) { return equal(a, b); });
  t.exact(kChoice, "ne|not_equal(self, other)", not_equal);
  t.exact(kChoice, "lt|less(self, other)", [](Value a, Value b) { return a < b; });
  t.exact(kChoice, "le|less_equal(self, other)", [](Value a, Value b) { return a <= b; });
  t.exact(kChoice, "gt|greater(self, other)", [](Value a, Value b) { return a > b; });
  t.exact(kChoice, "ge|greater_equal(self, other)", [](Value a, Value b) { return a >= b; });
  t.exact("logical_and|logical_or|logical_xor(self, other)", [](Value a, Value b, const Call& call) {
    return binary(call.name.substr(call.name.find('_') + 1), to_bool(a), to_bool(b));
  });
  t.exact("bitwise_and|__and__(self, other)", [](Value a, Value b) { return a & b; });
  t.exact("bitwise_or|__or__(self, other)", [](Value a, Value b) { return a | b; });
  t.exact("bitwise_xor|__xor__(self, other)", [](Value a, Value b) { return binary("xor", a, b); });
  t.exact("bitwise_left_shift|__lshift__(self, other)",
          [](Value a, Value b) { return binary("shift_left", a, b); });
  t.exact("bitwise_right_shift|__rshift__(self, other)",
          [](Value a, Value b) { return binary("shift_right", a, b); });
  t.exact(kChoice, "where(condition, self, other)", where);
  t.exact(kChoice, "masked_fill(self, mask, value)",
          [](Value x, Value mask, Value value) { return where(mask, convert(value, x.dtype()), x); });
}

}  // namespace

void define_arithmetic(Table& t) {
  define_unary(t);
  define_binary(t);
  define_logic(t);
}

}  // namespace rushlight::import::aten
