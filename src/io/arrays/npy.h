#pragma once

// NumPy's `.npy` files. NumPy has no bfloat16, so that is its two-byte opaque type, `V2`.

#include "io/arrays/array.h"

namespace rushlight::io {

/// It is row-major, whatever the order of the file's axes and bytes.
Array read_npy(std::string name, std::string_view file);

/// What follows the header, whatever its type.
std::string_view elements_of_npy(std::string_view file);

/// The tensor is contiguous.
std::string write_npy(const Tensor& x);

}  // namespace rushlight::io
