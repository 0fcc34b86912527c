#include "import/number.h"

#include <numeric>

#include "base/text.h"
#include "ir/ops.h"

namespace rushlight::import {
namespace {

using ir::Size;
using ir::Value;
using Numbers = ir::List<Number>;
using Kind = Number::Kind;

// Products of fractions this coarse are exact in a double, for any size that a tensor can have.
constexpr int64_t kFinestFraction = 1024;

bool is_real(const Number& x) { return x.kind == Kind::kReal; }
bool is_binary_fraction(const Number& x) {
  return x.denominator.is_constant() && x.denominator != 0 && kFinestFraction % x.denominator.constant() == 0;
}

Number to_real(const Number& x) { return is_real(x) ? x : Number{Kind::kReal, x.size}; }
Number truth(const Number& x) {
  if (is_real(x)) return Number::of_tensor(not_equal(x.value(), 0));
  return x.kind == Kind::kBool ? x : Number::of_bool(1 - equal(x.size, 0));
}
Number negation(const Number& x) { return Number::of_bool(1 - truth(x).size); }

/// Combines from the left: as sizes while all are integers, and else as tensors with this binary kind.
Number fold(const Numbers& terms, Size (*on_sizes)(const Size&, const Size&), std::string_view kind,
            Kind result = Kind::kInteger) {
  Number total = terms[0];
  for (const Number& term : terms.from(1)) {
    total = is_real(total) || is_real(term) ? Number::of_tensor(binary(kind, total.value(), term.value()))
                                            : Number{result, on_sizes(total.size, term.size)};
  }
  return total;
}

Number add(const Numbers& x) { return fold(x, ir::operator+, "add"); }

Number multiply(const Numbers& x) {
  if (!std::ranges::any_of(x, is_real) || !std::ranges::all_of(x, is_binary_fraction))
    return fold(x, ir::operator*, "mul");
  return {Kind::kReal, product(x.map([](const Number& n) { return n.size; })),
          product(x.map([](const Number& n) { return n.denominator; }))};
}

Number negate(const Numbers& x) { return multiply({x[0], Number::of_integer(-1)}); }

Number subtract(const Numbers& x) { return add({x[0], negate({x[1]})}); }
Number magnitude(const Numbers& x) { return fold({x[0], negate(x)}, ir::max, "max"); }

Number divide(const Numbers& x) {
  if (x[0].denominator == 1 && x[1].denominator == 1 && x[1].size.low() > 0)
    return {Kind::kReal, x[0].size, x[1].size};
  return Number::of_tensor(x[0].value() / x[1].value());
}

Number power(const Numbers& x) {
  constexpr int64_t kHighestExpanded = 8;
  const Size& exponent = x[1].size;
  if (is_real(x[0]) || is_real(x[1]) || !exponent.is_constant() || exponent.low() < 0 ||
      exponent.low() > kHighestExpanded) {
    return Number::of_tensor(
        binary("pow", x[0].value(), (exponent.low() < 0 ? to_real(x[1]) : x[1]).value()));
  }
  return Number::of_integer(product(ir::Shape(exponent.constant(), x[0].size)));
}

Number two_to_the(const Number& exponent) { return power({Number::of_integer(2), exponent}); }
Number shift_left(const Numbers& x) { return multiply({x[0], two_to_the(x[1])}); }
Number shift_right(const Numbers& x) { return fold({x[0], two_to_the(x[1])}, ir::floor_div, "floor_div"); }

Number to_integer(std::string_view rounding, const Number& x) {
  if (x.denominator == 1) return Number::of_integer(x.size);
  if (x.denominator != 0) {
    if (rounding == "ceil") return Number::of_integer(ceil_div(x.size, x.denominator));
    if (rounding == "floor" || (rounding == "trunc" && x.size.low() >= 0))
      return Number::of_integer(floor_div(x.size, x.denominator));
    if (rounding == "round") {
      // A tie goes to the even neighbour.
      const Size raised = 2 * x.size + x.denominator;
      return Number::of_integer(floor_div(raised, 2 * x.denominator) -
                                equal(floor_mod(raised, 4 * x.denominator), 2 * x.denominator));
    }
  }
  return Number::of_tensor(to_index(unary(rounding, x.value())));
}

Number round_to_integer(const Numbers& x) {
  if (x.size() != 1) unsupported("a varying number cannot be rounded to decimals");
  return to_integer("round", x[0]);
}

Number choose(const Number& condition, const Number& a, const Number& b) {
  const Size chosen = truth(condition).size;
  if (is_real(a) || is_real(b))
    return Number::of_tensor(where(chosen, to_real(a).value(), to_real(b).value()));
  return {a.kind, chosen * a.size + (1 - chosen) * b.size};
}

/// Takes a value and its condition in turn, and the last condition is always true.
Number piecewise(const Numbers& x) { return x.size() <= 2 ? x[0] : choose(x[1], x[0], piecewise(x.from(2))); }

Number is_equal(const Numbers& x) { return fold(x, ir::equal, "equal", Kind::kBool); }
Number is_less(const Numbers& x) { return fold(x, ir::less, "less", Kind::kBool); }
Number is_at_most(const Numbers& x) { return fold(x, ir::less_equal, "less_equal", Kind::kBool); }
Number is_greater(const Numbers& x) { return is_less({x[1], x[0]}); }
Number is_at_least(const Numbers& x) { return is_at_most({x[1], x[0]}); }

/// With a constant it stays a size, as a sum over that one's runs of set bits.
Size common_bits(const Size& a, const Size& b) {
  if (a.is_constant() && !b.is_constant()) return common_bits(b, a);
  constexpr int64_t kLargestMask = int64_t{1} << 40;
  if (!b.is_constant() || b.low() > kLargestMask || b.low() < -kLargestMask) return read(Value(a) & Value(b));
  if (b.low() < 0) return a - common_bits(a, ~b.low());
  Size sum = 0;
  for (int64_t mask = b.low(); mask != 0;) {
    const int64_t first = mask & -mask;
    const int64_t end = (mask + first) & ~mask;
    sum = sum + floor_mod(a, end) - floor_mod(a, first);
    mask -= end - first;
  }
  return sum;
}

bool are_bools(const Numbers& x) { return x[0].kind == Kind::kBool && x[1].kind == Kind::kBool; }

Number bitwise_and(const Numbers& x) {
  return are_bools(x) ? call_function("and", x)
                      : Number::of_integer(common_bits(x[0].integer(), x[1].integer()));
}

Number bitwise_or(const Numbers& x) {
  return are_bools(x) ? call_function("or", x) : subtract({add(x), bitwise_and(x)});
}

Number bitwise_xor(const Numbers& x) {
  return are_bools(x) ? negation(is_equal(x))
                      : subtract({add(x), multiply({bitwise_and(x), Number::of_integer(2)})});
}

struct Function {
  std::string_view names;
  Number (*call)(const Numbers&);
};

constexpr Function kFunctions[] = {
    {"+ add Add sym_sum", add},
    {"- sub", subtract},
    {"* mul Mul", multiply},
    {"/ truediv IntTrueDiv FloatTrueDiv Rational", divide},
    {"// floordiv FloorDiv CleanDiv", [](const Numbers& x) { return fold(x, ir::floor_div, "floor_div"); }},
    {"CeilDiv", [](const Numbers& x) { return fold(x, ir::ceil_div, "ceil_div"); }},
    {"% mod Mod PythonMod", [](const Numbers& x) { return fold(x, ir::floor_mod, "floor_mod"); }},
    {"** pow Pow PowByNatural FloatPow", power},
    {"lshift", shift_left},
    {"rshift", shift_right},
    {"sym_sqrt _sym_sqrt sqrt OpaqueUnaryFn_sqrt",
     [](const Numbers& x) { return Number::of_tensor(sqrt(x[0].value())); }},
    {"neg", negate},
    {"abs Abs", magnitude},
    {"pos Integer Float Identity", [](const Numbers& x) { return x[0]; }},
    {"min Min sym_min", [](const Numbers& x) { return fold(x, ir::min, "min"); }},
    {"max Max sym_max", [](const Numbers& x) { return fold(x, ir::max, "max"); }},
    {"float sym_float ToFloat", [](const Numbers& x) { return to_real(x[0]); }},
    {"int trunc sym_int TruncToInt", [](const Numbers& x) { return to_integer("trunc", x[0]); }},
    {"floor FloorToInt", [](const Numbers& x) { return to_integer("floor", x[0]); }},
    {"ceil ceiling CeilToInt", [](const Numbers& x) { return to_integer("ceil", x[0]); }},
    {"round RoundToInt", round_to_integer},
    {"== eq Eq Equality", is_equal},
    {"!= ne Ne Unequality", [](const Numbers& x) { return negation(is_equal(x)); }},
    {"< lt StrictLessThan", is_less},
    {"<= le LessThan", is_at_most},
    {"> gt StrictGreaterThan", is_greater},
    {">= ge GreaterThan", is_at_least},
    {"not not_ Not sym_not", [](const Numbers& x) { return negation(x[0]); }},
    {"and And", [](const Numbers& x) { return fold(x.map(truth), ir::min, "and", Kind::kBool); }},
    {"or Or", [](const Numbers& x) { return fold(x.map(truth), ir::max, "or", Kind::kBool); }},
    {"& and_ BitwiseFn_bitwise_and", bitwise_and},
    {"| or_ BitwiseFn_bitwise_or", bitwise_or},
    {"^ xor BitwiseFn_bitwise_xor", bitwise_xor},
    {"sym_ite Where", [](const Numbers& x) { return choose(x[0], x[1], x[2]); }},
    {"Piecewise", piecewise},
};

const Function* find_function(std::string_view name) {
  static const auto kByName = [] {
    std::map<std::string_view, const Function*> by_name;
    for (const Function& function : kFunctions) {
      for (const std::string_view known : split(function.names, " ")) by_name[known] = &function;
    }
    return by_name;
  }();
  const auto found = kByName.find(name.substr(name.rfind('.') + 1));
  return found != kByName.end() ? found->second : nullptr;
}

}  // namespace

Number Number::of_real(double real) {
  const double scaled = real * kFinestFraction;
  const bool exact = real != 0 && std::abs(real) < kFinestFraction && scaled == std::trunc(scaled);
  if (!exact) return {Kind::kReal, 0, 0, real};
  const int64_t common = std::gcd(static_cast<int64_t>(scaled), kFinestFraction);
  return {Kind::kReal, static_cast<int64_t>(scaled) / common, kFinestFraction / common};
}

Number Number::of_tensor(Value x, int64_t low, int64_t high) {
  if (is_complex(x)) unsupported("a complex number cannot be taken out of a tensor");
  if (is_float(x.dtype())) return {Kind::kReal, 0, 0, 0, convert(reshape(x, {}), DType::kFloat64).weak()};
  return x.dtype() == DType::kBool ? of_bool(read(x, 0, 1)) : of_integer(read(x, low, high));
}

Value Number::value() const {
  if (kind == Kind::kBool) return size.is_constant() ? Value(size != 0) : to_bool(size).weak();
  if (kind == Kind::kInteger) return size;
  if (tensor) return tensor;
  return size.is_constant() && denominator.is_constant() ? Value(constant())
                                                         : Value(size) / Value(denominator);
}

double Number::constant() const {
  if (tensor) unsupported("an argument depends on the data, but must be fixed");
  if (denominator == 0) return real;
  return static_cast<double>(size.constant()) / static_cast<double>(denominator.constant());
}

const Size& Number::integer() const {
  if (kind == Kind::kReal) malformed("a float stands where an integer is wanted");
  return size;
}

bool is_number_function(std::string_view name) { return find_function(name) != nullptr; }

Number call_function(std::string_view name, const Numbers& arguments) {
  const Function* function = find_function(name);
  if (function == nullptr) unsupported("there is no function '{}' for sizes", name);
  return function->call(arguments);
}

}  // namespace rushlight::import
