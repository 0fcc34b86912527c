#pragma once

#include "ir/ops.h"

namespace rushlight::qnn {

// The HTP has no int64, and does not check indices. These take or give int32, known to be in range.

/// `take` with a vector of indices.
inline constexpr ir::Primitive kTake{
    .name = "take", .decompose = [](const ir::Node& node) {
      return ir::Values{take(node.inputs[0], node.axis(), to_index(node.inputs[1]))};
    }};
inline constexpr ir::Primitive kTakeAlong{
    .name = "take_along", .decompose = [](const ir::Node& node) {
      return ir::Values{gather(node.inputs[0], node.axis(), node.inputs[1])};
    }};
/// `put` along the first axis, with a vector of indices.
inline constexpr ir::Primitive kPutRows{
    .name = "put_rows", .decompose = [](const ir::Node& node) {
      return ir::Values{put(node.inputs[0], 0, to_index(node.inputs[steps::Scatter::kIndex]),
                            node.inputs[steps::Scatter::kValues])};
    }};
/// `sort`.
inline constexpr ir::Primitive kTop{
    .name = "top", .decompose = [](const ir::Node& node) {
      return ir::Values{
          convert(emit(ir::kSort, node.inputs, {DType::kInt64, node.outputs[0].shape}, node.attributes),
                  DType::kInt32)};
    }};

/// Rewrites what the HTP lacks in terms of what it has. Then it makes each node a call of its own, since the
/// HTP wants a scale for every tensor, and so that what it cannot take holds back no more than itself.
///
/// `with_held` includes the calls that `keep_on_cpu` names, so that they are quantized as the HTP would have
/// them.
void prepare(ir::Graph& method, bool with_held);

/// The rules of the first step.
ir::Values decompose(const ir::Node& node);

inline constexpr double kLargestHalf = 65504;

/// Leaves to the CPU what a constant beyond the HTP's floats would make wrong. Each node must be a call.
void hold_large_constants(ir::Graph& method);

/// Nodes made while it lives are for the CPU, in float.
class OnCpu {
 public:
  explicit OnCpu(std::string reason);
  OnCpu(const OnCpu&) = delete;
  OnCpu& operator=(const OnCpu&) = delete;
  ~OnCpu() { ir::Cursor::current().origin = outer_; }

 private:
  std::shared_ptr<const ir::Origin> outer_ = ir::Cursor::current().origin;
};

}  // namespace rushlight::qnn
