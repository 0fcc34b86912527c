#pragma once

#include "compiler/quantize/calls.h"

namespace rushlight::compiler {

struct InsertedLayer {
  int64_t call;
  std::string format;
  double weight_signal_to_noise;
  /// What the rest of the model sees of its unit's result, or null.
  ir::Value result;
};

/// Adds the `quantize` and `dequantize` nodes, with one scale for each group, and quantizes the weights of
/// the layers that are not `done`. Returns all of them.
List<InsertedLayer> insert_conversions(ir::Graph& graph, const Calls& calls, const Annotations& annotations,
                                       const List<Affine>& affines, List<InsertedLayer> done);

}  // namespace rushlight::compiler
