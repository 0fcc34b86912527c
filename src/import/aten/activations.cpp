#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

Value softplus(Value x, double beta, double threshold) {
  const Value sharpened = scaled(x, beta);
  return where(sharpened > threshold, x, scaled(unary("log1p", exp(sharpened)), 1 / beta));
}

Value elu(Value x, double alpha, double scale, double input_scale) {
  return where(x > 0, scaled(x, scale), scaled(unary("expm1", scaled(x, input_scale)), alpha * scale));
}

Value log_sigmoid(Value x) { return minimum(x, 0) - unary("log1p", exp(-abs(x))); }

/// Where all of a row is minus infinity, gives zeros and not NaN.
Value safe_softmax(Value x, int64_t dim) {
  return where(equal(reduce("max", x, {dim}, true), -kInfinity), 0, softmax(x, dim));
}

}  // namespace

void define_activations(Table& t) {
  t.math(kCurve, "sigmoid|silu|hardsigmoid|hardswish(self)",
         [](Value x, const Call& call) { return unary(call.name, x); });
  t.exact(kRectifier, "relu(self)", [](Value x) { return clamp(x, 0, {}); });
  t.exact(kRectifier, "relu6(self)", [](Value x) { return clamp(x, 0, 6); });
  t.exact(kRectifier, "hardtanh(self, min_val=-1, max_val=1)", [](Value x, Value low, Value high) {
    return is_float(x.dtype()) ? clamp(x, low, high)
                               : clamp(x, convert(low, x.dtype()), convert(high, x.dtype()));
  });
  t.math(kCurve, "leaky_relu(self, negative_slope=0.01)",
         [](Value x, double slope) { return unary("leaky_relu", x, slope); });
  t.math(kComposite, "prelu(self, weight)", [](Value x, Value slopes) {
    return where(x > 0, x, x * (x.rank() > 1 ? along(slopes, 1, x.rank()) : reshape(slopes, {})));
  });
  t.math(kCurve, "gelu(self, approximate='none')",
         [](Value x, std::string_view form) { return unary(form == "tanh" ? "gelu_tanh" : "gelu", x); });
  t.math(kCurve, "elu(self, alpha=1, scale=1, input_scale=1)", elu);
  t.math(kCurve, "celu(self, alpha=1)", [](Value x, double alpha) { return elu(x, alpha, 1, 1 / alpha); });
  t.math(kCurve, "selu(self)", [](Value x) { return elu(x, 1.6732632423543772, 1.0507009873554805, 1); });
  t.math(kCurve, "softplus(self, beta=1, threshold=20)", softplus);
  t.math(kCurve, "mish(self)", [](Value x) { return x * unary("tanh", unary("log1p", exp(x))); });
  t.math(kCurve, "log_sigmoid(self)", log_sigmoid);
  t.math(kCurve, "logit(self, eps=None)", [](Value x, std::optional<double> margin) {
    if (margin) x = where(x < *margin, *margin, minimum(x, 1 - *margin));
    return unary("log", x / (1 - x));
  });
  t.exact(kCurve, "threshold(self, threshold, value)", [](Value x, Value threshold, Value value) {
    return where(x <= convert(threshold, x.dtype()), value, x);
  });
  t.math(kComposite, "glu(self, dim=-1)", [](Value x, int64_t dim) {
    const Size half = floor_div(x.size(dim), 2);
    return slice(x, dim, 0, half) * unary("sigmoid", slice(x, dim, half, half));
  });
  t.math(kComposite, "softmax|_softmax|log_softmax|_log_softmax(self, dim; half_to_float)",
         [](Value x, int64_t dim, const Call& call) {
           return softmax(convert(x, compute_type(call.dtype)), dim, call.name.ends_with("log_softmax"));
         });
  t.math(kComposite, "_safe_softmax(self, dim)", [](Value x, int64_t dim, const Call& call) {
    return safe_softmax(convert(x, compute_type(call.dtype)), dim);
  });
}

}  // namespace rushlight::import::aten
