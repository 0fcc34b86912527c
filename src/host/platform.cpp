#include "host/platform.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <fstream>
#include <thread>
#include <vector>

#include "base/arithmetic.h"

namespace rushlight::host {
namespace {

namespace fs = std::filesystem;

CpuFeatures read_features() {
  CpuFeatures cpu;
#if defined(__x86_64__)
  // Older compilers have no names for these.
  constexpr unsigned kF16c = 1U << 29;
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0;
  unsigned others[3]{};
  cpu.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
             __get_cpuid(1, &eax, &others[0], &others[1], &others[2]) != 0 && (others[1] & kF16c) != 0;
  cpu.avx512 = __builtin_cpu_supports("avx512bw");
  cpu.avx512_vnni = cpu.avx512 && __builtin_cpu_supports("avx512vnni");
  cpu.avx_vnni = cpu.avx2 && __get_cpuid_count(7, 1, &eax, &others[0], &others[1], &others[2]) != 0 &&
                 (eax & kAvxVnni) != 0;
#elif defined(__aarch64__)
  const auto has = [](unsigned long all, unsigned long wanted) { return (all & wanted) == wanted; };
  cpu.dot_products = has(getauxval(AT_HWCAP), HWCAP_ASIMDDP | HWCAP_ASIMDHP | HWCAP_ASIMDRDM | HWCAP_ATOMICS);
  cpu.byte_matrices = cpu.dot_products && has(getauxval(AT_HWCAP2), HWCAP2_I8MM);
#endif
  return cpu;
}

/// Zero if there is none.
int64_t first_number(const fs::path& file) {
  int64_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

/// A thread on a core of less than half the best one's capacity holds the others up more than it helps.
int fast_cores(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return static_cast<int>(std::thread::hardware_concurrency());
  std::vector<int64_t> capacities;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed))
      capacities.push_back(
          first_number(root / ("sys/devices/system/cpu/cpu" + std::to_string(core)) / "cpu_capacity"));
  }
  const int64_t best = *std::ranges::max_element(capacities);
  return static_cast<int>(
      std::ranges::count_if(capacities, [&](int64_t capacity) { return 2 * capacity >= best; }));
}

/// In whole cores, since threads that spin past a quota are all stopped.
int64_t quota_in(const fs::path& folder) {
  int64_t quota = first_number(folder / "cpu.cfs_quota_us");
  int64_t period = first_number(folder / "cpu.cfs_period_us");
  std::ifstream(folder / "cpu.max") >> quota >> period;
  return quota > 0 && period > 0 ? quota / period : kInt64Max;
}

/// The least of the cgroups' that hold this process, in either version.
int64_t quota(const fs::path& root) {
  int64_t least = kInt64Max;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    least = std::min(least, quota_in(folder));
    for (const fs::path& name : fs::path(path).relative_path())
      least = std::min(least, quota_in(folder /= name));
  }
  return least;
}

}  // namespace

const CpuFeatures& cpu_features() {
  static const CpuFeatures kFeatures = read_features();
  return kFeatures;
}

int usable_cores(const fs::path& root) {
  return static_cast<int>(std::max<int64_t>(std::min<int64_t>(fast_cores(root), quota(root)), 1));
}

int64_t machine_memory() {
  static const int64_t kBytes = [] {
    int64_t bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
    for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
      if (const int64_t limit = first_number(file); limit > 0) bytes = std::min(bytes, limit);
    }
    return bytes;
  }();
  return kBytes;
}

void prefer_huge_pages(void* data, size_t bytes) { madvise(data, bytes, MADV_HUGEPAGE); }

fs::path program_path() {
  const auto* path =
      reinterpret_cast<const char*>(getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
  return path != nullptr ? path : "";
}

}  // namespace rushlight::host
