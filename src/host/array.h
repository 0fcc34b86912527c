#pragma once

#include <string>
#include <vector>

#include "base/affine.h"
#include "rushlight/runtime.h"

namespace rushlight::host {

struct Array {
  std::string name;
  Tensor tensor;
  Bytes memory;  ///< Keeps the elements alive. They may be written to.
};

using Arrays = std::vector<Array>;

/// A row-major array whose elements have no value yet.
Array new_array(std::string name, DType dtype, std::span<const int64_t> shape);

/// A row-major copy. With a scale, it holds the floats that the integers stand for.
Array copy_array(std::string name, const Tensor& x, Affine affine = {.scale = 0});

/// The same, of the tensors of these ports.
Arrays copy_arrays(const std::vector<Port>& ports, std::span<const Tensor> tensors);

/// Copies, in which floats are integers where the ports are quantized.
Arrays as_inputs_of(const Signature& signature, const Arrays& inputs);

/// Leaves the inputs as they are. Floats go in and come out where ports are quantized.
Arrays run_on_copies(Method& method, const Arrays& inputs);

std::vector<Tensor> tensors_of(const Arrays& arrays);

}  // namespace rushlight::host
