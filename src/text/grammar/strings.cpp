// Characters and regular expressions, as they are spelled in JSON's strings.

#include <algorithm>

#include "base/text.h"
#include "base/throw.h"
#include "text/grammar/json.h"
#include "text/unicode.h"

namespace rushlight::text {
namespace {

using Id = Grammar::Id;

/// A range is split until each byte of its characters runs through a range of its own.
void add_utf8(Grammar& grammar, char32_t first, char32_t last, std::vector<Id>& choices) {
  if (first > last) return;
  const auto split_after = [&](char32_t middle) {
    add_utf8(grammar, first, middle, choices);
    add_utf8(grammar, middle + 1, last, choices);
  };
  for (const char32_t edge : {0x7fU, 0x7ffU, 0xd7ffU, 0xdfffU, 0xffffU}) {
    if (first <= edge && edge < last) return split_after(edge);
  }
  if (0xd800 <= first && last <= 0xdfff) return;
  for (char32_t tail = 0x3f; first >= 0x80 && (first | tail) != (last | tail); tail = tail << 6 | 0x3f) {
    if ((first & tail) != 0) return split_after(first | tail);
    if ((last & tail) != tail) return split_after((last & ~tail) - 1);
  }
  const std::string low = utf8_of(first);
  const std::string high = utf8_of(last);
  std::vector<Id> bytes;
  bytes.reserve(low.size());
  for (size_t i = 0; i < low.size(); ++i) bytes.push_back(grammar.byte_range(low[i], high[i]));
  choices.push_back(grammar.sequence(bytes));
}

Characters all_but(Characters characters, char32_t last) {
  std::ranges::sort(characters);
  Characters others;
  char32_t next = 0;
  for (const auto& [low, high] : characters) {
    if (low > next && next <= last) others.emplace_back(next, std::min<char32_t>(low - 1, last));
    next = std::max<char32_t>(next, high + 1);
  }
  if (next <= last) others.emplace_back(next, last);
  return others;
}

class PatternReader {
 public:
  PatternReader(Grammar& grammar, std::string_view pattern)
      : grammar_(grammar), pattern_(pattern), rest_(pattern) {}

  Id read() {
    const Id language = read_choices(0);
    if (!rest_.empty()) refuse("a ')' that closes nothing");
    return language;
  }

 private:
  static constexpr int kMostGroups = 32;
  /// Validators differ in what \d, \w and \s are beyond it, so their opposites stay within ASCII.
  static constexpr char32_t kLastAscii = 0x7e;

  [[noreturn]] void refuse(std::string_view what) const {
    unsupported("the schema's pattern '{:.200}' has {}, which is not supported", pattern_, what);
  }

  bool take(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }
  char32_t take_letter() {
    if (rest_.empty()) refuse("an early end");
    return take_character(rest_);
  }
  bool ends_choice() const { return rest_.empty() || rest_[0] == '|' || rest_[0] == ')'; }

  Id read_choices(int depth) {
    if (depth > kMostGroups) refuse("groups that nest too deeply");
    const Id any = depth == 0 ? grammar_.repeat(json_character(grammar_)) : Grammar::kEmpty;
    std::vector<Id> choices;
    do {
      std::vector<Id> parts{depth == 0 && take("^") ? Grammar::kEmpty : any};
      Id end = any;
      while (!ends_choice()) {
        if (depth == 0 && take("$")) {
          if (!ends_choice()) refuse("an anchor inside it");
          end = Grammar::kEmpty;
        } else {
          parts.push_back(read_repeats(read_atom(depth)));
        }
      }
      parts.push_back(end);
      choices.push_back(grammar_.sequence(parts));
    } while (take("|"));
    return grammar_.either(choices);
  }

  Id read_atom(int depth) {
    if (take("(")) {
      if (rest_.starts_with("?=") || rest_.starts_with("?!") || rest_.starts_with("?<=") ||
          rest_.starts_with("?<!"))
        refuse("a lookaround");
      if (take("?<") || take("?P<")) {
        while (take_letter() != '>') {
        }
      } else if (!take("?:") && take("?")) {
        refuse("flags");
      }
      const Id group = read_choices(depth + 1);
      if (!take(")")) refuse("a group that is not closed");
      return group;
    }
    if (take("^") || take("$")) refuse("an anchor inside it");
    if (take("*") || take("+") || take("?")) refuse("a repeat of nothing");
    if (take("."))
      return json_character(grammar_,
                            all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}, kLastCharacter));
    return json_character(grammar_, take("[") ? read_class() : read_characters());
  }

  std::optional<int32_t> read_count() {
    constexpr int32_t kMost = 1'000'000;
    std::optional<int32_t> count;
    while (!rest_.empty() && '0' <= rest_[0] && rest_[0] <= '9') {
      count = count.value_or(0) * 10 + static_cast<int32_t>(take_letter() - '0');
      if (count > kMost) refuse("a count over a million");
    }
    return count;
  }

  Id read_repeats(Id atom) {
    int32_t least = 0;
    int32_t most = Grammar::kUnbounded;
    if (take("+")) {
      least = 1;
    } else if (take("?")) {
      most = 1;
    } else if (take("{")) {
      least = read_count().value_or(-1);
      most = take(",") ? read_count().value_or(most) : least;
      if (least < 0 || !take("}")) refuse("a '{' that starts no count");
    } else if (!take("*")) {
      return atom;
    }
    // A lazy repeat matches the same texts.
    take("?");
    return grammar_.repeat(atom, least, most);
  }

  Characters read_class() {
    const bool is_negated = take("^");
    has_named_class_ = false;
    Characters all;
    while (!take("]")) {
      Characters some = read_characters();
      const auto is_one = [](const Characters& each) {
        return each.size() == 1 && each[0].first == each[0].second;
      };
      if (is_one(some) && !rest_.starts_with("-]") && take("-")) {
        const Characters end = read_characters();
        if (!is_one(end) || end[0].first < some[0].first) refuse("a range that has no order");
        some[0].second = end[0].first;
      }
      all.insert(all.end(), some.begin(), some.end());
    }
    return is_negated ? all_but(all, has_named_class_ ? kLastAscii : kLastCharacter) : all;
  }

  Characters read_characters() {
    char32_t letter = take_letter();
    if (letter != '\\') return {{letter, letter}};
    letter = take_letter();
    const size_t named = std::u32string_view(U"dwsDWS").find(letter);
    if (named != std::u32string_view::npos) {
      has_named_class_ = true;
      const Characters classes[] = {
          {{'0', '9'}}, {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, {{'\t', '\r'}, {' ', ' '}}};
      Characters listed = classes[named % 3];
      if (named < 3) return listed;
      listed.emplace_back(0x1c, 0x1f);
      return all_but(listed, kLastAscii);
    }
    if (const size_t control = std::u32string_view(U"tnvfr").find(letter);
        control != std::u32string_view::npos) {
      letter = '\t' + control;
    } else if (letter == 'x' || letter == 'u') {
      const int digits = letter == 'x' ? 2 : 4;
      letter = 0;
      for (int i = 0; i < digits; ++i) {
        const size_t digit = std::u32string_view(U"0123456789abcdef").find(to_lower(take_letter()));
        if (digit == std::u32string_view::npos) refuse("an escape that lacks digits");
        letter = letter * 16 + digit;
      }
    } else if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
      refuse(fmt::format("the escape \\{}", static_cast<char>(letter)));
    }
    return {{letter, letter}};
  }

  Grammar& grammar_;
  std::string_view pattern_;
  std::string_view rest_;
  bool has_named_class_ = false;
};

}  // namespace

Id json_character(Grammar& grammar, const Characters& characters) {
  const Characters plain = all_but({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}}, kLastCharacter);
  std::vector<Id> choices;
  std::vector<Id> escapes;
  for (const auto& [first, last] : characters) {
    for (const auto& [low, high] : plain)
      add_utf8(grammar, std::max(first, low), std::min(last, high), choices);
    for (char32_t letter = first; letter <= std::min(last, U'\\'); ++letter) {
      if (letter >= ' ' && letter != '"' && letter != '\\') continue;
      const std::string quoted = to_json(std::string(1, static_cast<char>(letter)));
      escapes.push_back(grammar.literal(quoted.substr(2, quoted.size() - 3)));
    }
  }
  choices.push_back(grammar.then(grammar.literal("\\"), grammar.either(escapes)));
  return grammar.either(choices);
}

Id json_pattern(Grammar& grammar, std::string_view pattern) { return PatternReader(grammar, pattern).read(); }

}  // namespace rushlight::text
