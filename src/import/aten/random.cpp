// Every distribution is made from the uniform draws of one step.

#include <numbers>

#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

constexpr DType kDouble = DType::kFloat64;

/// In [0, 1), and in the type that `dtype` is computed in.
Value uniform(const Shape& shape, DType dtype) {
  return emit(kRandom, {}, {dtype == kDouble ? kDouble : DType::kFloat32, shape});
}

Value random_bits(const Shape& shape) { return emit(kRandom, {}, {DType::kInt64, shape}); }

int digits_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::kFloat16 ? 11 : 8;
  return dtype == kDouble ? 53 : 24;
}

/// It stays below 1 when it is rounded to `dtype`.
Value representable_uniform(const Shape& shape, DType dtype) {
  if (dtype == DType::kComplex64) return bitcast(uniform(shape + Shape{2}, dtype), dtype);
  const double levels = std::ldexp(1, digits_of(dtype));
  return is_half(dtype) ? floor(uniform(shape, dtype) * levels) / levels : uniform(shape, dtype);
}

/// It is never 0, since models divide by it.
Value exponential(const Shape& shape, DType dtype) {
  const Value u = uniform(shape, dtype);
  return -unary("log1p", -maximum(u, std::ldexp(0.5, -digits_of(u.dtype()))));
}

/// By Box and Muller's transform.
Value normal(const Shape& shape, DType dtype) {
  if (dtype == DType::kComplex64)
    return bitcast(normal(shape + Shape{2}, DType::kFloat32) / std::numbers::sqrt2, dtype);
  const Value radius = sqrt(-2 * log(1 - uniform(shape, dtype)));
  return radius * unary("cos", uniform(shape, dtype) * (2 * std::numbers::pi));
}

Value integers(const Shape& shape, Value low, Value high) {
  return binary("floor_mod", random_bits(shape) & Value(kInt64Max), to_index(high) - low) + low;
}

Value any_integers(Value x, Value low, Value high, const Call& call) {
  if (high) return integers(x.shape(), low, high);
  int bits = 8 * size_of(call.dtype) - (info_of(call.dtype).is_signed ? 1 : 0);
  if (call.dtype == DType::kBool) bits = 1;
  if (is_float(call.dtype)) return integers(x.shape(), low, (int64_t{1} << digits_of(call.dtype)) + 1);
  return integers(x.shape(), low, bits < 63 ? int64_t{1} << bits : kInt64Max);
}

Value bernoulli(const Shape& shape, Value chance) {
  return uniform(shape, chance.is_weak() ? DType::kFloat32 : chance.dtype()) < chance;
}

Value multinomial(Value weights, const Size& count, bool replaces) {
  weights = convert(weights, kDouble);
  const Value total = sum(weights, {-1}, true);
  forbid((weights < 0) | logical_not((total > 0) & (total < kInfinity)),
         "the probabilities must be finite, not negative, and not all zero");
  if (!replaces && count != 1)
    return argsort(weights / exponential(weights.shape(), kDouble), -1, count, {.descending = true});
  const Value running = cumulate("add", weights, -1);
  const Value place = 1 - uniform(weights.shape().with(-1, count), kDouble);
  return search(running, place * slice(running, -1, running.size(-1) - 1, 1), false);
}

/// Marsaglia and Tsang's method. It is for a shape of 1 or more, and a factor leads down from there.
Value draw_gamma(Value alpha) {
  alpha = convert(alpha, kDouble);
  const Shape& shape = alpha.shape();
  const Value d = alpha + 2. / 3;
  const auto is_open = [](const Values& given) { return any_of(given[0] < 0); };
  const auto attempt = [&](const Values& given) {
    const Value x = normal(shape, kDouble);
    const Value v = pow(1 + x / sqrt(9 * d), 3);
    const Value is_rejected = (v <= 0) | (exponential(shape, kDouble) < d * (v - 1 - log(v)) - x * x / 2);
    return Values{where((given[0] >= 0) | is_rejected, given[0], d * v)};
  };
  const Value boosted = loop({full(shape, -1, kDouble)}, is_open, attempt)[0];
  return boosted * exp(-exponential(shape, kDouble) / alpha);
}

/// PyTorch keeps samples off the edge of their support.
double least_positive(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-14;
  return dtype == kDouble ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
}

/// Each round draws the median of the trials' uniform numbers, which settles half of them.
Value binomial(Value trials, Value chance) {
  const Values both = broadcast({convert(trials, kDouble), convert(chance, kDouble)});
  const auto is_open = [](const Values& given) { return any_of((given[1] >= 1) & (given[1] < kInfinity)); };
  const auto halve = [](const Values& given) {
    const Value left = given[1];
    const Value p = given[2];
    const Value half = floor((left + 1) / 2);
    const Value below = draw_gamma(half);
    const Value median = below / (below + draw_gamma(left + 1 - half));
    const Value succeeds = median < p;
    return Values{where(succeeds, given[0] + half, given[0]),
                  maximum(where(succeeds, left - half, half - 1), 0),
                  where(succeeds, (p - median) / (1 - median), p / median)};
  };
  return loop({both[0] * both[1] * 0, floor(both[0]), both[1]}, is_open, halve)[0];
}

/// It draws the time of an event near the end, and then counts the events before it that are in time.
Value poisson(Value rate) {
  rate = convert(rate, kDouble);
  forbid(logical_not((rate >= 0) & (rate < kInfinity)), "the rate must be finite, and not negative");
  // The carried values are the count, the time that is left, and the last event's number and time.
  const auto is_open = [](const Values& given) { return any_of(given[3] <= given[1]); };
  const auto advance = [](const Values& given) {
    const Value is_in_time = given[3] <= given[1];
    const Value left = where(is_in_time, given[1] - given[3], given[1]);
    const Value number = where(is_in_time, floor(left) + 1, given[2]);
    return Values{where(is_in_time, given[0] + given[2], given[0]), left, number,
                  where(is_in_time, draw_gamma(number), given[3])};
  };
  const Values last = loop({rate * 0, rate, rate * 0, rate * 0}, is_open, advance);
  return last[0] + binomial(last[2] - 1, last[1] / last[3]);
}

void refuse_training() {
  if (!Cursor::current().graph.is_in_eval_mode)
    unsupported("{}. If dropout is meant to stay on, give rushlight.compile the module itself", kInTraining);
}

Value survivors(const Shape& shape, double probability) {
  refuse_training();
  return bernoulli(shape, 1 - probability);
}

Value rescaled(Value x, Value is_kept, double probability) {
  return x * (convert(is_kept, x.dtype()) * (probability < 1 ? 1 / (1 - probability) : 0));
}

Value any_dropout(Value x, double p, bool is_on, const Call& call) {
  if (!is_on || p == 0) return x;
  const Shape channels = x.shape().before(2) + Shape(x.shape().from(2).size(), 1);
  const Value is_kept = survivors(call.name.starts_with("feature") ? channels : x.shape(), p);
  if (call.name.find("alpha") == std::string_view::npos || p == 1) return rescaled(x, is_kept, p);
  // What is dropped becomes SELU's lowest value, and then the mean and the variance are restored.
  constexpr double kLowest = -1.7580993408473766;
  return (where(is_kept, x, kLowest) - kLowest * p) / std::sqrt((kLowest * kLowest * p + 1) * (1 - p));
}

void define_dropout(Table& t) {
  t.view(kPassThrough, "dropout|feature_dropout|alpha_dropout|feature_alpha_dropout(self, p, train)",
         any_dropout);
  t.exact(kPassThrough, "native_dropout(self, p, train)", [](Value x, double p, std::optional<bool> is_on) {
    if (is_on == false || p == 0) return Values{x, full(x.shape(), true, DType::kBool)};
    const Value is_kept = survivors(x.shape(), p);
    return Values{rescaled(x, is_kept, p), is_kept};
  });
  t.math(kCurve, "rrelu(self, lower=0.125, upper=0.3333333333333333, training=False)",
         [](Value x, double lower, double upper, bool is_on) {
           if (!is_on) return unary("leaky_relu", x, (lower + upper) / 2);
           refuse_training();
           return where(x > 0, x, x * (lower + (upper - lower) * uniform(x.shape(), x.dtype())));
         });
}

}  // namespace

Value dropout(Value x, double probability, bool is_on) {
  return is_on && probability > 0 ? rescaled(x, survivors(x.shape(), probability), probability) : x;
}

void define_random(Table& t) {
  t.exact("rand|rand_like(; size, self)",
          [](const Call& call) { return representable_uniform(call.shape(), call.dtype); });
  t.exact("uniform(self, from=0., to=1.)", [](Value x, double low, double high) {
    const Value y = convert(low + representable_uniform(x.shape(), x.dtype()) * (high - low), x.dtype());
    return is_complex(y) ? y + complex(0, low) : where(y < high, y, low);
  });
  t.exact("randn|randn_like(; size, self)",
          [](const Call& call) { return normal(call.shape(), call.dtype); });
  t.math("normal|normal_functional(mean=0., std=1.; size, self)",
         [](Value mean, Value spread, const Call& call) {
           forbid(logical_not(spread >= 0), "the standard deviation cannot be negative");
           return mean + scaled(normal(call.shape(), call.dtype), spread);
         });
  t.exact("log_normal(self, mean=1., std=2.)", [](Value x, double mean, double spread) {
    return exp(mean + normal(x.shape(), x.dtype()) * spread);
  });
  t.exact("exponential(self, lambd=1.)",
          [](Value x, double rate) { return scaled(exponential(x.shape(), x.dtype()), 1 / rate); });
  t.exact("cauchy(self, median=0., sigma=1.)", [](Value x, double median, double spread) {
    return median + spread * unary("tan", (uniform(x.shape(), kDouble) - 0.5) * std::numbers::pi);
  });
  t.exact("geometric(self, p)",
          [](Value x, double p) { return unary("ceil", exponential(x.shape(), kDouble) / -std::log1p(-p)); });
  t.exact("randint|randint_like(low=0, high; size, self)",
          [](Value low, Value high, const Call& call) { return integers(call.shape(), low, high); });
  t.exact("random(self, from=0, to=None)", any_integers);
  t.exact("randperm(n)", [](const Size& count) { return argsort(random_bits({count}), 0, count); });
  t.math("bernoulli(self, p=None)", [](Value x, Value chance, const Call& call) {
    if (!chance) chance = call.is_in_place ? 0.5 : x;
    forbid(logical_not((chance >= 0) & (chance <= 1)), "a probability must be from 0 to 1");
    return bernoulli(x.shape(), chance);
  });
  t.exact("multinomial(self, num_samples, replacement=False)", multinomial);
  t.exact("_standard_gamma(self)",
          [](Value alpha) { return maximum(draw_gamma(alpha), least_positive(alpha.dtype())); });
  t.exact("_sample_dirichlet(self)", [](Value alpha) {
    const Value parts = maximum(draw_gamma(alpha), least_positive(kDouble));
    return clamp(parts / sum(parts, {-1}, true), least_positive(alpha.dtype()),
                 1 - std::ldexp(1, -digits_of(alpha.dtype())));
  });
  t.exact("binomial(count, prob)", binomial);
  t.exact("poisson(self)", poisson);
  define_dropout(t);
}

}  // namespace rushlight::import::aten
