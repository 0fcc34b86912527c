#pragma once

// Where the elements of operands and results lie, by the steps' definitions.

#include "compiler/schedule/schedule.h"

namespace rushlight::compiler {

struct Need {
  enum class Kind : uint8_t {
    kAny,
    kUnitStride,  ///< The last axis of `order` is contiguous.
    kEvenRows,    ///< The same, and its rows are evenly spaced in `order`.
    kDense,       ///< The axes lie in `order`, with no gaps.
  };

  Kind kind;
  /// Also the order that a weight is stored in.
  ir::Ints order;

  bool is_met_by(const View& view) const;
};

/// The node's operands, at the sizes of the example.
steps::Shapes example_shapes(const ir::Node& node);

/// The order of a node's results. It follows the largest of `inputs`, unless the kernel has its own.
ir::Ints result_order(const ir::Node& node, const List<View>& inputs);

/// The order in which the node would like an input, given the one that its own users want. Either may be
/// empty.
ir::Ints wanted_order(const ir::Node& node, int64_t input, const ir::Ints& own);

/// Whether it costs less to change the layout of the node's inputs than that of its result.
bool takes_wanted_order(const ir::Node& node);

Need need_of(const ir::Node& node, int64_t input, const ir::Ints& result_order);

/// Whether the result is this input with a part changed.
bool updates(const ir::Node& node, int64_t input);

/// Whether the node's result may be written over this input, if that is laid out alike.
bool may_overwrite(const ir::Node& node, int64_t input);

/// Whether the node can write its result into a slice along this axis of a larger tensor in this order.
bool may_write_slice(const ir::Node& node, int64_t axis, const ir::Ints& order);

/// What the view `node` shows, given where its input lies, or nothing if that must first be made row-major.
std::optional<View> apply_view(const ir::Node& node, const View& input);

View sliced(View view, const ir::Shape& starts, const ir::Shape& shape, const ir::Shape& steps);

}  // namespace rushlight::compiler
