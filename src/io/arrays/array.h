#pragma once

#include <string>
#include <vector>

#include "base/affine.h"
#include "rushlight/bytes.h"
#include "rushlight/tensor.h"

namespace rushlight::io {

struct Array {
  std::string name;
  Tensor tensor;
  Bytes memory;  ///< Keeps the elements alive. They may be written to.
};

using Arrays = std::vector<Array>;

/// A row-major array whose elements have no value yet.
Array new_array(std::string name, DType dtype, std::span<const int64_t> shape);

/// A row-major copy in another type.
Array converted(std::string name, const Tensor& x, DType dtype);

std::span<float> floats_in(const Array& array);

/// A row-major copy. With a scale, it holds the floats that the integers stand for.
Array copy_array(std::string name, const Tensor& x, Affine affine = {.scale = 0});

std::vector<Tensor> tensors_of(const Arrays& arrays);

}  // namespace rushlight::io
