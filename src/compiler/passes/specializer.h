#pragma once

#include "ir/graph.h"

namespace rushlight::compiler {

/// Copies nodes to the cursor, with numbers for some symbols.
class Specializer {
 public:
  explicit Specializer(std::map<std::string, int64_t> values) : values_(std::move(values)) {}

  ir::Shape fixed(const ir::Shape& sizes) const;

  /// Later copies read `other` in place of `x`.
  void substitute(ir::Value x, ir::Value other) { copies_[x] = other; }
  void copy(ir::Node& node);
  /// `x` itself, unless it was copied or substituted.
  ir::Value copy_of(ir::Value x) const { return x && copies_.contains(x) ? copies_.at(x) : x; }

 private:
  ir::Size fixed(const ir::Size::Atom& atom) const;
  ir::Size fixed(const ir::Size& size) const;

  std::map<std::string, int64_t> values_;
  ir::ValueMap<ir::Value> copies_;
};

}  // namespace rushlight::compiler
