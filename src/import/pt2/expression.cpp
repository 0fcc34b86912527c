#include "base/text.h"
#include "import/pt2/symbols.h"
#include "import/read_real.h"

namespace rushlight::import::pt2 {
namespace {

constexpr int kDeepest = 200;

/// Binary operators from the loosest to the tightest. Within a level, longer spellings come first.
constexpr std::string_view kLevels[] = {"or", "and", "== != <= >= < >", "|", "^", "&", "+ -", "// / % *"};
constexpr size_t kComparisons = 2;

bool is_name_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.';
}

class Parser {
 public:
  Parser(std::string_view text, Resolver resolve) : whole_(text), rest_(text), resolve_(resolve) {}

  Number parse() {
    Number result = conditional();
    expect(rest_.empty());
    return result;
  }

 private:
  void expect(bool condition) const {
    if (!condition) unsupported("cannot read the size expression `{}`", whole_);
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    if (is_name_letter(token.back()) && rest_.size() > token.size() && is_name_letter(rest_[token.size()]))
      return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view take_first(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view take_name() {
    return take_first(std::ranges::find_if_not(rest_, is_name_letter) - rest_.begin());
  }

  Number conditional() {
    Number result = binary(0);
    if (!take("if")) return result;
    const Number condition = binary(0);
    expect(take("else") && ++depth_ <= kDeepest);
    return call_function("sym_ite", {condition, result, conditional()});
  }

  Number binary(size_t level) {
    if (level == std::size(kLevels)) return unary();
    if (level == kComparisons && take("not")) {
      expect(++depth_ <= kDeepest);
      return call_function("not", {binary(level)});
    }
    Number result = binary(level + 1);
    const std::vector<std::string_view> signs = split(kLevels[level], " ");
    for (int count = 0;; ++count) {
      const auto sign = std::ranges::find_if(signs, [this](std::string_view token) { return take(token); });
      if (sign == signs.end()) return result;
      expect(level != kComparisons || count == 0);
      result = call_function(*sign, {result, binary(level + 1)});
    }
  }

  Number unary() {
    expect(++depth_ <= kDeepest);
    Number result = take("-") ? call_function("neg", {unary()}) : primary();
    if (take("**")) result = call_function("**", {result, unary()});
    --depth_;
    return result;
  }

  Number primary() {
    if (take("(")) {
      Number inner = conditional();
      expect(take(")"));
      return inner;
    }
    if (take("'")) {
      const std::string_view quoted = take_first(rest_.find('\''));
      expect(take("'") && !quoted.empty());
      return std::isalpha(static_cast<unsigned char>(quoted[0])) != 0 ? resolve_(quoted)
                                                                      : Parser(quoted, resolve_).parse();
    }
    if (rest_.starts_with("L[")) return reference();
    expect(!rest_.empty());
    if (std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) return literal();
    const std::string_view name = take_name();
    if (name == "True" || name == "true" || name == "False" || name == "false")
      return Number::of_bool(name.ends_with("rue"));
    if (!take("(")) return resolve_(name);
    const ir::List<Number> given = arguments();
    return name == "Symbol" ? given[0] : call_function(name, given);
  }

  Number literal() {
    int64_t integer = 0;
    double real = 0;
    const size_t length = read_real(rest_, real);
    const bool is_integer = read_number(rest_, integer) == length;
    expect(length > 0);
    take_first(length);
    return is_integer ? Number::of_integer(integer) : Number::of_real(real);
  }

  Number reference() {
    const std::string_view start = rest_;
    while (!take_name().empty() || rest_.starts_with('[') || rest_.starts_with("()")) {
      if (rest_.starts_with('[')) take_first(std::min(rest_.find(']'), rest_.size()) + 1);
      if (rest_.starts_with("()")) take_first(2);
    }
    return resolve_(start.substr(0, start.size() - rest_.size()));
  }

  /// Keyword arguments only state assumptions, and are dropped. The pairs of a `Piecewise` are spread out.
  ir::List<Number> arguments() {
    ir::List<Number> given;
    do {
      skip_spaces();
      const std::string_view start = rest_;
      const std::string_view name = take_name();
      if (name == "ExprCondPair" && take("(")) {
        expect(++depth_ <= kDeepest);
        given = std::move(given) + arguments();
      } else if (rest_.starts_with('=') && !rest_.starts_with("==")) {
        take("=");
        take_name();
      } else {
        rest_ = start;
        given.push_back(conditional());
      }
    } while (take(","));
    expect(take(")"));
    return given;
  }

  std::string_view whole_;
  std::string_view rest_;
  Resolver resolve_;
  int depth_ = 0;
};

}  // namespace

Number evaluate(std::string_view text, Resolver resolve) { return Parser(text, resolve).parse(); }

}  // namespace rushlight::import::pt2
