#pragma once

// Which rows of its inputs a node reads, to make some rows of its result. A row is a position along the axis
// that is outermost in memory.

#include "backends/cpu/rules.h"

namespace rushlight::cpu {

struct Rows {
  int64_t begin = kInt64Max;
  int64_t end = 0;

  int64_t count() const { return end - begin; }
};

/// Row r of the result reads `extent` rows of one input, from r * stride - before on. Or `parts` rows of the
/// result lie in each row of the input.
struct Reach {
  int64_t axis = -1;  ///< The input's, or -1 if all of it is read.
  int64_t stride = 1;
  int64_t before = 0;
  int64_t extent = 1;
  int64_t parts = 1;

  /// They may lie in the padding.
  Rows of(Rows result) const {
    return {result.begin / parts * stride - before,
            (ceil_div(result.end, parts) - 1) * stride - before + extent};
  }
};

/// How a node can be cut.
struct Cut {
  int64_t axis;
  List<Reach> inputs;
};

using Cuts = std::unordered_map<const Node*, Cut>;

/// For the nodes of a block that can be cut, which takes sizes that do not vary.
Cuts find_cuts(const Block& block);

/// Makes these rows of the node's result, from just the rows of its inputs that they read.
Value emit_rows(const Node& node, const Cut& cut, Rows rows, const Values& inputs);

}  // namespace rushlight::cpu
