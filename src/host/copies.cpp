#include "host/copies.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/throw.h"

namespace rushlight::host {
namespace {

io::Array quantized(const Port& port, const Tensor& x) {
  const io::Array levels = io::converted(port.name, x, DType::kFloat32);
  for (float& number : io::floats_in(levels)) {
    if (std::isnan(number)) fail(ErrorKind::kInput, "'{}' holds NaN, which no integer stands for", port.name);
    number =
        std::clamp(std::nearbyint(number * (1 / port.scale)) + static_cast<float>(port.zero_point),
                   static_cast<float>(least_of(port.dtype)), static_cast<float>(greatest_of(port.dtype)));
  }
  return io::converted(port.name, levels.tensor, port.dtype);
}

}  // namespace

io::Arrays copy_arrays(const std::vector<Port>& ports, std::span<const Tensor> tensors) {
  io::Arrays arrays;
  for (const Tensor& x : tensors) {
    const Port port = arrays.size() < ports.size() ? ports[arrays.size()] : Port();
    arrays.push_back(io::copy_array(port.name, x, {port.scale, port.zero_point}));
  }
  return arrays;
}

io::Arrays as_inputs_of(const Signature& signature, const io::Arrays& inputs) {
  io::Arrays copies;
  for (const io::Array& input : inputs) {
    const Port port = copies.size() < signature.inputs.size() ? signature.inputs[copies.size()] : Port();
    const Tensor& x = input.tensor;
    const bool is_quantized = port.scale != 0 && category_of(port.dtype) == Category::kInteger;
    copies.push_back(is_quantized && is_float(x.dtype) ? quantized(port, x) : io::copy_array(port.name, x));
  }
  return copies;
}

io::Arrays run_on_copies(Method& method, const io::Arrays& inputs) {
  const Signature& signature = method.signature();
  return copy_arrays(signature.outputs, method.run(io::tensors_of(as_inputs_of(signature, inputs))));
}

}  // namespace rushlight::host
