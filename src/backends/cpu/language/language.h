#pragma once

// What language models need of the CPU. All of it is found by its form, in any model.

#include "ir/rewrite.h"

namespace rushlight::compiler {

// The kernels of these names say what they compute.
inline constexpr ir::Primitive kBlockMatmul{"block_matmul", ir::Role::kCompute, ir::Layout::kRowMajor};
inline constexpr ir::Primitive kBlockRows{"block_rows", ir::Role::kCompute, ir::Layout::kRowMajor};
inline constexpr ir::Primitive kRope{"rotary", ir::Role::kCompute, ir::Layout::kRows};
inline constexpr ir::Primitive kCacheWrite{"cache_write", ir::Role::kCompute, ir::Layout::kRows};
inline constexpr ir::Primitive kCachedAttention{"cached_attention", ir::Role::kCompute, ir::Layout::kRows};

/// Turns state that is only written by position and attended to into caches of this type, in all methods.
void recognise_kv_caches(std::list<ir::Graph>& methods, DType dtype);

ir::Rule rope_recognition();

/// Where one position of a sequence is all that is used, computes no other.
ir::Rule position_narrowing();

/// Moves biases and gates into `block_matmul`s.
ir::List<ir::Rule> block_fusions();

/// Makes one of the `block_matmul`s that have the same input.
void merge_projections(ir::Graph& graph);

/// Lets embeddings read the packed weights of a float layer that is tied to them.
void share_tied_weights(ir::Graph& graph);

/// Whether the node takes whole rows of a constant float32 matrix, and the vector that says which.
bool looks_up_rows(const ir::Node& node);
ir::Value rows_looked_up(const ir::Node& node);

/// A constant matrix as the model holds it, before it is widened or transposed.
struct StoredMatrix {
  /// Equal for tied weights.
  using Key = std::tuple<const void*, std::string, bool>;

  explicit StoredMatrix(ir::Value matrix);

  /// Usually the constant that has its bytes.
  const ir::Node& storage() const;
  Key key() const;
  /// The matrix again, in the stored type.
  ir::Value value() const;

  ir::Value source;
  bool is_transposed = false;
};

}  // namespace rushlight::compiler
