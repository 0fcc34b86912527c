#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

Ints axes_or_all(Value x, const Ints& dims) { return dims.empty() ? all_axes(x) : dims; }

/// The input in the type of the result, except that 16-bit floats add up in float32.
Value accumulating(Value x, const Call& call) {
  return convert(x, is_half(call.dtype) ? DType::kFloat32 : call.dtype);
}

Size count_along(Value x, const Ints& axes) { return x.rank() == 0 ? 1 : product(x.shape().take(axes)); }

Values variance(Value x, const Ints& dims, std::optional<double> correction, bool unbiased, bool keep,
                const Call& call) {
  const Ints axes = axes_or_all(x, dims);
  const Value deviation = abs(x - mean(x, axes, true));
  const Value freedom = maximum(Value(count_along(x, axes)) - correction.value_or(unbiased ? 1 : 0), 0);
  const Value result = sum(deviation * deviation, axes, keep) / freedom;
  return {call.name.starts_with("std") ? sqrt(result) : result, mean(x, axes, keep)};
}

Value logsumexp(Value x, const Ints& dims, bool keep) {
  x = to_float(x);
  const Ints axes = axes_or_all(x, dims);
  if (x.count() == 0) return log(sum(x, axes, keep));
  const Value top = reduce("max", x, axes, true);
  const Value shift = where(equal(abs(top), kInfinity), 0, top);
  const Value total = log(sum(exp(x - shift), axes, keep));
  return total + reshape(shift, total.shape());
}

/// Counting works on an empty tensor too, which has no maximum.
Value any(Value x, const std::optional<Ints>& dims, bool keep) {
  return sum(to_bool(x), dims.value_or(all_axes(x)), keep);
}

/// The position is the last one at which the running result was reached.
Values running_extreme(Value x, int64_t dim, const Call& call) {
  if (x.rank() == 0) return {x, 0};
  const Value values = cumulate(call.name.substr(std::size("cum") - 1), x, dim);
  return {
      values,
      cumulate("max", where(equal(x, values) | is_nan(x), along(iota(x.size(dim)), dim, x.rank()), 0), dim)};
}

}  // namespace

Value vector_norm(Value x, double order, const Ints& axes, bool keep_axes) {
  if (order == 0 || x.count() == 0) return sum(convert(to_bool(x), abs(x).dtype()), axes, keep_axes);
  if (std::isinf(order)) return reduce(order > 0 ? "max" : "min", abs(x), axes, keep_axes);
  return pow(sum(pow(order == 2 && !is_complex(x) ? x : abs(x), order), axes, keep_axes), 1 / order);
}

void define_reductions(Table& t) {
  const auto combine = [](Value x, const Ints& dims, bool keep, const Call& call) {
    return reduce(call.name, accumulating(x, call), axes_or_all(x, dims), keep);
  };
  t.math(kComposite, "sum|prod(self, dim=None, keepdim=False)", combine);
  t.math(kAverage, "mean(self, dim=None, keepdim=False)", combine);
  t.math("nansum(self, dim=None, keepdim=False)", [](Value x, const Ints& dims, bool keep, const Call& call) {
    return sum(accumulating(where(is_nan(x), 0, x), call), axes_or_all(x, dims), keep);
  });
  t.exact(kBounded, "amax|amin(self, dim=None, keepdim=False)",
          [](Value x, const Ints& dims, bool keep, const Call& call) {
            return reduce(call.name.substr(1), x, axes_or_all(x, dims), keep);
          });
  t.exact(kBounded, "max|min(self)",
          [](Value x, const Call& call) { return reduce(call.name, x, all_axes(x)); });
  t.exact("any(self, dim=None, keepdim=False)", any);
  t.exact("all(self, dim=None, keepdim=False)", [](Value x, const std::optional<Ints>& dims, bool keep) {
    return logical_not(any(logical_not(x), dims, keep));
  });
  t.exact("count_nonzero(self, dim=None)",
          [](Value x, const Ints& dims) { return sum(to_index(to_bool(x)), axes_or_all(x, dims)); });
  t.math(
      "var|std|var_mean|std_mean|prims.var(self|inp, dim|dims=None, correction=None, unbiased=True, "
      "keepdim=False)",
      variance);
  t.math("logsumexp(self, dim, keepdim=False)", logsumexp);
  t.math("linalg_vector_norm|norm(self, ord|p=None, dim=None, keepdim=False)",
         [](Value x, std::optional<double> order, const Ints& dims, bool keep, const Call& call) {
           return vector_norm(is_complex(x) ? x : accumulating(x, call), order.value_or(2),
                              axes_or_all(x, dims), keep);
         });
  t.math("cumsum(self, dim)",
         [](Value x, int64_t dim, const Call& call) { return cumulate("add", accumulating(x, call), dim); });
  t.math("cumprod(self, dim)",
         [](Value x, int64_t dim, const Call& call) { return cumulate("mul", accumulating(x, call), dim); });
  t.math("logcumsumexp(self, dim)",
         [](Value x, int64_t dim) { return cumulate("logaddexp", to_float(x), dim); });
  t.exact("cummax|cummin(self, dim)", running_extreme);
}

}  // namespace rushlight::import::aten
