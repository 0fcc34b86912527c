#include "io/arrays/array.h"

#include "base/dtype.h"
#include "base/text.h"
#include "base/throw.h"
#include "kernels/copy.h"
#include "os/heap.h"

namespace rushlight::io {

Array converted(std::string name, const Tensor& x, DType dtype) {
  Array array = new_array(std::move(name), dtype, x.shape());
  if (x.element_count() > 0) kernels::copy(kernels::Call({}, nullptr, nullptr), x, array.tensor);
  return array;
}

std::span<float> floats_in(const Array& array) {
  return {array.tensor.as<float>(), static_cast<size_t>(array.tensor.element_count())};
}

Array new_array(std::string name, DType dtype, std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank || !is_valid_shape(shape))
    malformed("no tensor can have the shape [{}]", join(shape));
  const size_t bytes = Tensor::contiguous(nullptr, dtype, shape).byte_count();
  // Even an empty one has an address, which NumPy needs.
  const os::Allocation memory(std::max<int64_t>(static_cast<int64_t>(bytes), 1));
  return {std::move(name), Tensor::contiguous(memory.data(), dtype, shape), memory.first(bytes)};
}

Array copy_array(std::string name, const Tensor& x, Affine affine) {
  if (affine.scale == 0 || category_of(x.dtype) != Category::kInteger)
    return converted(std::move(name), x, x.dtype);
  Array array = converted(std::move(name), x, DType::kFloat32);
  for (float& number : floats_in(array))
    number = (number - static_cast<float>(affine.zero_point)) * affine.scale;
  return array;
}

std::vector<Tensor> tensors_of(const Arrays& arrays) {
  std::vector<Tensor> tensors(arrays.size());
  std::ranges::transform(arrays, tensors.begin(), &Array::tensor);
  return tensors;
}

}  // namespace rushlight::io
