#pragma once

// Static values are computed by the runtime, on its generic kernels, so that every CPU writes the same file.

#include "compiler/schedule/schedule.h"

namespace rushlight::compiler {

/// Every primitive that the weights come from must have a kernel.
void compute(const ir::Graph& graph, const List<Weight>& weights, const List<std::byte*>& destinations);

/// The elements of a static value of any primitives, in row-major order.
Bytes evaluate(ir::Value value);

/// Whether each element of a static bool is true.
bool holds_everywhere(ir::Value condition);

/// Whether each zero point of a static `dequantize` is 0.
bool is_symmetric(const ir::Node& dequantize);
/// Its scales, with the rank of its result.
ir::Value scales_of(const ir::Node& dequantize);

/// The low halves of the bytes, two to a byte, with the earlier in the low half.
Bytes as_nibbles(const Bytes& bytes);

template <class T>
std::span<const T> elements_of(const Bytes& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

}  // namespace rushlight::compiler
