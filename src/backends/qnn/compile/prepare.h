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
/// `sort`, with int32 positions.
inline constexpr ir::Primitive kTopK{
    .name = "top", .decompose = [](const ir::Node& node) {
      return ir::Values{
          convert(emit(ir::kSort, node.inputs, {DType::kInt64, node.outputs[0].shape}, node.attributes),
                  DType::kInt32)};
    }};

/// Decomposes what the HTP lacks. Then it makes each node a call of its own: the HTP wants a scale for every
/// tensor, and a node that it refuses then goes to the CPU alone.
///
/// `with_held` includes the calls that `keep_on_cpu` names, so that they are quantized as for the HTP.
void prepare(ir::Graph& method, bool with_held);

/// The decompositions of `prepare`. Gives nothing for a node that can stay.
ir::Values decompose(const ir::Node& node);

inline constexpr double kLargestHalf = 65504;

/// Keeps on the CPU the nodes that a constant beyond fp16's range would make wrong. It follows `prepare`.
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
