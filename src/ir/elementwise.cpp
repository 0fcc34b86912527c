#include <numbers>

#include "ir/ops.h"

namespace rushlight::ir {
namespace {

bool is_one_of(std::string_view kind, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, kind) > 0;
}

/// The narrowest type that PyTorch takes to hold both.
DType join_types(DType a, DType b) {
  if (a == b) return a;
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (is_half(a) && is_half(b)) return DType::kFloat32;
  if (size_of(a) < size_of(b)) std::swap(a, b);
  if (info_of(a).is_signed && size_of(a) > size_of(b)) return a;
  return size_of(a) == 1 ? DType::kInt16 : DType::kInt32;
}

bool all_weak(const Values& values) { return std::ranges::all_of(values, &Value::is_weak); }

/// No kernel does arithmetic on complex numbers; it is composed from that on their parts.
Value complex_binary(std::string_view kind, Value a, Value b) {
  const auto parts = [](Value z) { return bitcast(convert(z, DType::kComplex64), DType::kFloat32); };
  const auto whole = [](Value pairs) { return bitcast(pairs, DType::kComplex64); };
  if (kind == "add" || kind == "sub") return whole(binary(kind, parts(a), parts(b)));
  if (kind == "mul" && !is_complex(a)) return b * a;
  if ((kind == "mul" || kind == "div") && !is_complex(b))
    return whole(binary(kind, parts(a), unsqueeze(convert(b, DType::kFloat32), -1)));
  const Value ar = real_part(a);
  const Value ai = imaginary_part(a);
  const Value br = real_part(b);
  const Value bi = imaginary_part(b);
  if (kind == "mul") return complex(ar * br - ai * bi, ar * bi + ai * br);
  if (kind == "div") return a * (conjugate(b) / abs(b)) / abs(b);
  if (kind == "equal") return equal(ar, br) & equal(ai, bi);
  if (kind == "not_equal") return not_equal(ar, br) | not_equal(ai, bi);
  if (kind == "pow") {
    // Zero has no logarithm.
    const Value base = convert(a, DType::kComplex64);
    return where(equal(base, 0) & (equal(b, 0) | (br > 0)), convert(equal(b, 0), DType::kComplex64),
                 exp(log(base) * b));
  }
  unsupported("there is no '{}' for complex numbers", kind);
}

/// Kahan's forms, which do not cancel and which keep to the sides of the branch cuts.
Value complex_arc(std::string_view kind, Value x, Value y) {
  const Value minus = sqrt(kind == "acosh" ? complex(x - 1, y) : complex(1 - x, -y));
  const Value plus = sqrt(complex(1 + x, y));
  const Value product = conjugate(minus) * plus;
  if (kind == "acosh")
    return complex(unary("asinh", real_part(product)),
                   2 * binary("atan2", imaginary_part(minus), real_part(plus)));
  const Value height = unary("asinh", imaginary_part(product));
  if (kind == "asin") return complex(binary("atan2", x, real_part(minus * plus)), height);
  return complex(2 * binary("atan2", real_part(minus), real_part(plus)), -height);
}

Value complex_unary(std::string_view kind, Value z) {
  const Value x = real_part(z);
  const Value y = imaginary_part(z);
  if (kind == "exp") return complex(unary("cos", y), unary("sin", y)) * exp(x);
  if (kind == "log") return complex(log(abs(z)), binary("atan2", y, x));
  if (kind == "log2") return log(z) / std::numbers::ln2;
  if (kind == "log10") return log(z) / std::numbers::ln10;
  if (kind == "rsqrt") return 1 / sqrt(z);
  if (kind == "sqrt") {
    // The smaller part comes from a quotient, since a difference would cancel.
    const Value larger = sqrt(abs(z) / 2 + abs(x) / 2);
    const Value smaller = where(equal(larger, 0), 0, abs(y) / (2 * larger));
    return complex(where(x < 0, smaller, larger), binary("copysign", where(x < 0, larger, smaller), y));
  }
  if (kind == "sin") return complex(unary("sin", x) * unary("cosh", y), unary("cos", x) * unary("sinh", y));
  if (kind == "cos") return complex(unary("cos", x) * unary("cosh", y), -unary("sin", x) * unary("sinh", y));
  if (kind == "sinh") return complex(unary("sinh", x) * unary("cos", y), unary("cosh", x) * unary("sin", y));
  if (kind == "cosh") return complex(unary("cosh", x) * unary("cos", y), unary("sinh", x) * unary("sin", y));
  if (kind == "tanh") {
    const Value slope = unary("tanh", x);
    return complex(slope, unary("tan", y)) / complex(1, slope * unary("tan", y));
  }
  if (kind == "sigmoid") return 1 / (1 + exp(-z));
  if (kind == "expm1") {
    const Value lost = 2 * pow(unary("sin", y / 2), 2);
    return complex(unary("expm1", x) * unary("cos", y) - lost, exp(x) * unary("sin", y));
  }
  if (kind == "log1p") {
    const Value size = where(abs(z) < 0.5, unary("log1p", x * (2 + x) + y * y) / 2, log(abs(z + 1)));
    return complex(size, binary("atan2", y, x + 1));
  }
  if (kind == "atanh") return (unary("log1p", z) - unary("log1p", complex(-x, -y))) / 2;
  if (is_one_of(kind, {"asin", "acos", "acosh"})) return complex_arc(kind, x, y);
  if (is_one_of(kind, {"tan", "atan", "asinh"})) {
    // Each is its circular or hyperbolic twin, mirrored in the diagonal.
    const Value twin = unary(kind == "asinh" ? "asin" : std::string(kind) + "h", complex(y, x));
    return complex(imaginary_part(twin), real_part(twin));
  }
  unsupported("there is no '{}' for complex numbers", kind);
}

}  // namespace

DType promote(const Values& values) {
  // Tensors outrank those of rank 0, which outrank numbers, unless the lower rank is of a higher category.
  std::array<std::optional<DType>, 3> by_rank;
  for (const Value x : values) {
    std::optional<DType>& dtype = by_rank[x.is_weak() ? 2 : x.rank() == 0 ? 1 : 0];
    dtype = join_types(dtype.value_or(x.dtype()), x.dtype());
  }
  if (by_rank[2] == DType::kFloat64 && !all_weak(values)) by_rank[2] = DType::kFloat32;
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : by_rank) {
    if (dtype && (!result || category_of(*dtype) > category_of(*result))) result = dtype;
  }
  if (!result) malformed("a list of tensors is empty");
  return *result;
}

Value convert(Value x, DType dtype) {
  if (dtype == x.dtype()) return x.weak(false);
  if (dtype == DType::kComplex64) return complex(x, 0);
  if (is_complex(x)) return dtype == DType::kBool ? not_equal(x, 0) : convert(real_part(x), dtype);
  return emit(kConvert, {x}, {dtype, x.shape()});
}

Value to_float(Value x) {
  if (category_of(x.dtype()) >= Category::kFloat) return x;
  return x.is_weak() ? convert(x, DType::kFloat64).weak() : convert(x, DType::kFloat32);
}

Value unary(std::string_view kind, Value x, double alpha, double beta) {
  if (is_complex(x)) return complex_unary(kind, x);
  x = to_float(x);
  Attributes attributes{{steps::WithKind::kKind, kind}};
  if (alpha != 0) attributes.set({steps::Unary::kAlpha, alpha});
  if (beta != 0) attributes.set({steps::Unary::kBeta, beta});
  return emit(kUnary, {x}, x.type(), attributes).weak(x.is_weak());
}

Value binary(std::string_view kind, Value a, Value b) {
  const bool weak = all_weak({a, b});
  DType dtype = promote({a, b});
  if (dtype == DType::kComplex64) return complex_binary(kind, a, b);
  if (!is_float(dtype) && is_one_of(kind, {"div", "atan2", "hypot", "copysign", "nextafter", "logaddexp"}))
    dtype = weak ? DType::kFloat64 : DType::kFloat32;
  if (is_float(dtype) && is_one_of(kind, {"and", "or", "xor", "shift_left", "shift_right"}))
    unsupported("there is no '{}' for {}", kind, name_of(dtype));
  const Values inputs = broadcast({convert(a, dtype), convert(b, dtype)});
  if (is_one_of(kind, {"equal", "not_equal", "less", "less_equal"})) dtype = DType::kBool;
  return emit(kBinary, inputs, {dtype, inputs[0].shape()}, {{steps::WithKind::kKind, kind}}).weak(weak);
}

Value where(Value condition, Value a, Value b) {
  const DType dtype = promote({a, b});
  const Values inputs = broadcast({to_bool(condition), convert(a, dtype), convert(b, dtype)});
  return emit(kSelect, inputs, inputs[1].type());
}

Value iota(const Size& count, const Size& start, const Size& step) {
  return emit(kIota, {}, {DType::kInt64, {count}},
              {{steps::Iota::kStart, start}, {steps::Iota::kStride, step}});
}

Value operator-(Value x) { return is_float(x.dtype()) ? unary("neg", x) : x * -1; }

Value abs(Value x) {
  if (is_complex(x)) return binary("hypot", real_part(x), imaginary_part(x));
  if (is_float(x.dtype())) return unary("abs", x);
  return info_of(x.dtype()).is_signed ? maximum(x, -x) : x;
}

Value clamp(Value x, Value low, Value high) {
  const auto number = [](Value bound, double absent) {
    return !bound ? absent : bound.is_weak() ? literal_of(bound).value_or(kNan) : kNan;
  };
  const double least = number(low, -kInfinity);
  const double most = number(high, kInfinity);
  if (is_float(x.dtype()) && least <= most) return unary("clamp", x, least, most);
  if (low) x = maximum(x, low);
  return high ? minimum(x, high) : x;
}

Value pow(Value x, Value exponent) {
  // PyTorch has the same short cuts, and they differ from `pow` at infinity and minus zero.
  const double power = exponent.is_weak() && !x.is_weak() ? literal_of(exponent).value_or(kNan) : kNan;
  if (!x.is_weak()) x = convert(x, exponent.is_weak() ? promote({x, exponent}) : x.dtype());
  if (power == 1) return x;
  if (power == 2) return x * x;
  if (power == 3) return x * x * x;
  if (power == 0.5 || power == -0.5) return unary(power > 0 ? "sqrt" : "rsqrt", x);
  if (is_float(x.dtype()) && (power == -1 || power == -2)) return 1 / (power == -1 ? x : x * x);
  return binary("pow", x, exponent);
}

Value real_part(Value z) { return is_complex(z) ? pick(bitcast(z, DType::kFloat32), -1, 0) : z; }

Value imaginary_part(Value z) {
  return is_complex(z) ? pick(bitcast(z, DType::kFloat32), -1, 1) : full(z.shape(), 0, z.dtype());
}

Value complex(Value real, Value imaginary) {
  return bitcast(stack(broadcast({convert(real, DType::kFloat32), convert(imaginary, DType::kFloat32)}), -1),
                 DType::kComplex64);
}

Value conjugate(Value z) { return is_complex(z) ? complex(real_part(z), -imaginary_part(z)) : z; }

}  // namespace rushlight::ir
