#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/size_op.h"
#include "ir/list.h"

namespace rushlight::ir {

/// A number that is known only at run time. Its name is unique in its graph.
struct Symbol {
  std::string name;
  int64_t low = 0;
  int64_t high = kInt64Max;
  /// A typical value, for choices that must be made ahead of time.
  int64_t example = 0;
  /// If not negative, this input's `axis` is `scale * symbol + offset` long. If negative, a `read` sets it.
  int64_t input = -1;
  int64_t axis = 0;
  int64_t scale = 1;
  int64_t offset = 0;
};

/// An integer expression over symbols, kept as a polynomial so that equal sizes mostly look equal.
/// A condition is a size that is 0 or 1.
class Size {
 public:
  /// A symbol, or an operation that a polynomial cannot express.
  struct Atom;

  struct Term {
    int64_t coefficient;
    std::vector<std::shared_ptr<const Atom>> factors;
  };

  Size() = default;
  Size(std::integral auto constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Size(const Symbol& symbol);

  bool is_constant() const { return varying_ == nullptr; }
  /// Throws unless the size is constant.
  int64_t constant() const;

  /// The size is `offset` plus the sum of the terms.
  int64_t offset() const { return constant_; }
  std::span<const Term> terms() const;
  /// Null unless the size is one symbol and nothing more.
  const Symbol* symbol() const;

  /// Bounds, which need not be tight.
  int64_t low() const;
  int64_t high() const;
  /// The value when each symbol has its example value.
  int64_t example() const;
  bool depends_on_data() const;
  std::string text() const;

  /// Whether the two are the same expression. For the condition, see `equal`.
  bool operator==(const Size& other) const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size floor_div(const Size& a, const Size& b);
  friend Size floor_mod(const Size& a, const Size& b);
  friend Size min(const Size& a, const Size& b);
  friend Size equal(const Size& a, const Size& b);
  friend Size less(const Size& a, const Size& b);

 private:
  struct Varying;

  Size(int64_t constant, std::vector<Term> terms);
  static Size opaque(SizeOp op, const Size& a, const Size& b, int64_t low, int64_t high);
  friend Size max(const Size& a, const Size& b);

  int64_t constant_ = 0;
  std::shared_ptr<const Varying> varying_;
};

struct Size::Atom {
  SizeOp op;
  Size a;
  Size b;
  /// For an operation, this holds its text, bounds and example.
  Symbol symbol;
  bool depends_on_data;
};

Size operator+(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);
Size floor_div(const Size& a, const Size& b);
Size floor_mod(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
Size equal(const Size& a, const Size& b);
Size less(const Size& a, const Size& b);

inline Size operator-(const Size& a) { return a * -1; }
inline Size operator-(const Size& a, const Size& b) { return a + -b; }
inline Size ceil_div(const Size& a, const Size& b) { return floor_div(a + b - 1, b); }
inline Size less_equal(const Size& a, const Size& b) { return 1 - less(b, a); }

using Shape = List<Size>;

Size product(const Shape& sizes);
Shape to_shape(const Ints& numbers);
/// Throws unless each size is constant.
inline Ints to_ints(const Shape& shape) { return shape.map(std::mem_fn(&Size::constant)); }
std::string text_of(const Shape& shape);

}  // namespace rushlight::ir
