#pragma once

// JSON's values, as Python has them. Messages, schemas and settings are these, and so is all that a chat
// template computes.

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "text/marked_text.h"

namespace rushlight::text {

class Value;
class Dict;
using List = std::vector<Value>;

/// It never changes, so copies are cheap.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kReal,
    kText,
    kList,
    kDict,
    kNamespace,
    kFunction
  };
  /// Python's other types that we keep as lists and texts.
  enum class Flavour : uint8_t { kPlain, kTuple, kGenerator, kMarkup };
  static constexpr int kMostDepth = 200;

  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Value(std::nullptr_t) : kind_(Kind::kNone) {}
  template <std::integral T>
  Value(T number)
      : kind_(std::is_same_v<T, bool> ? Kind::kBool : Kind::kInteger),
        integer_(static_cast<int64_t>(number)) {}
  Value(double number) : kind_(Kind::kReal), real_(number) {}
  Value(MarkedText text, Flavour flavour = Flavour::kPlain);
  /// These are plain.
  Value(std::string_view text) : Value(MarkedText(text, Mark::kPlain)) {}
  Value(const std::string& text) : Value(std::string_view(text)) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  Value(List items, Flavour flavour = Flavour::kPlain);
  Value(Dict entries);
  // NOLINTEND(google-explicit-constructor)
  /// An integer beyond int64. It computes as a real number, and is written as it came.
  static Value large(uint64_t number);
  /// A namespace or a function. What the number means is up to the template's evaluator.
  static Value handle(Kind kind, int64_t number);

  Kind kind() const { return kind_; }
  Flavour flavour() const { return flavour_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_defined() const { return kind_ != Kind::kUndefined; }
  /// Defined, and not None.
  bool is_given() const { return kind_ > Kind::kNone; }
  bool is_whole() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_whole() || is(Kind::kReal); }
  bool is_true() const;
  /// With its article, such as "a list".
  std::string_view kind_name() const;

  // Each throws if the value is of another kind, and calls it by its `role`.
  int64_t integer(std::string_view role = "a value") const;
  double real(std::string_view role = "a value") const;
  const MarkedText& marked(std::string_view role = "a value") const;
  const std::string& text(std::string_view role = "a value") const { return marked(role).text; }
  const List& list(std::string_view role = "a value") const;
  const Dict& dict(std::string_view role = "a value") const;
  /// Of a `large` number, or else null.
  const std::string* digits() const {
    return is(Kind::kReal) ? static_cast<const std::string*>(data_.get()) : nullptr;
  }
  int64_t handle() const { return integer_; }

  /// Undefined, unless this is a dict with that key.
  const Value& operator[](std::string_view key) const;
  /// The same for two copies of one text, list or dict.
  const void* identity() const { return data_.get(); }
  /// How many values and bytes it has in all, up to a large number. What it holds twice counts twice.
  int64_t weight() const { return weight_; }

  /// As in Python, where 1 equals 1.0 and True.
  bool operator==(const Value& other) const;

 private:
  void expect(bool is_right, std::string_view role, std::string_view wanted) const;
  void hold(const Value& part);

  Kind kind_ = Kind::kUndefined;
  Flavour flavour_ = Flavour::kPlain;
  uint8_t depth_ = 0;
  int32_t weight_ = 1;
  union {
    int64_t integer_ = 0;
    double real_;
  };
  std::shared_ptr<const void> data_;
};

/// It keeps the order in which its keys came.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  Dict() = default;
  Dict(std::initializer_list<Entry> entries);

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  size_t size() const { return entries_.size(); }

  const Value* find(std::string_view key) const;
  const Value* find_any(const Value& key) const;
  void set(const Value& key, Value value);

 private:
  std::vector<Entry> entries_;
  /// Of the keys that are texts, once there are more than a few.
  std::map<std::string_view, size_t> places_;
};

/// `role` is for the message, if it is not JSON.
Value parse_json(std::string_view json, std::string_view role, Mark mark = Mark::kPlain);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  std::optional<std::string> indent;
  std::string comma = ", ";
  std::string colon = ": ";
  bool is_ascii = false;
  bool sorts_keys = false;
};

/// The most bytes of a text that is made from values.
inline constexpr size_t kMostTextBytes = 32 << 20;
void expect_room(size_t bytes);

MarkedText to_marked_json(const Value& value, const JsonStyle& style = {});
inline std::string to_json(const Value& value) { return to_marked_json(value).text; }
/// As Python's `str`.
MarkedText to_text(const Value& value);

}  // namespace rushlight::text
