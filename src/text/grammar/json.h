#pragma once

// The languages of JSON's strings and numbers, and of the values that a JSON Schema accepts.

#include "text/grammar/grammar.h"
#include "text/value.h"

namespace rushlight::text {

/// Ranges of characters, with their ends.
using Characters = std::vector<std::pair<char32_t, char32_t>>;
inline constexpr char32_t kLastCharacter = 0x10ffff;

/// One of the characters, in the one way in which `to_json` spells it in a string.
Grammar::Id json_character(Grammar& grammar, const Characters& characters = {{0, kLastCharacter}});

/// What stands between the quotes of the strings in which a regular expression finds a match.
Grammar::Id json_pattern(Grammar& grammar, std::string_view pattern);

struct NumberBound {
  Value number;
  bool is_lower;
  bool is_exclusive;
};
Grammar::Id json_number(Grammar& grammar, bool is_integer, const std::vector<NumberBound>& bounds);

/// Texts that the schema accepts. They are not all such texts: properties come in the schema's order, and
/// white space is limited. Throws, with its name, for a keyword that is not supported.
Grammar::Id json_schema(Grammar& grammar, const Value& schema);

}  // namespace rushlight::text
