#pragma once

#include "ir/graph.h"

namespace rushlight::compiler {

using Origins = ir::List<const ir::Origin*>;

Origins origins_of(const std::list<ir::Graph>& methods);

/// Picks calls out of a model by a name that the user gave.
class Selector {
 public:
  /// Throws, with the nearest names, if it matches none of the origins. `role` says what the name is for.
  Selector(std::string_view name, const Origins& origins, std::string_view role);

  /// 0 if it does not match. Else the more specific, the higher: a node, then a module and the deeper the
  /// better, then a module type likewise, then an operator.
  int64_t strength(const ir::Origin& origin) const;

  enum class Kind : uint8_t { kModule, kNode, kOperator, kType };

 private:
  Kind kind_ = Kind::kModule;
  std::string name_;
};

}  // namespace rushlight::compiler
