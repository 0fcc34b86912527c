#pragma once

// From our primitives to TOSA's operators. What it cannot lower, it refuses with the reason.

#include "backends/tosa/compile/layers.h"
#include "backends/tosa/compile/numbers.h"
#include "compiler/passes/expansions.h"

namespace rushlight::tosa {

/// Widens int32 indices that are known to be in range.
inline constexpr ir::Primitive kCheckedIndex{.name = "checked_index", .decompose = [](const ir::Node& node) {
                                               return ir::Values{to_index(node.inputs[0])};
                                             }};

/// Whether it is a convolution, or a matmul by a constant matrix.
inline bool is_layer(const ir::Node& node) {
  const auto is_constant_matrix = [](ir::Value x) { return x.rank() == 2 && x.node().is_static; };
  return node.is(ir::kConv) || node.is(ir::kConvTranspose) ||
         (node.is(ir::kMatmul) && is_constant_matrix(node.inputs[steps::Matmul::kWeight]));
}

/// Lowers a value in one of three ways, as its reader needs: `plain`, `quantized` or `number`.
class Lowering {
 public:
  explicit Lowering(const Specification& specification) : b_(specification), math_(b_) {}

  /// The program's constants last as long as this does.
  Program run(const ir::Graph& graph);

 private:
  using Value = ir::Value;
  using Node = ir::Node;
  using Lower = FunctionRef<Tensor(Value)>;

  /// Quantization parameters.
  struct Grid {
    Affine affine;
    ir::Levels levels;
  };

  // plain.cpp: a value in its own type.
  Tensor plain(Value x);
  Tensor make_plain(const Node& node);
  Tensor plain_conversion(const Node& node);
  Tensor plain_unary(const Node& node);
  Tensor plain_binary(const Node& node);
  Tensor plain_reduction(const Node& node);
  Tensor plain_layer(const Node& node);
  void lower_custom(Node& node);

  // quantized.cpp: a float between `dequantize` and `quantize`, on the grid that its reader gives.
  Tensor quantized(Value x, const Grid& grid);
  Tensor clamped(const Tensor& x, const ir::Levels& levels);
  Tensor from_table(Value x, const Node& source, const Grid& grid);
  Number quantized_layer(const Node& node, const std::optional<Grid>& grid);

  // fixed_point.cpp: such a float in fixed point, at a scale that follows from its bounds.
  Number number(Value x);
  Number make_number(const Node& node);
  Number moved_number(const Node& node);
  Number unary_number(const Node& node);
  Number binary_number(const Node& node);
  Number mean_number(const Node& node);
  Number resized_number(const Node& node);
  Number product(const Number& a, const Number& b);

  // composites.cpp
  Number exponential(const Number& x, Element precision);
  Number softmax(const Node& node);
  Number norm(const Node& node);
  Number attention(const Node& node);

  // movement.cpp: what only moves or picks elements, and so suits all three.
  static bool is_movement(const Node& node);
  Tensor move(const Node& node, Lower lower);
  Tensor gather(const Node& node, const Tensor& x);
  Tensor indices(Value x);
  /// The same result from nodes that TOSA has, or null.
  Value simpler(const Node& node) const;

  ir::Graph scratch_;
  Builder b_;
  Arithmetic math_;
  ir::ValueMap<Tensor> tensors_;
  ir::ValueMap<Number> numbers_;
};

}  // namespace rushlight::tosa
