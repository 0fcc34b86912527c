#pragma once

// Vector forms of the elementwise kinds that models spend time in. The generic ones define their meaning.

#include "kernels/microkernel_operations.h"
#include "kernels/microkernels/math.h"

namespace rushlight::kernels {
namespace {

template <class F>
bool map_row(const RowArguments& arguments) {
  const RowArguments row = arguments;
  const Vec alpha = splat(static_cast<float>(row.alpha));
  const Vec beta = splat(static_cast<float>(row.beta));
  for (int64_t r = 0; r < row.rows; ++r) {
    const float* x = static_cast<const float*>(row.a) + r * row.a_stride;
    float* out = static_cast<float*>(row.out) + r * row.out_stride;
    for_vectors(row.count,
                [&](int64_t i, auto lanes) { lanes.write(out + i, F{}(lanes.read(x + i), alpha, beta)); });
  }
  return true;
}

template <class F>
bool zip_row(const RowArguments& arguments) {
  const RowArguments row = arguments;
  for (int64_t r = 0; r < row.rows; ++r) {
    const float* a = static_cast<const float*>(row.a) + r * row.a_stride;
    const float* b = static_cast<const float*>(row.b) + r * row.b_stride;
    float* out = static_cast<float*>(row.out) + r * row.out_stride;
    for_vectors(row.count, [&](int64_t i, auto lanes) {
      lanes.write(out + i, F{}(lanes.read(a + i), lanes.read(b + i)));
    });
  }
  return true;
}

inline void select(const float* condition, const float* a, const float* b, float* out, int64_t count) {
  for_vectors(count, [&](int64_t i, auto lanes) {
    const Vec if_true = lanes.read(a + i);
    const Vec if_false = lanes.read(b + i);
    lanes.write(out + i, lanes.read(condition + i) != 0 ? if_true : if_false);
  });
}

inline Vec one_where(IntVec is_true) { return is_true ? splat(1) : Vec{}; }
inline Vec relu6_of_shifted(Vec x) { return clamp(x + 3, Vec{}, splat(6)); }

template <class Rows>
constexpr void list_elementwise(Rows& rows) {
  rows.unary("clamp", [](Vec x, Vec low, Vec high) { return clamp(x, low, high); });
  rows.unary("leaky_relu", [](Vec x, Vec slope, Vec) { return x > 0 ? x : x * slope; });
  rows.unary("affine", [](Vec x, Vec factor, Vec term) { return x * factor + term; });
  rows.unary("abs", [](Vec x, Vec, Vec) { return abs(x); });
  rows.unary("sqrt", [](Vec x, Vec, Vec) { return sqrt(x); });
  rows.unary("rsqrt", [](Vec x, Vec, Vec) { return 1 / sqrt(x); });
  rows.unary("exp", [](Vec x, Vec, Vec) { return exp(x); });
  rows.unary("expm1", [](Vec x, Vec, Vec) { return expm1(x); });
  rows.unary("log", [](Vec x, Vec, Vec) { return log(x); });
  rows.unary("log1p", [](Vec x, Vec, Vec) { return log1p(x); });
  rows.unary("sin", [](Vec x, Vec, Vec) { return sine<0>(x); });
  rows.unary("cos", [](Vec x, Vec, Vec) { return sine<1>(x); });
  rows.unary("erf", [](Vec x, Vec, Vec) { return erf(x); });
  rows.unary("round", [](Vec x, Vec, Vec) { return round(x); });
  rows.unary("floor", [](Vec x, Vec, Vec) { return floor(x); });
  rows.unary("ceil", [](Vec x, Vec, Vec) { return -floor(-x); });
  rows.unary("trunc", [](Vec x, Vec, Vec) { return with_sign_of(x, floor(abs(x))); });
  rows.unary("tanh", [](Vec x, Vec, Vec) { return tanh(x); });
  rows.unary("sigmoid", [](Vec x, Vec, Vec) { return 1 / (1 + exp(-x)); });
  rows.unary("silu", [](Vec x, Vec, Vec) { return gated(x, x * -kLog2OfE); });
  rows.unary("hardsigmoid", [](Vec x, Vec, Vec) { return relu6_of_shifted(x) * (1.0f / 6); });
  rows.unary("hardswish", [](Vec x, Vec, Vec) { return x * (relu6_of_shifted(x) * (1.0f / 6)); });
  rows.unary("gelu", [](Vec x, Vec, Vec) { return x * normal_cdf(x); });
  rows.unary("gelu_tanh", [](Vec x, Vec, Vec) {
    return gated(x, x * fma(x * x, splat(-0.07135481627f * kLog2OfE), splat(-1.595769122f * kLog2OfE)));
  });
  rows.binary("add", [](Vec a, Vec b) { return a + b; });
  rows.binary("sub", [](Vec a, Vec b) { return a - b; });
  rows.binary("mul", [](Vec a, Vec b) { return a * b; });
  rows.binary("div", [](Vec a, Vec b) { return a / b; });
  rows.binary("prelu", [](Vec x, Vec slope) { return x > 0 ? x : x * slope; });
  rows.binary("max", [](Vec a, Vec b) { return maximum(a, b); });
  rows.binary("min", [](Vec a, Vec b) { return minimum(a, b); });
  if (kIsSmallBuild) return;
  rows.unary("log2", [](Vec x, Vec, Vec) { return log_in_base(x, kLog2OfE, 1, 0); });
  rows.unary("log10",
             [](Vec x, Vec, Vec) { return log_in_base(x, 0.434294482f, 0.301025390625f, 4.60503898e-6f); });
  rows.binary("equal", [](Vec a, Vec b) { return one_where(a == b); });
  rows.binary("not_equal", [](Vec a, Vec b) { return one_where(a != b); });
  rows.binary("less", [](Vec a, Vec b) { return one_where(a < b); });
  rows.binary("less_equal", [](Vec a, Vec b) { return one_where(a <= b); });
  rows.template add<select>(micro::kSelect);
}

}  // namespace
}  // namespace rushlight::kernels
