#pragma once

// A JSON Schema's references and combinations, reduced to plain lists of schemas that must all hold.

#include <span>

#include "text/value.h"

namespace rushlight::text {

/// JSON's types, one bit each.
enum Types : uint8_t {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAnyType = 127,
};

unsigned type_of(const Value& value);

/// Schemas that one value must satisfy.
struct Rules {
  std::vector<const Value*> schemas;

  /// Of one keyword, in each schema that has it.
  std::vector<const Value*> all(std::string_view keyword) const;
  /// The tightest of a keyword such as `minItems`.
  int32_t least(std::string_view keyword) const;
  int32_t most(std::string_view keyword) const;

  unsigned types() const;
  /// What `enum`, `const` and `type` leave, if either of the first two is there.
  std::optional<List> listed_values() const;
  std::vector<std::string_view> required() const;
  /// Of a property, or with no name of those that no schema lists.
  Rules of_property(std::optional<std::string_view> name) const;
  Rules of_item(size_t index) const;
  /// How many items have schemas of their own.
  size_t tuple_length() const;
};

class SchemaReader {
 public:
  explicit SchemaReader(const Value& root) : root_(root) {}

  /// A value satisfies the rules if it satisfies any of these, in which `$ref`, `allOf`, `anyOf` and `oneOf`
  /// need no further look. Throws for a keyword that is not supported.
  std::vector<Rules> alternatives(const Rules& rules, int depth = 0);
  /// Those of the values that satisfy a schema, and maybe more. It refuses no schema.
  unsigned possible_types(const Value& schema, int depth = 0);

 private:
  std::vector<Rules> alternatives_of(const Value& schema, int depth);
  const Value& resolve(const std::string& reference) const;
  void expect_disjoint(std::span<const Rules> earlier, const Rules& later);
  bool are_disjoint(const Rules& a, const Rules& b, int depth);
  bool differ_in_a_property(const Rules& a, const Rules& b, int depth);
  void spend(size_t steps);

  const Value& root_;
  size_t spent_ = 0;
  bool is_comparing_ = false;
};

}  // namespace rushlight::text
