#pragma once

#include "ir/graph.h"

namespace rushlight::import {

/// A tensor as PyTorch has it: a view of a storage, which others may share and write to. The graph has no
/// mutation, so a write makes a new value for the whole storage, and each view is taken again when next read.
class Alias {
 public:
  /// A tensor with a storage of its own. `memory_order` is empty if its elements do not just fill that.
  explicit Alias(ir::Value value, std::optional<ir::Ints> memory_order = std::nullopt);

  ir::Value read();
  /// `values` are converted and broadcast.
  void write(ir::Value values);

  /// An alias for `derived`, if views alone lead to it from what `read` gave.
  std::optional<Alias> view(ir::Value derived) const;
  /// The whole storage as a vector, in the order of PyTorch's memory.
  Alias flat_storage() const;

  /// The storage as it was at first, and as it is now.
  ir::Value original() const { return storage_->original; }
  ir::Value whole() const { return storage_->whole; }

 private:
  struct Storage {
    ir::Value original;
    ir::Value whole;
    std::optional<ir::Ints> memory_order;
  };

  std::shared_ptr<Storage> storage_;
  ir::Value base_;  ///< The value of the storage that `value_` is a view of.
  ir::Value value_;
};

}  // namespace rushlight::import
