#pragma once

// From our primitives to the operators of ONNX that the HTP runs. What it cannot lower, it refuses with the
// reason.

#include "backends/qnn/compile/builder.h"
#include "backends/qnn/run/manifest.h"

namespace rushlight::qnn {

class Lowering {
 public:
  /// With `only_checks`, weights are not computed, and the model is of no use.
  Lowering(const std::string& prefix, bool only_checks) : b_(prefix), only_checks_(only_checks) {}

  /// The manifest names the inputs and outputs.
  onnx::Model run(const ir::Graph& graph, const Manifest& manifest);

 private:
  using Value = ir::Value;
  using Node = ir::Node;

  // lowering.cpp
  /// A float is quantized to `wanted`, if that is given. Otherwise it stays as its producer makes it.
  Tensor lower(Value x, const MaybeGrid& wanted = {});
  /// Dequantized, unless its reader computes in integers.
  Tensor lower_operand(Value x, bool in_integers) {
    return in_integers ? lower(x) : b_.convert(lower(x), {});
  }
  /// The result may have another shape, which `lower` then corrects.
  Tensor make(const Node& node, const MaybeGrid& wanted);
  Tensor lower_constant(Value x, const MaybeGrid& wanted);
  Tensor lower_conversion(const Node& node);
  /// Either all are quantized or none is. Constants get a grid that covers them.
  List<Tensor> operands(const ir::Values& values, const MaybeGrid& wanted);
  Tensor lower_clamp(const Node& node, const MaybeGrid& wanted);
  Tensor lower_unary(const Node& node, const MaybeGrid& wanted);
  Tensor lower_binary(const Node& node, const MaybeGrid& wanted);
  Tensor lower_reduction(const Node& node, const MaybeGrid& wanted);

  // movement.cpp: what only moves or picks elements, and so keeps their grid.
  static bool is_movement(const Node& node);
  Tensor lower_movement(const Node& node, const MaybeGrid& wanted);
  Tensor lower_slice(const Node& node, const Tensor& x);
  Tensor lower_permute(const Node& node, const Tensor& x);
  Tensor lower_join(const Node& node, const MaybeGrid& wanted);
  Tensor lower_top_k(const Node& node);

  // layers.cpp
  struct Weights;
  Weights weights_of(Value weight, const Tensor& x);
  Tensor bias_of(Value bias, const Tensor& x, Value weight_scales);
  Tensor lower_convolution(const Node& node, const MaybeGrid& wanted);
  Tensor lower_matmul(const Node& node, const MaybeGrid& wanted);
  Tensor lower_norm(const Node& node, const MaybeGrid& wanted);
  Tensor lower_pool(const Node& node, const MaybeGrid& wanted);
  Tensor lower_resize(const Node& node);

  ir::Graph scratch_;
  Builder b_;
  bool only_checks_;
  ir::ValueMap<Tensor> tensors_;
};

/// Like `unexpanded`, but it also looks through the `quantize` and `dequantize` of a constant.
ir::Value before_broadcast(ir::Value x);

/// The least and the greatest element of a static float, with 0 among them.
std::pair<float, float> range_of(ir::Value x);

}  // namespace rushlight::qnn
