#pragma once

// The arguments of a `custom` node in their order, for runtimes that take them by position.

#include "ir/graph.h"

namespace rushlight::ir {

/// The attribute that holds the `form`. It has integers, reals and a text at once, so it has no key.
inline constexpr const char* kCallForm = "(form)";

/// One argument, or several in a row.
struct Operand {
  /// The text of `form` has one of these for each value. Tensors come from `tensors` in order, and numbers
  /// from the form's integers and reals. A text is an integer that gives its length, and follows its letter.
  enum Letter : char {
    kNone = 'n',
    kTensor = 't',
    kInteger = 'i',
    kBool = 'b',
    kReal = 'r',
    kText = 's',
    kListStart = '[',
    kListEnd = ']',
    kResultList = '>',  ///< Ends the form of an operator that gives its results as one list.
  };

  Values tensors;
  Attribute form;

  // NOLINTBEGIN(google-explicit-constructor)
  /// A null value is None.
  Operand(Value x);
  Operand(const Size& size, Letter letter = kInteger);
  template <std::integral T>
  Operand(T number) : Operand(Size(number), std::is_same_v<T, bool> ? kBool : kInteger) {}
  Operand(double number);
  Operand(const char* text) : Operand(std::string_view(text)) {}
  Operand(std::string_view text);
  template <class T>
  Operand(const List<T>& items) : Operand(listing(in_a_row({items.begin(), items.end()}))) {}
  // NOLINTEND(google-explicit-constructor)
  Operand(Values tensors, Attribute form) : tensors(std::move(tensors)), form(std::move(form)) {}

  static Operand in_a_row(const List<Operand>& operands);

 private:
  static Operand listing(Operand row);
};

}  // namespace rushlight::ir
