#include "host/array.h"

#include "base/dtype.h"
#include "base/text.h"
#include "base/throw.h"
#include "host/heap.h"
#include "kernels/copy.h"

namespace rushlight::host {
namespace {

Array converted(std::string name, const Tensor& x, DType dtype) {
  Array array = new_array(std::move(name), dtype, x.shape());
  if (x.element_count() > 0) kernels::copy(kernels::Call({}, nullptr, nullptr), x, array.tensor);
  return array;
}

std::span<float> floats_in(const Array& array) {
  return {array.tensor.as<float>(), static_cast<size_t>(array.tensor.element_count())};
}

Array quantized(const Port& port, const Tensor& x) {
  const Array levels = converted(port.name, x, DType::kFloat32);
  for (float& number : floats_in(levels)) {
    if (std::isnan(number)) fail(ErrorKind::kInput, "'{}' holds NaN, which no integer stands for", port.name);
    number =
        std::clamp(std::nearbyint(number * (1 / port.scale)) + static_cast<float>(port.zero_point),
                   static_cast<float>(least_of(port.dtype)), static_cast<float>(greatest_of(port.dtype)));
  }
  return converted(port.name, levels.tensor, port.dtype);
}

bool is_quantized(DType dtype, float scale) { return scale != 0 && category_of(dtype) == Category::kInteger; }

}  // namespace

Array new_array(std::string name, DType dtype, std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank || !is_valid_shape(shape))
    malformed("no tensor can have the shape [{}]", join(shape));
  const size_t bytes = Tensor::contiguous(nullptr, dtype, shape).byte_count();
  // Even an empty one has an address, which NumPy needs.
  const Allocation memory(std::max<int64_t>(static_cast<int64_t>(bytes), 1));
  return {std::move(name), Tensor::contiguous(memory.data(), dtype, shape), memory.first(bytes)};
}

Array copy_array(std::string name, const Tensor& x, Affine affine) {
  if (!is_quantized(x.dtype, affine.scale)) return converted(std::move(name), x, x.dtype);
  Array array = converted(std::move(name), x, DType::kFloat32);
  for (float& number : floats_in(array))
    number = (number - static_cast<float>(affine.zero_point)) * affine.scale;
  return array;
}

Arrays copy_arrays(const std::vector<Port>& ports, std::span<const Tensor> tensors) {
  Arrays arrays;
  for (const Tensor& x : tensors) {
    const Port port = arrays.size() < ports.size() ? ports[arrays.size()] : Port();
    arrays.push_back(copy_array(port.name, x, {port.scale, port.zero_point}));
  }
  return arrays;
}

Arrays as_inputs_of(const Signature& signature, const Arrays& inputs) {
  Arrays copies;
  for (const Array& input : inputs) {
    const Port port = copies.size() < signature.inputs.size() ? signature.inputs[copies.size()] : Port();
    const Tensor& x = input.tensor;
    copies.push_back(is_quantized(port.dtype, port.scale) && is_float(x.dtype) ? quantized(port, x)
                                                                               : copy_array(port.name, x));
  }
  return copies;
}

Arrays run_on_copies(Method& method, const Arrays& inputs) {
  const Signature& signature = method.signature();
  return copy_arrays(signature.outputs, method.run(tensors_of(as_inputs_of(signature, inputs))));
}

std::vector<Tensor> tensors_of(const Arrays& arrays) {
  std::vector<Tensor> tensors(arrays.size());
  std::ranges::transform(arrays, tensors.begin(), &Array::tensor);
  return tensors;
}

}  // namespace rushlight::host
