#include "ir/size.h"

#include <map>

#include "base/text.h"

namespace rushlight::ir {

struct Size::Varying {
  std::vector<Term> terms;
  std::string text;
  int64_t low;
  int64_t high;
  int64_t example;
  bool depends_on_data;
};

namespace {

// A few nodes can square an expression again and again, and no model's sizes come near this.
constexpr size_t kLongestText = 1 << 14;

using Wide = __int128;
using Factor = std::shared_ptr<const Size::Atom>;

/// Bounds may saturate, because a size that overflows fails the run.
int64_t saturate(Wide x) { return static_cast<int64_t>(std::clamp<Wide>(x, kInt64Min, kInt64Max)); }

int64_t exactly(SizeOp op, int64_t a, int64_t b) {
  const std::optional<int64_t> result = apply(op, a, b);
  if (!result) unsupported("a size overflows, or is divided by zero");
  return *result;
}

bool by_name(const Factor& a, const Factor& b) { return a->symbol.name < b->symbol.name; }

std::string text_of_factors(const Size::Term& term) {
  return join(term.factors, "*", [](const Factor& factor) { return factor->symbol.name; });
}

std::string bracketed(const Size& size) {
  return size.is_constant() || size.symbol() != nullptr ? size.text() : "(" + size.text() + ")";
}

std::string text_of_operation(SizeOp op, const Size& a, const Size& b) {
  if (op == SizeOp::kMin || op == SizeOp::kMax)
    return fmt::format("{}({}, {})", op == SizeOp::kMin ? "min" : "max", a.text(), b.text());
  const char* sign = op == SizeOp::kFloorDiv ? "//"
                     : op == SizeOp::kMod    ? "%"
                     : op == SizeOp::kEqual  ? "=="
                                             : "<";
  return fmt::format("({} {} {})", bracketed(a), sign, bracketed(b));
}

/// `a / b`, if that is a term.
std::optional<Size::Term> divide(const Size::Term& a, const Size::Term& b) {
  if (rushlight::floor_mod(a.coefficient, b.coefficient) != 0 ||
      !std::ranges::includes(a.factors, b.factors, by_name))
    return {};
  Size::Term quotient{rushlight::floor_div(a.coefficient, b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), by_name);
  return quotient;
}

/// The terms, with the constant as one that has no factors.
std::vector<Size::Term> all_terms(const Size& size) {
  std::vector<Size::Term> terms(size.terms().begin(), size.terms().end());
  if (size.offset() != 0) terms.push_back({size.offset(), {}});
  return terms;
}

bool is_at_most(const Size& a, const Size& b) {
  return a.high() <= b.low() || (a.low() <= b.high() && (a - b).high() <= 0);
}

}  // namespace

Size::Size(const Symbol& symbol)
    : Size(0, {{1, {std::make_shared<const Atom>(Atom{SizeOp::kSymbol, 0, 0, symbol, symbol.input < 0})}}}) {}

Size::Size(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::map<std::string, Term> merged;
  for (Term& term : terms) {
    std::ranges::sort(term.factors, by_name);
    int64_t& sum =
        term.factors.empty()
            ? constant_
            : merged.try_emplace(text_of_factors(term), Term{0, term.factors}).first->second.coefficient;
    sum = exactly(SizeOp::kAdd, sum, term.coefficient);
  }
  Varying varying{.low = constant_, .high = constant_, .example = constant_, .depends_on_data = false};
  for (auto& [name, term] : merged) {
    if (term.coefficient == 0) continue;
    int64_t low = term.coefficient;
    int64_t high = low;
    int64_t example = low;
    for (const Factor& factor : term.factors) {
      const Symbol& bounds = factor->symbol;
      std::tie(low, high) =
          std::minmax({saturate(Wide{low} * bounds.low), saturate(Wide{low} * bounds.high),
                       saturate(Wide{high} * bounds.low), saturate(Wide{high} * bounds.high)});
      example = saturate(Wide{example} * bounds.example);
      varying.depends_on_data |= factor->depends_on_data;
    }
    varying.low = saturate(Wide{varying.low} + low);
    varying.high = saturate(Wide{varying.high} + high);
    varying.example = saturate(Wide{varying.example} + example);
    varying.text += (varying.text.empty() ? "" : " + ") +
                    (term.coefficient == 1 ? name : fmt::format("{}*{}", term.coefficient, name));
    varying.terms.push_back(std::move(term));
  }
  if (varying.text.size() > kLongestText) unsupported("a size expression is too long");
  if (!varying.terms.empty()) varying_ = std::make_shared<const Varying>(std::move(varying));
}

Size Size::opaque(SizeOp op, const Size& a, const Size& b, int64_t low, int64_t high) {
  if (low == high) return low;
  const Symbol facts{text_of_operation(op, a, b), low, high, apply(op, a.example(), b.example()).value_or(0)};
  return {
      0,
      {{1,
        {std::make_shared<const Atom>(Atom{op, a, b, facts, a.depends_on_data() || b.depends_on_data()})}}}};
}

int64_t Size::constant() const {
  if (!is_constant()) unsupported("{} varies between calls, but must be fixed here", text());
  return constant_;
}

std::span<const Size::Term> Size::terms() const {
  return varying_ ? std::span(varying_->terms) : std::span<const Term>();
}
int64_t Size::low() const { return varying_ ? varying_->low : constant_; }
int64_t Size::high() const { return varying_ ? varying_->high : constant_; }
int64_t Size::example() const { return varying_ ? varying_->example : constant_; }
bool Size::depends_on_data() const { return varying_ && varying_->depends_on_data; }

const Symbol* Size::symbol() const {
  if (constant_ != 0 || terms().size() != 1 || terms()[0].coefficient != 1 || terms()[0].factors.size() != 1)
    return nullptr;
  const Atom& atom = *terms()[0].factors[0];
  return atom.op == SizeOp::kSymbol ? &atom.symbol : nullptr;
}

std::string Size::text() const {
  std::string number = std::to_string(constant_);
  if (is_constant()) return number;
  return varying_->text + (constant_ > 0 ? " + " + number : constant_ < 0 ? " - " + number.substr(1) : "");
}

bool Size::operator==(const Size& other) const {
  return constant_ == other.constant_ &&
         (varying_ == other.varying_ ||
          (varying_ && other.varying_ && varying_->text == other.varying_->text));
}

Size operator+(const Size& a, const Size& b) {
  const int64_t constant = exactly(SizeOp::kAdd, a.constant_, b.constant_);
  if (a.is_constant() && b.is_constant()) return constant;
  if (a == 0 || b == 0) return a == 0 ? b : a;
  std::vector<Size::Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {constant, std::move(terms)};
}

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return exactly(SizeOp::kMul, a.constant_, b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Size::Term> terms;
  for (const Size::Term& left : all_terms(a)) {
    for (Size::Term right : all_terms(b)) {
      right.coefficient = exactly(SizeOp::kMul, left.coefficient, right.coefficient);
      right.factors.insert(right.factors.end(), left.factors.begin(), left.factors.end());
      terms.push_back(std::move(right));
    }
  }
  return {0, std::move(terms)};
}

Size floor_div(const Size& a, const Size& b) {
  if (b == 0 || (a.is_constant() && b.is_constant()))
    return exactly(SizeOp::kFloorDiv, a.constant_, b.constant_);
  // Long division takes out the whole multiples of `b`, for as long as that shortens what is left.
  const Size::Term lead =
      std::ranges::max(all_terms(b), {}, [](const Size::Term& term) { return term.factors.size(); });
  Size quotient = b.is_constant() ? rushlight::floor_div(a.constant_, b.constant_) : 0;
  Size rest = a - quotient * b;
  for (const Size::Term& term : all_terms(rest)) {
    const std::optional<Size::Term> part = divide(term, lead);
    const Size multiple = part ? Size(0, {*part}) : 0;
    const Size left = rest - multiple * b;
    if (all_terms(left).size() >= all_terms(rest).size()) continue;
    quotient = quotient + multiple;
    rest = left;
  }
  if (rest == 0) return quotient;
  if (b.low() < 0) return quotient + Size::opaque(SizeOp::kFloorDiv, rest, b, kInt64Min, kInt64Max);

  // (x // c + k) // b is (x + k c) // (c b), which keeps a chain of strided layers flat.
  if (b.is_constant() && rest.terms().size() == 1 && rest.terms()[0].coefficient == 1 &&
      rest.terms()[0].factors.size() == 1) {
    const Size::Atom& inner = *rest.terms()[0].factors[0];
    if (inner.op == SizeOp::kFloorDiv && inner.b.is_constant() && inner.b.low() > 0) {
      return quotient + floor_div(inner.a + rest.constant_ * inner.b, inner.b * b);
    }
  }
  const int64_t least = std::max<int64_t>(b.low(), 1);
  const int64_t most = std::max<int64_t>(b.high(), 1);
  return quotient + Size::opaque(SizeOp::kFloorDiv, rest, b,
                                 rushlight::floor_div(rest.low(), rest.low() < 0 ? least : most),
                                 rushlight::floor_div(rest.high(), rest.high() < 0 ? most : least));
}

Size floor_mod(const Size& a, const Size& b) {
  Size rest = a - floor_div(a, b) * b;
  if (rest.is_constant() || (rest.low() >= 0 && rest.high() < b.low())) return rest;
  return Size::opaque(SizeOp::kMod, a, b, b.low() < 0 ? b.low() + 1 : 0, std::max<int64_t>(b.high(), 1) - 1);
}

Size min(const Size& a, const Size& b) {
  if (is_at_most(a, b)) return a;
  if (is_at_most(b, a)) return b;
  if (b.text() < a.text()) return min(b, a);
  return Size::opaque(SizeOp::kMin, a, b, std::min(a.low(), b.low()), std::min(a.high(), b.high()));
}

Size max(const Size& a, const Size& b) {
  if (is_at_most(a, b)) return b;
  if (is_at_most(b, a)) return a;
  if (b.text() < a.text()) return max(b, a);
  return Size::opaque(SizeOp::kMax, a, b, std::max(a.low(), b.low()), std::max(a.high(), b.high()));
}

Size less(const Size& a, const Size& b) {
  if (a.high() < b.low()) return 1;
  if (is_at_most(b, a)) return 0;
  return (a - b).high() < 0 ? 1 : Size::opaque(SizeOp::kLess, a, b, 0, 1);
}

Size equal(const Size& a, const Size& b) {
  if (a == b) return 1;
  return less(a, b) == 1 || less(b, a) == 1 ? 0 : Size::opaque(SizeOp::kEqual, a, b, 0, 1);
}

Size product(const Shape& sizes) {
  Size count = 1;
  for (const Size& size : sizes) count = count * size;
  return count;
}

Shape to_shape(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

std::string text_of(const Shape& shape) {
  return "[" + join(shape, ", ", [](const Size& size) { return size.text(); }) + "]";
}

}  // namespace rushlight::ir
