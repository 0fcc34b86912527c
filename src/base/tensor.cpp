#include "rushlight/tensor.h"

#include "base/dtype.h"

namespace rushlight {

int size_of(DType dtype) {
  static constexpr auto kSizes = [] {
    std::array<uint8_t, UINT8_MAX + 1> sizes{};
    for (const DTypeInfo& info : kDTypes) sizes[static_cast<uint8_t>(info.dtype)] = info.bytes;
    return sizes;
  }();
  return kSizes[static_cast<uint8_t>(dtype)];
}

std::string_view name_of(DType dtype) { return info_of(dtype).name; }

Tensor Tensor::contiguous(void* data, DType dtype, std::span<const int64_t> shape) {
  Tensor tensor{.data = data, .dtype = dtype, .rank = static_cast<int>(shape.size())};
  int64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.sizes[axis] = shape[axis];
    tensor.strides[axis] = stride;
    stride *= shape[axis];
  }
  return tensor;
}

int64_t Tensor::element_count() const {
  int64_t count = 1;
  for (int64_t size : shape()) count *= size;
  return count;
}

bool Tensor::is_contiguous() const {
  int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (sizes[axis] != 1 && strides[axis] != stride) return element_count() == 0;
    stride *= sizes[axis];
  }
  return true;
}

}  // namespace rushlight
