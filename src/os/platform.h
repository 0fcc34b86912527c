#pragma once

// Facts about the machine and this process.

#include <atomic>
#include <filesystem>
#include <optional>

namespace rushlight::os {

/// What the microkernels ask of a CPU.
struct CpuFeatures {
  bool avx2 = false;  ///< With fused multiply-add.
  bool avx_vnni = false;
  bool avx512 = false;  ///< With bytes and words.
  bool avx512_vnni = false;
  bool dot_products = false;  ///< With arithmetic in float16.
  bool byte_matrices = false;
  bool bfloat16 = false;     ///< Its products, where they are faster than those of float32.
  bool matrix_unit = false;  ///< Arm's SME2, with vectors of 512 bits.
};

const CpuFeatures& cpu_features();
/// On AArch64, only the system can tell.
CpuFeatures arm_features();

/// How many of the fast cores this process may use, within its cgroup's quota.
int usable_cores();

/// In bytes, within the limit of each cgroup that holds this process.
int64_t usable_memory();
/// The same, as of the first call.
int64_t machine_memory();

/// In nanoseconds, the time that a file gets if it changes now. It moves in ticks of some milliseconds.
int64_t file_clock();

/// How long this thread has had a CPU.
double thread_milliseconds();

/// Now, by a format of `strftime`.
std::string local_time(const std::string& format);

void prefer_huge_pages(void* data, size_t bytes);

/// The path that this program was started by, before any link was followed. It may be empty.
std::filesystem::path program_path();

/// It is larger in a forked child than in its parent, whose other threads the child lacks.
int fork_count();
/// From now on, each forked child calls this first.
void after_each_fork(void (*function)());

/// Sleeps while the word has this value, until another thread wakes it. It may also wake by itself.
void wait_while(std::atomic<uint32_t>& word, uint32_t value);
void wake_all(std::atomic<uint32_t>& word);

std::optional<std::string> environment_variable(const char* name);
/// Not safe while other threads read the environment, so only for a library that has no other setting.
void set_environment_variable(const char* name, const std::string& value);

}  // namespace rushlight::os
