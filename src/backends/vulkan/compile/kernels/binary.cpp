#include <numbers>

#include "backends/vulkan/compile/kernels/functions.h"

namespace rushlight::vulkan {
namespace {

Scalar is_negative(Scalar x) { return bits_of(x) < 0; }

Scalar power(Scalar base, Scalar exponent) {
  const Scalar is_whole = equal(unary_function("floor", exponent), exponent);
  const Scalar is_odd = is_whole & !equal(unary_function("floor", exponent * 0.5), exponent * 0.5);
  // By squaring, so that a whole result is exact.
  constexpr int kBits = 5;
  const Scalar count = to_int(least(abs(exponent), 1 << kBits));
  Scalar product = 1.0;
  Scalar square = abs(base);
  for (int bit = 0; bit < kBits; ++bit, square = square * square)
    product = where(equal(count & 1 << bit, 0), product, product * square);
  const Scalar general = call(GLSLstd450Exp2, {exponent * unary_function("log2", abs(base))});
  const Scalar magnitude =
      where(equal(abs(base), 1), 1.0,
            where(is_whole & (count < 1 << kBits), where(exponent < 0, quotient(1.0, product), product),
                  where(is_nan(base) | is_nan(exponent), NAN, general)));
  const Scalar is_complex = (base < 0) & is_finite(base) & !is_whole;
  return where(equal(exponent, 0), 1.0,
               where(is_complex, NAN, where(is_odd, with_sign(magnitude, base), magnitude)));
}

Scalar angle(Scalar y, Scalar x) {
  const Scalar slope = where(equal(y, 0) & !is_nan(x), 0.0, where(equal(abs(y), abs(x)), 1.0, abs(y / x)));
  const Scalar acute = unary_function("atan", slope);
  return with_sign(where(is_negative(x), std::numbers::pi - acute, acute), y);
}

Scalar of_floats(std::string_view kind, Scalar a, Scalar b) {
  if (kind == "add") return exact(a + b);
  if (kind == "sub") return exact(a - b);
  if (kind == "mul") return times(a, b);
  if (kind == "div") return quotient(a, b);
  if (kind == "pow") return power(a, b);
  if (kind == "prelu") return where(a > 0, a, a * b);
  if (kind == "copysign") return with_sign(a, b);
  if (kind == "atan2") return angle(a, b);
  if (kind == "logaddexp")
    return where(equal(a, b) & !is_finite(a), a,
                 greatest(a, b) + unary_function("log1p", unary_function("exp", -abs(a - b))));
  // Dividing to a whole number or a remainder needs an exact quotient, which Vulkan does not promise.
  unsupported("the GPU has no {} of floats", kind);
}

Scalar divide(Kernel& kernel, std::string_view kind, Scalar a, Scalar b) {
  kernel.fail_if(equal(b, 0), Fault::kDivision);
  b = where(equal(b, 0), 1, b);
  // Vulkan leaves the remainder of negative numbers open.
  const Scalar signs_differ = (a < 0) ^ (b < 0);
  const Scalar magnitude = abs(a) / abs(b);
  Scalar quotient = where(signs_differ, -magnitude, magnitude);
  if (kind.starts_with("floor")) quotient = quotient - to_int(signs_differ & !equal(quotient * b, a));
  return kind.ends_with("div") ? quotient : a - quotient * b;
}

Scalar of_integers(Kernel& kernel, std::string_view kind, Scalar a, Scalar b, bool wraps) {
  const auto checked = [&](Scalar result, FunctionRef<Scalar()> overflows) {
    if (!wraps) kernel.fail_if(overflows(), Fault::kWideInteger);
    return result;
  };
  const auto shifted_right = [](Scalar x, Scalar bits) {
    return compute(spv::OpShiftRightArithmetic, Scalar::kInt, {x, where(is_below(bits, 32), bits, 31)});
  };
  if (kind == "add") return checked(a + b, [&] { return ((a ^ (a + b)) & (b ^ (a + b))) < 0; });
  if (kind == "sub") return checked(a - b, [&] { return ((a ^ b) & (a ^ (a - b))) < 0; });
  if (kind == "mul")
    return checked(a * b, [&] { return abs(to_float(a) * to_float(b) - to_float(a * b)) > 0x1p30; });
  if (kind == "and") return a & b;
  if (kind == "or") return a | b;
  if (kind == "xor") return a ^ b;
  if (kind == "shift_right") return shifted_right(a, b);
  if (kind == "shift_left") {
    const Scalar result = where(is_below(b, 32), a << (b & 31), 0);
    return checked(result, [&] { return is_below(b, 64) & !equal(shifted_right(result, b), a); });
  }
  if (kind.ends_with("_div") || kind.ends_with("_mod")) {
    const Scalar result = divide(kernel, kind, a, b);
    return kind.ends_with("_mod") ? result
                                  : checked(result, [&] { return equal(a, INT32_MIN) & equal(b, -1); });
  }
  unsupported("the GPU has no {} of integers", kind);
}

}  // namespace

Scalar binary_function(Kernel& kernel, std::string_view kind, Scalar a, Scalar b, bool wraps) {
  const bool is_float = a.kind == Scalar::kFloat;
  const auto as_number = [&](Scalar truth) { return is_float ? to_float(truth) : to_int(truth); };
  if (kind == "equal") return as_number(equal(a, b));
  if (kind == "not_equal") return as_number(is_nan(a) | !equal(a, b));
  if (kind == "less") return as_number(a < b);
  if (kind == "less_equal") return as_number(a <= b);
  if (kind == "max") return where(is_nan(a), a, where(is_nan(b), b, greatest(a, b)));
  if (kind == "min") return where(is_nan(a), a, where(is_nan(b), b, least(a, b)));
  return is_float ? of_floats(kind, a, b) : of_integers(kernel, kind, a, b, wraps);
}

}  // namespace rushlight::vulkan
