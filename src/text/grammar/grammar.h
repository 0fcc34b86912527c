#pragma once

// Sets of byte strings, matched by Brzozowski's derivatives: what is left of a language after a byte is again
// a language. Equal ones are made once, so they serve as the states of an automaton that is built as it is
// used.

#include <array>
#include <bitset>
#include <string>
#include <unordered_map>
#include <vector>

namespace rushlight::text {

class Grammar {
 public:
  using Id = int32_t;
  using Bytes = std::bitset<256>;

  static constexpr Id kNothing = 0;
  /// It has only the empty string.
  static constexpr Id kEmpty = 1;
  static constexpr Id kAnything = 2;
  static constexpr int32_t kUnbounded = INT32_MAX;

  Grammar();

  Id byte_range(uint8_t first, uint8_t last);
  Id literal(std::string_view text);
  Id then(Id first, Id second);
  Id sequence(const std::vector<Id>& parts);
  Id either(const std::vector<Id>& choices);
  Id optional(Id part) { return either({kEmpty, part}); }
  Id repeat(Id part, int32_t least = 0, int32_t most = kUnbounded);
  /// Neither of these two takes a language that has a `reference`.
  Id both(Id first, Id second);
  Id without(Id all, Id excluded) { return both(all, complement(excluded)); }
  /// The integers in decimal that this divides.
  Id multiples_of(int32_t divisor);

  /// For a language that holds itself. It must lack the empty string, and take a byte before it recurs.
  Id reference();
  void define(Id reference, Id language);

  bool has_empty(Id language) const { return nodes_[language].has_empty; }
  bool has_only_empty(Id language) const { return has_empty(language) && nodes_[language].firsts.none(); }
  /// What can follow the byte. It is `kNothing` if nothing can.
  Id after(Id language, uint8_t byte) {
    const int32_t table = table_of_[language];
    const Id known = table >= 0 ? tables_[table][byte] : -1;
    return known >= 0 ? known : work_out(language, byte);
  }
  Id after(Id language, std::string_view text);

 private:
  enum class Kind : uint8_t { kBytes, kThen, kEither, kRepeat, kBoth, kComplement, kMultiple, kReference };

  struct Node {
    Kind kind;
    /// Other languages, and then the numbers that its kind has.
    std::vector<int32_t> parts;
    bool has_empty;
    /// It has all the bytes that a string can start with, and maybe more.
    Bytes firsts;
    /// How deep `after` recurses.
    int32_t depth = 0;
    /// Of an intersection: 1 if it is known to have a string, and -1 if it is known not to.
    int8_t has_any = 0;
  };

  Id add(Node node);
  Id complement(Id language);
  Id intersection(Id first, Id second);
  Id multiple(int32_t divisor, int32_t rest);
  Id derive(Id language, uint8_t byte);
  Id work_out(Id language, uint8_t byte);
  bool has_any(Id start);
  void spend();
  void forget_tables();

  std::vector<Node> nodes_;
  std::unordered_map<std::string, Id> ids_;
  /// What `after` has found, or -1. They are forgotten when they are many.
  std::vector<std::array<Id, 256>> tables_;
  std::vector<int32_t> table_of_;
  int64_t work_ = 0;
};

}  // namespace rushlight::text
