#pragma once

#include "compiler/quantize/calibration.h"
#include "compiler/quantize/insert.h"

namespace rushlight::compiler {

/// The linear layers and embeddings of a method that the CPU's kernels for blocks will run.
class BlockLayers {
 public:
  BlockLayers(ir::Graph& graph, const Calls& calls, const Annotations& annotations);

  /// Adds nodes that show the moments of the layers' inputs, as taps for calibration to sum.
  void add_taps(Taps& taps);

  /// Changes the nodes in place. Without sums, each block is rounded by itself.
  List<InsertedLayer> quantize(const TapSums& sums);

 private:
  struct Layer {
    ir::Node* node;
    int64_t call;
    Format format;
  };

  ir::Graph& graph_;
  List<Layer> layers_;
  ir::ValueMap<int64_t> taps_;
};

}  // namespace rushlight::compiler
