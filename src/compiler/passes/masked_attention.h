#pragma once

// Attention in which each query sees one range of positions, whether it is whole or written out.

#include "ir/graph.h"

namespace rushlight::compiler {

struct MaskedAttention {
  /// The positions that each query sees are at least `query * factor + offset`, or below it.
  struct Bound {
    ir::Value query;
    int64_t offset;
    bool is_end;
    int64_t factor = 1;
  };
  /// A term that is added to the scores.
  struct Bias {
    ir::Value value;
    double factor;
  };

  /// The node that reads the queries and the keys, and the one that reads the values. They may be the same.
  const ir::Node* scoring;
  const ir::Node* weighing;
  ir::List<Bound> bounds;
  double scale = 1;
  double cap = 0;
  ir::List<Bias> biases;
  /// For each head, one more score, whose value is zero. It may be null.
  ir::Value sink;

  bool has_transposed_keys() const { return scoring != weighing; }
  int64_t values_input() const { return scoring != weighing ? 1 : 2; }
  ir::Value queries() const { return scoring->inputs[0]; }
  ir::Value keys() const { return scoring->inputs[1]; }
  ir::Value values() const { return weighing->inputs[values_input()]; }
};

/// `node` is an `attention`, or the `matmul` of weights and values. Only if each query `sees_a_key` does it
/// make no difference whether a mask has minus infinity or the lowest number, and how a softmax is written.
std::optional<MaskedAttention> read_attention(const ir::Node& node, bool sees_a_key);

}  // namespace rushlight::compiler
