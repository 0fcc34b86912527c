#pragma once

#include "backends/tosa/compile/program.h"
#include "ir/ops.h"

namespace rushlight::tosa {

/// A tensor in PyTorch's shape, and where its elements are. Reshaping and permuting it only change this
/// record, so an operator appears only when a later one needs the elements in another order.
struct Tensor {
  int64_t id = -1;  ///< Of the operand that holds the elements, unless they are constant.
  ir::Value constant;
  Element type = Element::kFloat32;
  Ints shape;
  Ints order;  ///< Its axes in that operand, from the outermost.

  int64_t rank() const { return shape.size(); }
};

inline constexpr int64_t kPropagateNan = 1;

/// It builds constants as nodes of our graph, so it needs a cursor.
class Builder {
 public:
  explicit Builder(const Specification& specification) : specification(specification) {}

  Tensor input(const std::string& name, const ir::Type& type);
  void output(const std::string& name, const Tensor& x);
  /// Without the operators that no output needs.
  Program finish();

  static Tensor constant(ir::Value value, Element type);
  static Tensor constant(ir::Value value) { return constant(value, type_of(value.dtype())); }
  static Tensor scalar(double number, Element type);

  /// Materializes `x` as an operand with its axes in this order. By default `shape` is the permuted one.
  int64_t place(const Tensor& x, const Ints& order, Ints shape = {});
  int64_t place(const Tensor& x) { return place(x, ir::range(0, x.rank())); }
  int64_t place(int64_t number, Element type) { return place(scalar(number, type)); }
  int64_t place_shape(const Ints& sizes);

  /// The result has the axes of `shape` in `order`, which by default is row-major.
  Tensor emit(std::string_view name, Ints inputs, Element type, const Ints& shape, Ints order = {},
              List<Field> fields = {});
  /// Its operands and results are row-major.
  List<Tensor> custom(const List<Tensor>& inputs, const List<ir::Type>& types, List<Field> fields);
  /// With one rank, and in the order of the largest.
  List<Tensor> align(const List<Tensor>& tensors);
  /// An elementwise operator, which broadcasts `inputs`. It follows the order of the largest.
  Tensor map(std::string_view name, const List<Tensor>& inputs, Element type, List<Field> fields = {},
             const Ints& more = {});
  /// One whose type is that of its inputs.
  Tensor combine(std::string_view name, const Tensor& a, const Tensor& b);
  Tensor multiply(const Tensor& a, const Tensor& b, int64_t shift = 0);
  Tensor clamp(const Tensor& x, double low, double high);
  Tensor cast(const Tensor& x, Element type) { return x.type == type ? x : map("CAST", {x}, type); }

  static Tensor permute(Tensor x, const Ints& axes);
  Tensor reshape(Tensor x, const Ints& shape);
  Tensor expand(const Tensor& given, const Ints& shape);
  Tensor slice(const Tensor& x, const Ints& starts, const Ints& shape);
  Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t length);
  Tensor pad(const Tensor& x, const Ints& before, const Ints& after, const Tensor& filler);
  Tensor concat(const List<Tensor>& parts, int64_t axis);
  Tensor reverse(const Tensor& x, int64_t axis);
  /// Down to `shape`, which has a 1 for each axis to reduce.
  Tensor reduce(std::string_view name, Tensor x, const Ints& shape);

  const Specification& specification;

 private:
  int64_t add_operand(Element type, Ints shape, ir::Value constant = {});
  Tensor fresh(const ir::Type& type);
  int64_t relabel(int64_t id, const Ints& shape);
  int64_t transpose(const Tensor& x, const Ints& order);

  Program program_;
  /// By operand, shape and order.
  std::map<std::tuple<int64_t, Ints, Ints>, int64_t> rearranged_;
};

}  // namespace rushlight::tosa
