// Vulkan bounds the error of its sine and arctangent only loosely, and that of others not near zero. So those
// are our own.

#include <numbers>

#include "backends/vulkan/compile/kernels/functions.h"

namespace rushlight::vulkan {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

constexpr float kInfinity = HUGE_VALF;

/// The highest power first.
Scalar polynomial(Scalar x, std::initializer_list<double> coefficients) {
  Scalar sum = *coefficients.begin();
  for (const double each : std::span(coefficients).subspan(1)) sum = sum * x + each;
  return sum;
}

Scalar keeping_nan(Scalar x, Scalar result) { return where(is_nan(x), x, result); }
Scalar exp(Scalar x) { return call(GLSLstd450Exp, {x}); }
Scalar sqrt(Scalar x) { return where(x < 0, NAN, call(GLSLstd450Sqrt, {x})); }

/// a - b * c, where that is near 0. The products of halves of mantissas are exact.
Scalar residual(Scalar a, Scalar b, Scalar c) {
  const auto halves = [](Scalar x) {
    const Scalar high = from_bits(bits_of(x) & ~0xFFF);
    return std::array{high, exact(x - high)};
  };
  for (const Scalar& left : halves(b)) {
    for (const Scalar& right : halves(c)) a = exact(a - exact(left * right));
  }
  return a;
}

/// A step of Newton's method, for a result that came from `x`, unless that is too small to leave a residual.
Scalar refined(Scalar x, Scalar result, Scalar step) {
  return where((abs(x) > 0x1p-90) & is_finite(step), exact(result + step), result);
}

/// So that the root of a square is whole.
Scalar nearest_sqrt(Scalar x) {
  const Scalar root = sqrt(x);
  return refined(x, root, residual(x, root, root) / (2 * root));
}

/// For |x| below 0.5.
Scalar log1p_of_small(Scalar x) {
  const Scalar s = x / (2 + x);
  return 2 * s * polynomial(s * s, {1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 0.2, 1.0 / 3, 1});
}

/// It is exact for powers of 2.
Scalar log2(Scalar x) {
  constexpr int32_t kHalfRootOfTwo = 0x3F3504F3;
  const Scalar is_tiny = x < 0x1p-100;
  const Scalar above = bits_of(where(is_tiny, x * 0x1p32, x)) - kHalfRootOfTwo;
  const Scalar exponent = field(above, 23, 9, true) - where(is_tiny, 32, 0);
  const Scalar mantissa = from_bits(field(above, 0, 23) + kHalfRootOfTwo);
  const Scalar result = to_float(exponent) + log1p_of_small(mantissa - 1) * std::numbers::log2e;
  return where(x < 0, NAN, where(equal(x, 0), -kInfinity, where(is_finite(x), result, x)));
}

Scalar log(Scalar x) { return log2(x) * ln2; }

/// A result within its error of a whole number is taken to be that.
Scalar log10(Scalar x) {
  const Scalar result = log2(x) * (ln2 * std::numbers::log10e);
  const Scalar whole = call(GLSLstd450RoundEven, {result});
  return where(abs(result - whole) < abs(whole) * 0x1.8p-23, whole, result);
}

Scalar clamp(Scalar x, double low, double high) {
  Scalar bounded = x;
  if (low != -HUGE_VAL) bounded = greatest(bounded, low);
  if (high != HUGE_VAL) bounded = least(bounded, high);
  return std::isnan(low) || std::isnan(high) ? Scalar(NAN) : keeping_nan(x, bounded);
}

Scalar sigmoid(Scalar x) { return keeping_nan(x, 1 / (1 + exp(-x))); }

Scalar expm1(Scalar x) {
  return where(abs(x) < 0.5,
               x * polynomial(x, {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1}),
               exp(x) - 1);
}

Scalar log1p(Scalar x) { return where(abs(x) < 0.5, log1p_of_small(x), log(1 + x)); }

Scalar tanh(Scalar x) {
  const Scalar less_one = expm1(-2 * abs(x));
  return keeping_nan(x, with_sign(less_one / (2 + less_one), x));
}

/// For x from 0. It is Numerical Recipes' fit, whose relative error is below 1.2e-7.
Scalar upper_tail(Scalar x) {
  const Scalar t = 1 / (1 + 0.5 * x);
  return t * exp(polynomial(t, {0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806,
                                0.09678418, 0.37409196, 1.00002368, -1.26551223}) -
                 x * x);
}

Scalar erfc(Scalar x) { return keeping_nan(x, where(x < 0, 2 - upper_tail(abs(x)), upper_tail(abs(x)))); }

Scalar erf(Scalar x) {
  const Scalar series = x * polynomial(x * x, {-1.0 / 1320, 1.0 / 216, -1.0 / 42, 0.1, -1.0 / 3, 1}) *
                        (2 * std::numbers::inv_sqrtpi);
  return keeping_nan(x, where(abs(x) < 0.5, series, with_sign(1 - upper_tail(abs(x)), x)));
}

/// The sine of |x| plus some quarter turns. Payne and Hanek's reduction: the mantissa times the 64 bits of 1
/// / 2π that matter at its exponent gives the fraction of a turn.
Scalar sine(Scalar x, int quarters) {
  constexpr std::array<uint32_t, 7> kBits{0,          0x28BE60DB, 0x9391054A, 0x7F09D5F4,
                                          0x7D4D3770, 0x36D8A566, 0x4F10E410};
  const Scalar first_bit = greatest(field(bits_of(x), 23, 8) - 118, 0);
  const auto word = [&](size_t later) {
    Scalar chosen = kBits[later];
    for (size_t i = 1; i + 2 < kBits.size(); ++i)
      chosen = where(equal(first_bit / 32, i), kBits[i + later], chosen);
    return chosen;
  };
  const auto window = [&](size_t later) {
    return word(later) << first_bit % 32 | word(later + 1) >> 1 >> (31 - first_bit % 32);
  };
  Module& code = Module::current();
  const Scalar mantissa = field(bits_of(x), 0, 23) | 1 << 23;
  const Id pair =
      code.pure(spv::OpUMulExtended, code.type(spv::OpTypeStruct, {code.word_type(), code.word_type()}),
                {mantissa.id, window(1).id});
  const auto part = [&](uint32_t i) {
    return Scalar(Scalar::kInt, code.pure(spv::OpCompositeExtract, code.word_type(), {pair, i}));
  };
  const Scalar turns = part(1) + mantissa * window(0);
  const Scalar nearest = (turns + (1 << 29)) >> 30;
  const Scalar rest = (to_float(turns - (nearest << 30)) + to_float(part(0) >> 1) * 0x1p-31) * (0x1p-31 * pi);

  const Scalar is_small = abs(x) < pi / 4;
  const Scalar r = where(is_small, abs(x), rest);
  const Scalar quadrant = where(is_small, 0, nearest) + quarters;
  const Scalar odd = r * polynomial(r * r, {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1});
  const Scalar even = polynomial(r * r, {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1});
  const Scalar magnitude = where(equal(quadrant & 1, 0), odd, even);
  return where(is_finite(x), where(equal(quadrant & 2, 0), magnitude, -magnitude), NAN);
}

Scalar sin(Scalar x) { return from_bits(bits_of(sine(x, 0)) ^ (bits_of(x) & INT32_MIN)); }

Scalar atan(Scalar x) {
  const Scalar a = abs(x);
  const Scalar is_steep = a > std::numbers::sqrt2 + 1;
  const Scalar is_middling = a > std::numbers::sqrt2 - 1;
  const Scalar r = where(is_steep, -1 / a, where(is_middling, (a - 1) / (a + 1), a));
  const Scalar series =
      r * polynomial(r * r, {1.0 / 17, -1.0 / 15, 1.0 / 13, -1.0 / 11, 1.0 / 9, -1.0 / 7, 0.2, -1.0 / 3, 1});
  return keeping_nan(x, with_sign(where(is_steep, pi / 2, where(is_middling, pi / 4, 0.0)) + series, x));
}

// Halving afterwards would overflow too soon.
Scalar cosh(Scalar x) { return exp(x - ln2) + exp(-x - ln2); }

// Beyond this a square would overflow, and the 1 beside it no longer counts.
constexpr double kHuge = 0x1p30;

Scalar asinh(Scalar x) {
  const Scalar a = abs(x);
  return with_sign(where(a < kHuge, log1p(a + a * a / (1 + sqrt(1 + a * a))), log(a) + ln2), x);
}

Scalar acosh(Scalar x) {
  return where(x < 1, NAN, where(x < kHuge, log1p(x - 1 + sqrt((x - 1) * (x + 1))), log(x) + ln2));
}

Scalar gelu_tanh(Scalar x) {
  return x * sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
}

struct Function {
  std::string_view kind;
  Scalar (*of)(Scalar);
};

constexpr Function kFunctions[] = {
    {"abs", [](Scalar x) { return abs(x); }},
    {"neg", [](Scalar x) { return from_bits(bits_of(x) ^ INT32_MIN); }},
    {"floor", [](Scalar x) { return call(GLSLstd450Floor, {x}); }},
    {"ceil", [](Scalar x) { return call(GLSLstd450Ceil, {x}); }},
    {"trunc", [](Scalar x) { return call(GLSLstd450Trunc, {x}); }},
    {"round", [](Scalar x) { return call(GLSLstd450RoundEven, {x}); }},
    {"sqrt", nearest_sqrt},
    {"rsqrt", [](Scalar x) { return 1 / sqrt(x); }},
    {"exp", [](Scalar x) { return keeping_nan(x, exp(x)); }},
    {"expm1", [](Scalar x) { return keeping_nan(x, expm1(x)); }},
    {"log", log},
    {"log2", log2},
    {"log10", log10},
    {"log1p", log1p},
    {"sin", sin},
    {"cos", [](Scalar x) { return sine(x, 1); }},
    {"tan", [](Scalar x) { return sin(x) / sine(x, 1); }},
    {"asin", [](Scalar x) { return atan(x / sqrt((1 - x) * (1 + x))); }},
    {"acos", [](Scalar x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }},
    {"atan", atan},
    {"sinh", [](Scalar x) { return tanh(x) * cosh(x); }},
    {"cosh", [](Scalar x) { return keeping_nan(x, cosh(x)); }},
    {"tanh", tanh},
    {"asinh", asinh},
    {"acosh", acosh},
    {"atanh", [](Scalar x) { return with_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x); }},
    {"erf", erf},
    {"erfc", erfc},
    {"sigmoid", sigmoid},
    {"silu", [](Scalar x) { return x / (1 + exp(-x)); }},
    {"hardsigmoid", [](Scalar x) { return clamp(x + 3, 0, 6) / 6; }},
    {"hardswish", [](Scalar x) { return x * clamp(x + 3, 0, 6) / 6; }},
    {"gelu", [](Scalar x) { return x * 0.5 * erfc(x * (-1 / std::numbers::sqrt2)); }},
    {"gelu_tanh", gelu_tanh},
};

}  // namespace

Scalar quotient(Scalar a, Scalar b) {
  const Scalar rough = a / b;
  return refined(a, rough, residual(a, rough, b) / b);
}

Scalar unary_function(std::string_view kind, Scalar x, double alpha, double beta) {
  x = to_float(x);
  if (kind == "clamp") return clamp(x, alpha, beta);
  if (kind == "leaky_relu") return where(x > 0, x, x * alpha);
  if (kind == "affine") {
    const Scalar scaled = alpha == 1 ? x : times(x, alpha);
    return beta == 0 && std::signbit(beta) ? scaled : exact(scaled + beta);
  }
  const Function* found = std::ranges::find(kFunctions, kind, &Function::kind);
  if (found == std::end(kFunctions)) unsupported("the GPU has no {}", kind);
  return found->of(x);
}

}  // namespace rushlight::vulkan
