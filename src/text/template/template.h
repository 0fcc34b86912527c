#pragma once

// Runs a Jinja template as transformers does. The `jinja2` library has parsed it, and docs/format.md
// describes the tree.

#include <set>

#include "text/value.h"

namespace rushlight::text {

struct Builtin;

class Template {
 public:
  enum class Kind : uint8_t {
    kBlock,
    kScope,
    kPrint,
    kIf,
    kFor,
    kSet,
    kMacro,
    kBreak,
    kContinue,
    kConstant,
    kName,
    kList,
    kTuple,
    kDict,
    kAttribute,
    kItem,
    kSlice,
    kAnd,
    kOr,
    kChoice,
    kCapture,
    kOperator,
    kFilter,
    kTest,
    kMethod,
    kCall,
    kKeyword,
  };

  struct Node {
    Kind kind;
    int64_t line;
    /// A constant, or a name.
    Value value;
    std::vector<Node> parts;
    const Builtin* builtin = nullptr;
  };

  /// Throws if the tree is damaged, or has what we lack.
  explicit Template(const Value& tree);

  /// All the variables that it mentions.
  const std::set<std::string, std::less<>>& names() const { return names_; }

  /// Throws an input error if the template refuses the variables, or takes too long over them.
  MarkedText render(const Dict& variables) const;

 private:
  Node read(const Value& tree);

  std::set<std::string, std::less<>> names_;
  Node root_;
};

}  // namespace rushlight::text
