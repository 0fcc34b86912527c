#pragma once

#include <cmath>

#include "ir/graph.h"
#include "steps/elementwise.h"

namespace rushlight::ir {

inline constexpr double kInfinity = HUGE_VAL;
inline constexpr double kNan = NAN;

/// The type in which PyTorch combines these values.
DType promote(const Values& values);

inline constexpr Primitive kConvert{"convert", Role::kCompute, &steps::Copy::kStep};
Value convert(Value x, DType dtype);
/// Integers and bools become float32. Everything else stays.
Value to_float(Value x);
inline Value to_bool(Value x) { return convert(x, DType::kBool); }
inline Value to_index(Value x) { return convert(x, DType::kInt64); }

/// An integer input becomes a float. `alpha` and `beta` are the parameters of `clamp` and `leaky_relu`.
inline constexpr const Primitive& kUnary = kPrimitive<steps::Unary>;
Value unary(std::string_view kind, Value x, double alpha = 0, double beta = 0);

inline constexpr const Primitive& kBinary = kPrimitive<steps::Binary>;
Value binary(std::string_view kind, Value a, Value b);

inline constexpr const Primitive& kSelect = kPrimitive<steps::Select>;
Value where(Value condition, Value a, Value b);

inline constexpr const Primitive& kIota = kPrimitive<steps::Iota>;
Value iota(const Size& count, const Size& start = 0, const Size& step = 1);

/// Each such node is a draw of its own, every time that it runs. It is never folded or merged.
inline constexpr const Primitive& kRandom = kPrimitive<steps::Random>;

inline Value operator+(Value a, Value b) { return binary("add", a, b); }
inline Value operator-(Value a, Value b) { return binary("sub", a, b); }
inline Value operator*(Value a, Value b) { return binary("mul", a, b); }
inline Value operator/(Value a, Value b) { return binary("div", a, b); }
inline Value operator&(Value a, Value b) { return binary("and", a, b); }
inline Value operator|(Value a, Value b) { return binary("or", a, b); }
inline Value operator<(Value a, Value b) { return binary("less", a, b); }
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator<=(Value a, Value b) { return binary("less_equal", a, b); }
inline Value operator>=(Value a, Value b) { return b <= a; }
inline Value equal(Value a, Value b) { return binary("equal", a, b); }
inline Value not_equal(Value a, Value b) { return binary("not_equal", a, b); }
inline Value maximum(Value a, Value b) { return binary("max", a, b); }
inline Value minimum(Value a, Value b) { return binary("min", a, b); }
inline Value is_nan(Value x) { return not_equal(x, x); }
inline Value logical_not(Value x) { return equal(x, false); }
inline Value exp(Value x) { return unary("exp", x); }
inline Value log(Value x) { return unary("log", x); }
inline Value sqrt(Value x) { return unary("sqrt", x); }
inline Value floor(Value x) { return unary("floor", x); }

// These keep the type of an integer.
Value operator-(Value x);
Value abs(Value x);
/// Either bound may be null.
Value clamp(Value x, Value low, Value high);
Value pow(Value x, Value exponent);

inline bool is_complex(Value x) { return x.dtype() == DType::kComplex64; }
Value real_part(Value z);
Value imaginary_part(Value z);
Value complex(Value real, Value imaginary);
Value conjugate(Value z);

}  // namespace rushlight::ir
