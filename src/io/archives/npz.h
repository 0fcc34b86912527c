#pragma once

// NumPy's `.npy` and `.npz` files.

#include <filesystem>
#include <string>
#include <vector>

#include "io/arrays/npy.h"
#include "rushlight/runtime.h"

namespace rushlight::io {

/// One array with no name from a `.npy` file, or those of a `.npz` file in order.
std::vector<Array> read_arrays(const std::filesystem::path& path);

/// An array that has a port's name, in any case, goes to that port, and the others to the rest in their
/// order. Throws where that would be a guess.
std::vector<Array> in_order_of(const std::vector<Port>& ports, std::vector<Array> arrays);

/// The files' arrays, in the order of the ports.
std::vector<Array> read_inputs(const std::vector<Port>& ports,
                               const std::vector<std::filesystem::path>& paths);

/// Writes a `.npz` file, or a `.npy` file if the path says so. The tensors are contiguous.
void write_arrays(const std::filesystem::path& path, const std::vector<Array>& arrays);

}  // namespace rushlight::io
