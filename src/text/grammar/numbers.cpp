// Numbers within bounds. They are compared as decimal texts, digit by digit.

#include <cmath>

#include "base/throw.h"
#include "text/grammar/json.h"

namespace rushlight::text {
namespace {

using Id = Grammar::Id;

/// Two decimals of so many digits are never the same double, so a validator orders them as we do.
constexpr int32_t kMostDigits = 15;
/// Enough for any int64.
constexpr int32_t kMostIntegerDigits = 19;

/// Without its sign and without an exponent.
std::string magnitude_of(const Value& number) {
  std::string text = to_json(number);
  if (text.starts_with('-')) text.erase(0, 1);
  const size_t mark = text.find('e');
  if (mark == std::string::npos) return text;
  const int exponent = std::stoi(text.substr(mark + 1));
  std::string digits = text.substr(0, mark);
  std::erase(digits, '.');
  if (exponent < 0) return "0." + std::string(-exponent - 1, '0') + digits;
  digits.resize(std::max<size_t>(exponent + 1, digits.size()), '0');
  return digits;
}

class Numbers {
 public:
  explicit Numbers(Grammar& grammar)
      : grammar_(grammar),
        digit_(grammar.byte_range('0', '9')),
        minus_(grammar.literal("-")),
        point_(grammar.literal(".")) {}

  Id digits(int32_t least, int32_t most = Grammar::kUnbounded) {
    return grammar_.repeat(digit_, least, most);
  }

  /// There is no negative zero.
  Id plain(bool is_integer) {
    const int32_t most = is_integer ? kMostIntegerDigits : kMostDigits;
    Id size = grammar_.either(
        {grammar_.literal("0"), grammar_.then(grammar_.byte_range('1', '9'), digits(0, most - 1))});
    if (!is_integer) {
      size = grammar_.then(size, grammar_.optional(grammar_.then(point_, digits(1, most))));
      size = grammar_.both(size, grammar_.repeat(grammar_.byte_range('.', '9'), 1, most + 1));
    }
    return grammar_.either({size, grammar_.then(minus_, grammar_.without(size, equal_to("0")))});
  }

  Id exponent() {
    const auto one_of = [&](std::string_view a, std::string_view b) {
      return grammar_.either({grammar_.literal(a), grammar_.literal(b)});
    };
    return grammar_.sequence({one_of("e", "E"), grammar_.optional(one_of("+", "-")), digits(1, 2)});
  }

  /// Those of `all` that keep to the bound.
  Id within(Id all, const NumberBound& bound) {
    const std::string magnitude = magnitude_of(bound.number);
    const double number = bound.number.real();
    const Id sign = number < 0 ? minus_ : Grammar::kEmpty;
    const Id same = grammar_.then(sign, equal_to(magnitude));
    // Those that lie beyond the bound, as seen from zero.
    const Id beyond = grammar_.then(sign, above(magnitude));
    const Id listed = bound.is_lower == (number >= 0)
                          ? grammar_.either({beyond, bound.is_exclusive ? Grammar::kNothing : same})
                          : grammar_.either({beyond, bound.is_exclusive ? same : Grammar::kNothing});
    return bound.is_lower == (number >= 0) ? grammar_.both(all, listed) : grammar_.without(all, listed);
  }

 private:
  /// With a point, and no zeros at its end.
  static std::string with_point(std::string magnitude) {
    if (magnitude.find('.') == std::string::npos) return magnitude + '.';
    return magnitude.erase(magnitude.find_last_not_of('0') + 1);
  }

  Id equal_to(const std::string& magnitude) {
    const std::string text = with_point(magnitude);
    const Id padded = grammar_.then(grammar_.literal(text), grammar_.repeat(grammar_.literal("0")));
    return text.ends_with('.') ? grammar_.either({padded, grammar_.literal(text.substr(0, text.size() - 1))})
                               : padded;
  }

  Id above(const std::string& magnitude) {
    const std::string text = with_point(magnitude);
    const auto point = static_cast<int32_t>(text.find('.'));
    const Id fraction = grammar_.optional(grammar_.then(point_, digits(0)));
    // From the end: what is above the bound, given that all before it is equal.
    Id rest = grammar_.sequence({digits(0), grammar_.byte_range('1', '9'), digits(0)});
    for (auto at = static_cast<int32_t>(text.size()); at-- > 0;) {
      const Id after =
          at < point ? grammar_.then(digits(point - at - 1, point - at - 1), fraction) : digits(0);
      const Id larger =
          at == point ? Grammar::kNothing : grammar_.then(grammar_.byte_range(text[at] + 1, '9'), after);
      rest = grammar_.either({larger, grammar_.then(grammar_.literal(text.substr(at, 1)), rest)});
    }
    return grammar_.either({rest, grammar_.then(digits(point + 1), fraction)});
  }

  Grammar& grammar_;
  Id digit_;
  Id minus_;
  Id point_;
};

}  // namespace

Id json_number(Grammar& grammar, bool is_integer, const std::vector<NumberBound>& bounds) {
  Numbers numbers(grammar);
  Id all = numbers.plain(is_integer);
  if (bounds.empty() && !is_integer) return grammar.then(all, grammar.optional(numbers.exponent()));
  for (const NumberBound& bound : bounds) all = numbers.within(all, bound);
  return all;
}

}  // namespace rushlight::text
