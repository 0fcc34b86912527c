#pragma once

#include "ir/graph.h"

namespace rushlight::cpu {

/// A layer's constant weights as the integer kernels take them. See `steps::IntegerLayer`.
struct PackedWeights {
  ir::Value weights;
  ir::Value sums;  ///< May be null.
  ir::Attributes attributes;
};

/// `integers` are static int32, less their zero points, as [groups, outputs, size..., depth]. They are stored
/// in the narrowest form that holds them, if 16 bits do. Those of a depthwise layer keep PyTorch's shape.
std::optional<PackedWeights> pack_integers(ir::Value integers, int64_t blocks, bool is_depthwise);

}  // namespace rushlight::cpu
