#pragma once

// All that only Linux has. The rest of this layer is POSIX.

#include <ctime>
#include <filesystem>

namespace rushlight::os {

/// What the tuned kernels ask of a CPU.
struct CpuFeatures {
  bool avx2 = false;  ///< With fused multiply-add.
  bool avx_vnni = false;
  bool avx512 = false;  ///< With bytes and words.
  bool avx512_vnni = false;
  bool dot_products = false;  ///< With arithmetic in float16.
  bool byte_matrices = false;
};

const CpuFeatures& cpu_features();

/// How many of the fast cores this process may use, within its cgroup's quota. `root` holds `sys` and `proc`.
int usable_cores(const std::filesystem::path& root = "/");

/// In bytes, within the limit of each cgroup that holds this process.
int64_t usable_memory(const std::filesystem::path& root);
/// The same for this machine, as of the first call.
int64_t machine_memory();

/// The time that a file gets if it changes now. It moves in ticks of some milliseconds.
timespec file_clock();

void prefer_huge_pages(void* data, size_t bytes);

/// The path that this program was started by, before any link was followed. It may be empty.
std::filesystem::path program_path();

}  // namespace rushlight::os
