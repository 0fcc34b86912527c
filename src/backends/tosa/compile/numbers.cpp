#include "backends/tosa/compile/numbers.h"

#include <bit>
#include <cmath>

#include "compiler/evaluate.h"

namespace rushlight::tosa {
namespace {

using ir::Value;

// RESCALE is unpredictable beyond twice this.
constexpr double kHeadroom = 0x1p28;
// Vela fuses the rescaling of bytes into an addition that has this many more bits.
constexpr double kMostRefinement = 0x1p19;
// With this ratio, any integer but 0 saturates 16 bits.
constexpr double kSaturatingRatio = 0x1p17;
// The most terms that are rounded to make room for their sum.
constexpr int64_t kRoundedTerms = 32;
constexpr int64_t kSingleRound = 1;
constexpr int64_t kTableStep = 128;
// Between the entries of a 16-bit table, a line may miss the curve by this share of its largest value.
constexpr double kMostTableError = 1.0 / 512;

Tensor int32(double number) { return Builder::scalar(number, Element::kInt32); }

template <class T>
Tensor vector_of(List<T> elements, Element type) {
  const ir::Shape shape{elements.size()};
  return Builder::constant(ir::constant(std::move(elements), dtype_of(type), shape), type);
}

List<double> floats_of(Value value) {
  List<double> numbers = numbers_of(convert(value, DType::kFloat32));
  if (!std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); }))
    unsupported("no integer stands for infinity or NaN");
  return numbers;
}

double largest_magnitude(const List<double>& numbers) {
  return std::max({std::ranges::max(numbers), -std::ranges::min(numbers), 1e-30});
}

}  // namespace

List<double> numbers_of(Value value) {
  const Bytes bytes = compiler::evaluate(value);
  const std::span<const float> numbers = compiler::elements_of<float>(bytes);
  return {numbers.begin(), numbers.end()};
}

Number Number::of(Tensor integers, double scale, int64_t zero_point) {
  if (!is_narrow(integers.type)) unsupported("TOSA's activations have 8 or 16 bits");
  const ir::Levels all = ir::Levels::all_of(dtype_of(integers.type));
  if (!(scale > 0) || zero_point < all.low || zero_point > all.high ||
      (integers.type == Element::kInt16 && zero_point != 0))
    unsupported("TOSA has no {} with the scale {} and the zero point {}", name_of(all.dtype), scale,
                zero_point);
  return {std::move(integers), scale, zero_point,
          static_cast<double>(std::max(all.high - zero_point, zero_point - all.low))};
}

Number Number::constant(Value value) {
  constexpr double kSteps = 0x1p24;
  const List<double> numbers = floats_of(value);
  const double scale = largest_magnitude(numbers) / kSteps;
  const List<int32_t> integers =
      numbers.map([&](double number) { return static_cast<int32_t>(std::lround(number / scale)); });
  return {Builder::constant(ir::constant(integers, DType::kInt32, value.shape())), scale, 0, kSteps};
}

Number Number::constant(double number) {
  return {int32(int{number > 0} - int{number < 0}), std::max(std::abs(number), 1e-30), 0, 1};
}

Tensor Arithmetic::rescale(Number x, const List<double>& ratios, Element type, int64_t zero_point) {
  const bool is_wide = x.integers.type == Element::kInt48;
  const int bits = is_wide ? 15 : 31;
  List<int32_t> multipliers;
  List<int8_t> shifts;
  List<int32_t> limits;
  for (double ratio : ratios) {
    if (is_narrow(type)) ratio = std::min(ratio, kSaturatingRatio);
    if (!(ratio >= 0) || (is_wide && x.bound * ratio > INT32_MAX))
      unsupported("its sums could overflow when they are rescaled");
    const int shift = std::clamp(bits - 1 - std::ilogb(std::max(ratio, 1e-30)), 2, 62);
    multipliers.push_back(
        static_cast<int32_t>(std::min(std::round(std::ldexp(ratio, shift)), std::ldexp(1, bits) - 1)));
    shifts.push_back(static_cast<int8_t>(shift));
    limits.push_back(static_cast<int32_t>((int64_t{1} << std::min(shift - 1, 31)) - 1));
  }
  if (!is_wide && std::ranges::min(limits) < std::min<double>(x.bound, INT32_MAX)) {
    x = widen(x);
    const Ints shape =
        x.integers.rank() > 0 ? Ints(x.integers.rank(), 1).with(x.integers.order[-1], limits.size()) : Ints();
    x.integers = b_.combine("MINIMUM", x.integers, b_.reshape(vector_of(limits, Element::kInt32), shape));
    x.integers = b_.combine("MAXIMUM", x.integers,
                            b_.reshape(vector_of(limits.map(std::negate()), Element::kInt32), shape));
  }
  const Tensor factors =
      is_wide ? vector_of(List<int16_t>(multipliers.begin(), multipliers.end()), Element::kInt16)
              : vector_of(multipliers, Element::kInt32);
  return b_.map("RESCALE", {x.integers}, type, {!is_wide, kSingleRound, ratios.size() > 1, false, false},
                {b_.place(factors), b_.place(vector_of(shifts, Element::kInt8)),
                 b_.place(x.zero_point, x.integers.type), b_.place(zero_point, type)});
}

Number Arithmetic::narrow(const Number& x, Element type, double scale, int64_t zero_point) {
  if (x.integers.type == type && x.scale == scale && x.zero_point == zero_point) return x;
  return Number::of(rescale(x, {x.scale / scale}, type, zero_point), scale, zero_point);
}

/// A scale of 0 keeps all digits that fit.
Number Arithmetic::widen(const Number& x, double scale) {
  if (scale == 0)
    scale = x.integers.type == Element::kInt48 ? std::max(x.scale, x.limit() / kHeadroom) : x.scale;
  const double ratio = x.scale / scale;
  const double bound = std::ceil(x.bound * ratio);
  if (x.integers.type == Element::kInt32 && ratio == 1) return x;
  if (!x.integers.constant) return {rescale(x, {ratio}, Element::kInt32, 0), scale, 0, bound};
  const Value exact = (convert(x.integers.constant, DType::kFloat64) - x.zero_point) * ratio;
  return {b_.reshape(Builder::constant(ir::unary("round", exact), Element::kInt32), x.integers.shape), scale,
          0, bound};
}

/// Transposes before widening, since NPUs move narrow elements best.
List<Number> Arithmetic::in_one_order(List<Number> numbers) {
  const List<Tensor> tensors = b_.align(numbers.map([](const Number& x) { return x.integers; }));
  for (int64_t i = 0; i < numbers.size(); ++i) numbers[i].integers = tensors[i];
  return numbers;
}

List<Number> Arithmetic::align(const List<Number>& numbers) {
  double total = 0;
  double scale = 0;
  for (const Number& x : numbers) {
    total += x.limit();
    scale = std::max(scale, x.scale / kMostRefinement);
  }
  while (total / scale > kHeadroom) scale *= 2;
  return in_one_order(numbers).map([&](const Number& x) { return widen(x, scale); });
}

Number Arithmetic::combine(std::string_view name, const Number& a, const Number& b) {
  const List<Number> both = align({a, b});
  const double bound =
      name == "ADD" || name == "SUB" ? both[0].bound + both[1].bound : std::max(both[0].bound, both[1].bound);
  return {b_.combine(name, both[0].integers, both[1].integers), both[0].scale, 0, bound};
}

Number Arithmetic::multiply(const Number& a, const Number& b) {
  const List<Number> both = in_one_order({a, b});
  const Number left = widen(both[0]);
  const Number right = widen(both[1]);
  const double product = left.bound * right.bound;
  const int shift = product > kHeadroom ? std::ilogb(product / kHeadroom) + 1 : 0;
  return {b_.multiply(left.integers, right.integers, shift), std::ldexp(left.scale * right.scale, shift), 0,
          std::ceil(std::ldexp(product, -shift))};
}

Number Arithmetic::multiply(const Number& x, double factor) {
  if (!std::isfinite(factor)) unsupported("no integer stands for infinity or NaN");
  return factor > 0 ? Number{x.integers, x.scale * factor, x.zero_point, x.bound}
                    : multiply(x, Number::constant(factor));
}

Number Arithmetic::sum(const Number& x, const Ints& shape) {
  const Ints& sizes = x.integers.shape;
  const Ints lengths =
      ir::range(0, shape.size()).map([&](int64_t axis) { return sizes[axis] / shape[axis]; });
  double count = 1;
  for (const int64_t length : lengths) count *= static_cast<double>(length);
  if (x.bound * count <= kHeadroom || count <= kRoundedTerms) {
    const Number terms =
        widen(x, x.scale * std::exp2(std::ceil(std::log2(std::max(x.bound * count / kHeadroom, 1.0)))));
    return {b_.reduce("REDUCE_SUM", terms.integers, shape), terms.scale, 0, terms.bound * count};
  }
  // Making room for the whole sum would round small terms to nothing, so groups are summed first.
  const int64_t axis = std::ranges::max_element(lengths) - lengths.begin();
  const auto exact_terms = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(kHeadroom / x.bound)));
  const int64_t length = std::min(sizes[axis], std::max(exact_terms, kRoundedTerms));
  const int64_t groups = ceil_div(sizes[axis], length);
  const Number wide = widen(x);
  const Ints none(sizes.size(), 0);
  const Tensor padded = b_.pad(wide.integers, none, none.with(axis, groups * length - sizes[axis]), int32(0));
  const Number parts = sum(wide.with(b_.reshape(padded, sizes.replacing(axis, {groups, length}))),
                           sizes.replacing(axis, {groups, 1}));
  return sum(parts.with(b_.reshape(parts.integers, sizes.with(axis, groups))), shape)
      .within(x.limit() * count);
}

Number Arithmetic::mean(const Number& x, const Ints& shape) {
  return multiply(sum(x, shape),
                  static_cast<double>(count_of(shape)) / static_cast<double>(count_of(x.integers.shape)));
}

Number Arithmetic::divide(const Number& a, const Number& b) {
  if (a.integers.type != Element::kInt8 || b.integers.type != Element::kInt8)
    unsupported("TOSA divides only bytes precisely enough");
  // Dividing by zero is unpredictable, so zero becomes a fraction of a step.
  constexpr double kFraction = 16;
  const Number top = widen(a, a.limit() / kHeadroom);
  const Number bottom = widen(b, b.scale / kFraction);
  const Tensor is_zero = b_.map("EQUAL", {bottom.integers, int32(0)}, Element::kBool);
  const Tensor divisor = b_.map("SELECT", {is_zero, int32(1), bottom.integers}, Element::kInt32);
  return {b_.combine("INTDIV", top.integers, divisor), top.scale / bottom.scale, 0, top.bound};
}

Number Arithmetic::look_up(const Number& x, Curve curve, double limit) {
  if (!is_narrow(x.integers.type)) unsupported("TOSA's tables take 8 or 16 bits");
  const bool is_bytes = x.integers.type == Element::kInt8;
  const int64_t count = is_bytes ? 256 : 65537;
  const Value exact = curve(convert(ir::iota(count, -count / 2 - x.zero_point), DType::kFloat32) * x.scale);
  // The corner where the table saturates lies beyond what counts. NaN becomes the lowest number, as on the
  // CPU.
  const double reach = 1.25 * limit;
  const List<double> values = floats_of(where(is_nan(exact), -reach, clamp(exact, -reach, reach)));
  const double scale = largest_magnitude(values) / INT16_MAX;
  const auto visible = [&](double level) { return std::clamp(level, -limit / scale, limit / scale); };
  const List<double> levels = values.map([&](double value) { return std::round(value / scale); });
  const double bound = std::max(largest_magnitude(levels), 1.0);
  const auto through = [&](const Tensor& table, Element type) {
    return b_.map("TABLE", {x.integers}, type, {}, {b_.place(table)});
  };
  if (is_bytes) {
    // One table gives the upper byte, and another the lower.
    const auto part = [&](auto byte_of, double weight, int64_t zero_point) {
      const List<int8_t> bytes =
          levels.map([&](double level) { return static_cast<int8_t>(byte_of(static_cast<int32_t>(level))); });
      const Tensor found = through(vector_of(bytes, Element::kInt8), Element::kInt8);
      return widen(Number::of(found, weight, zero_point), 1).integers;
    };
    const Tensor upper = part([](int32_t level) { return level >> 8; }, 256, 0);
    const Tensor lower = part([](int32_t level) { return (level & 255) - 128; }, 1, -128);
    return {b_.combine("ADD", upper, lower), scale, 0, bound};
  }
  List<int16_t> entries;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t left = i / kTableStep * kTableStep;
    const double rise = levels[std::min(left + kTableStep, count - 1)] - levels[left];
    if (std::abs(visible(levels[left] + rise * static_cast<double>(i - left) / kTableStep) -
                 visible(levels[i])) > std::max(bound * kMostTableError, 1.0) ||
        std::abs(rise) > INT16_MAX)
      unsupported("its curve is too sharp for a table of 16 bits");
    if (i == left) entries.push_back(static_cast<int16_t>(levels[i]));
  }
  return {through(vector_of(entries, Element::kInt16), Element::kInt32), scale / kTableStep, 0,
          bound * kTableStep};
}

Arithmetic::Split Arithmetic::split(const Number& b) {
  const double unit = 1.05 * b.limit();
  const Tensor integers = b_.combine("MAXIMUM", widen(b, unit / kHeadroom).integers, int32(1));
  return {integers,
          b_.combine("SUB", b_.map("CLZ", {integers}, Element::kInt32), int32(32 - std::ilogb(kHeadroom))),
          unit};
}

Number Arithmetic::shifted(const Tensor& integers, const Tensor& shift, double limit) {
  return {b_.combine("LOGICAL_LEFT_SHIFT", integers, shift), limit / kHeadroom, 0, kHeadroom};
}

List<Number> Arithmetic::magnify(const List<Number>& numbers, const Number& peak) {
  const Split parts = split(peak);
  return numbers.map(
      [&](const Number& x) { return shifted(widen(x, parts.unit / kHeadroom).integers, parts.shift, 1); });
}

/// Good to about eight bits, for a mantissa from `least` to 1.
Number Arithmetic::estimate(const Number& mantissa, double least, Curve curve) {
  const Number index = b_.specification.has_wide_tables() ? narrow(mantissa, Element::kInt16, 0x1p-15)
                                                          : narrow(mantissa, Element::kInt8, 1.0 / 255, -128);
  return look_up(index, [&](Value x) { return curve(maximum(x, least)); });
}

Number Arithmetic::divide(const Number& a, const Number& b, double limit) {
  const Split parts = split(b);
  const Number mantissa = shifted(parts.integers, parts.shift, 1);
  const Number top = shifted(widen(a.within(limit * b.limit()), 2 * limit * parts.unit / kHeadroom).integers,
                             parts.shift, 2 * limit);
  // A step of Newton's method doubles the good bits.
  const Number guess = estimate(mantissa, 0.5, [](Value x) { return 1 / x; });
  const Number correction = combine("SUB", Number::constant(2), multiply(mantissa, guess));
  return multiply(top, multiply(guess, correction.within(1.1))).within(1.1 * limit);
}

Number Arithmetic::divide_by_root(const Number& a, const Number& b, double limit) {
  const Split parts = split(b);
  const Tensor half = b_.map("ARITHMETIC_RIGHT_SHIFT", {b_.combine("SUB", parts.shift, int32(1)), int32(1)},
                             Element::kInt32, {true});
  const Number mantissa = shifted(parts.integers, b_.combine("ADD", half, half), 1);
  const double most = limit * std::sqrt(parts.unit);
  const Number top = shifted(widen(a.within(most), 2 * most / kHeadroom).integers, half, 2 * limit);
  const Number guess = estimate(mantissa, 0.25, [](Value x) { return ir::unary("rsqrt", x); });
  const Number correction = combine("SUB", Number::constant(3), multiply(mantissa, multiply(guess, guess)));
  return multiply(top, multiply(guess, multiply(correction, 0.5).within(1.1)));
}

Number Arithmetic::logarithm(const Number& b) {
  const Split parts = split(b);
  const Number rest = estimate(shifted(parts.integers, parts.shift, 1), 0.5,
                               [&](Value x) { return ir::log(x * parts.unit); });
  return combine("SUB", rest, {parts.shift, std::log(2), 0, 32});
}

}  // namespace rushlight::tosa
