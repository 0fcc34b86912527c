#pragma once

#include "backends/qnn/run/onnx.h"
#include "ir/ops.h"

namespace rushlight::qnn {

using ir::Ints;
using ir::List;

/// A tensor's quantization parameters, which Qualcomm calls its encoding.
struct Grid {
  Affine affine;
  DType dtype;

  bool operator==(const Grid&) const = default;
  static Grid covering(float least, float greatest, DType dtype);
  float least() const;
  float greatest() const;
};

using MaybeGrid = std::optional<Grid>;

/// With a grid, it holds integers, and each reader has a `DequantizeLinear` of its own. Qualcomm's plug-in
/// fuses that QDQ pattern into one integer operator.
struct Tensor {
  std::string name;
  DType dtype;
  Ints shape;
  MaybeGrid grid;
};

/// As the HTP holds it, which is with 1 to `kMostRank` axes.
Ints sizes_of(const ir::Shape& shape);

class Builder {
 public:
  /// Every name starts with the prefix.
  explicit Builder(std::string prefix) : prefix_(std::move(prefix)) {}

  Tensor input(const std::string& name, const ir::Type& type);
  void output(const std::string& name, const Tensor& x);
  onnx::Model finish();

  /// A static value, in its own type.
  Tensor constant(ir::Value value);
  Tensor constant(DType dtype, const Ints& shape, Bytes data, bool is_int4 = false);
  Tensor list(const Ints& numbers);
  Tensor scalar(float number);

  /// One operator, whose result is quantized if there is a grid. An input without a name is left out.
  Tensor emit(const std::string& op, const List<Tensor>& inputs, const ir::Type& type, const MaybeGrid& grid,
              onnx::Attributes attributes = {});
  /// One that keeps the type and the grid of its first input.
  Tensor move(const std::string& op, const List<Tensor>& inputs, const Ints& shape,
              onnx::Attributes attributes = {});
  Tensor reshape(const Tensor& x, const Ints& shape);
  Tensor cast(const Tensor& x, DType dtype, const MaybeGrid& grid = {});
  /// Requantizes, or without a grid dequantizes.
  Tensor convert(const Tensor& x, const MaybeGrid& grid);
  /// Adds a node as it is, and returns the names of its outputs.
  List<std::string> add(const std::string& op, List<std::string> inputs, onnx::Attributes attributes = {},
                        int64_t output_count = 1);
  /// Adds a `DequantizeLinear` if `x` has a grid, and returns the name of the floats.
  std::string read(const Tensor& x);

 private:
  std::string fresh_name();
  Tensor quantize(const std::string& floats, const Ints& shape, const Grid& grid);
  List<std::string> parameters_of(const Grid& grid);

  std::string prefix_;
  int64_t count_ = 0;
  onnx::Model model_;
  std::map<std::string, std::string> renamed_;
};

}  // namespace rushlight::qnn
