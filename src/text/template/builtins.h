#pragma once

// The operators, filters, tests, methods and functions that a template can use.

#include <span>

#include "text/value.h"

namespace rushlight::text {

/// Counts a template's work, and ends it once that is too much.
class Budget {
 public:
  void spend(int64_t steps);
  /// For reading or making all of a value.
  void spend_on(const Value& value) { spend(value.weight() / kBytesPerStep); }

  static constexpr int64_t kBytesPerStep = 16;

 private:
  int64_t spent_ = 0;
};

struct Arguments {
  /// In the order of the parameters, of which the first is what a filter, test or method is applied to.
  List values;
  /// Those that are no parameter's, if the builtin takes any.
  Dict keywords;
  Budget& budget;

  /// Undefined if it was left out.
  const Value& operator[](size_t index) const;
};

struct Builtin {
  /// With spaces between, if it has several.
  std::string_view names;
  /// Of the parameters that may be given by keyword, with spaces between. A last `*` takes any others.
  std::string_view parameters;
  Value (*function)(const Arguments&);

  /// -1 if it has no such parameter.
  int64_t position_of(std::string_view parameter) const;
  bool takes_any_keyword() const { return parameters.ends_with('*'); }
  Value call(List values, const Dict& keywords, Budget& budget) const;
};

using Builtins = std::span<const Builtin>;
Builtins template_operators();
Builtins template_tests();
Builtins template_filters();
Builtins template_methods();
Builtins template_functions();

/// Null if there is none.
const Builtin* find_builtin(Builtins table, std::string_view name);

// What those share with each other, and with the evaluator. Each is as in Python.

/// What a loop over it gives.
List items_of(const Value& value);
int64_t length_of(const Value& value);
/// Undefined if it has none.
Value item_of(const Value& value, const Value& key);
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);
bool is_less(const Value& a, const Value& b);
/// Fills in `%s` and `%d`.
Value formatted(const MarkedText& format, const List& values);

/// Calls a method of a text.
Value call_method(std::string_view name, List values, Budget& budget);

}  // namespace rushlight::text
