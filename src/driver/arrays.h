#pragma once

// NumPy's `.npy` and `.npz` files.

#include <filesystem>
#include <string>
#include <vector>

#include "host/npy.h"
#include "rushlight/runtime.h"

namespace rushlight::driver {

using host::Array;
using host::new_array;

/// One array with no name from a `.npy` file, or those of a `.npz` file in order.
std::vector<Array> read_arrays(const std::filesystem::path& path);
/// Those of each file in turn.
std::vector<Array> read_arrays(const std::vector<std::filesystem::path>& paths);

/// Arrays that have the ports' names go by those, and any others keep their order.
std::vector<Array> in_order_of(const std::vector<Port>& ports, std::vector<Array> arrays);

/// Writes a `.npz` file, or a `.npy` file if the path says so. The tensors are contiguous.
void write_arrays(const std::filesystem::path& path, const std::vector<Array>& arrays);

}  // namespace rushlight::driver
