#include "os/platform.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "base/arithmetic.h"
#include "base/read_number.h"
#include "base/text.h"
#include "os/descriptor.h"
#include "os/linux/limits.h"

namespace rushlight::os {
namespace {

namespace fs = std::filesystem;

/// Reads a short file of /proc or /sys. Every load does, and a process's first iostream is slow to start.
std::string text_in(const fs::path& path) {
  const Descriptor file(path, Access::kRead);
  std::array<char, 8192> text;
  const int64_t count = file.number < 0 ? 0 : read_some(file.number, text);
  return {text.data(), static_cast<size_t>(std::max<int64_t>(count, 0))};
}

/// Zero if it starts with none.
int64_t number_of(std::string_view text) {
  int64_t number = 0;
  read_number(text, number);
  return number;
}

int64_t first_number(const fs::path& file) { return number_of(text_in(file)); }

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
int64_t quota_in(const fs::path& folder, bool is_version_1) {
  const std::string text = text_in(folder / (is_version_1 ? "cpu.cfs_quota_us" : "cpu.max"));
  const int64_t quota = number_of(text);
  if (quota <= 0) return kInt64Max;
  const int64_t period =
      is_version_1 ? first_number(folder / "cpu.cfs_period_us") : number_of(text.substr(text.find(' ') + 1));
  return period > 0 ? quota / period : kInt64Max;
}

int64_t memory_in(const fs::path& folder, bool is_version_1) {
  const int64_t limit = first_number(folder / (is_version_1 ? "memory.limit_in_bytes" : "memory.max"));
  return limit > 0 ? limit : kInt64Max;
}

/// The least limit of the cgroups that hold this process, from the top of their tree down to its own.
int64_t least_limit(const fs::path& root, std::string_view controller, decltype(memory_in)* limit_in) {
  int64_t least = kInt64Max;
  const std::string groups = text_in(root / "proc/self/cgroup");
  // Each line is NUMBER:CONTROLLERS:PATH. That of version 2 names no controllers.
  for (std::string_view line : split(groups, "\n")) {
    line.remove_prefix(line.find(':') + 1);
    const std::string_view controllers = line.substr(0, line.find(':'));
    const bool is_version_1 = !controllers.empty();
    if (is_version_1 && std::ranges::count(split(controllers, ","), controller) == 0) continue;
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    least = std::min(least, limit_in(folder, is_version_1));
    for (const std::string_view name : split(line.substr(line.find(':') + 1), "/"))
      least = std::min(least, limit_in(folder /= name, is_version_1));
  }
  return least;
}

}  // namespace

#ifdef __aarch64__
CpuFeatures arm_features() {
  CpuFeatures cpu;
  const auto has = [](unsigned long all, unsigned long wanted) { return (all & wanted) == wanted; };
  cpu.dot_products = has(getauxval(AT_HWCAP), HWCAP_ASIMDDP | HWCAP_ASIMDHP | HWCAP_ASIMDRDM | HWCAP_ATOMICS);
  cpu.byte_matrices = cpu.dot_products && has(getauxval(AT_HWCAP2), HWCAP2_I8MM);
  cpu.bfloat16 = cpu.byte_matrices && has(getauxval(AT_HWCAP2), HWCAP2_BF16);
  // Older headers have no names for these.
  constexpr unsigned long kSme2 = 1UL << 37;
  constexpr int kGetSmeLength = 64;
  constexpr int kLengthMask = 0xffff;
  cpu.matrix_unit = cpu.bfloat16 && has(getauxval(AT_HWCAP2), kSme2) &&
                    (prctl(kGetSmeLength, 0, 0, 0, 0) & kLengthMask) == 64;
  return cpu;
}
#endif

int usable_cores(const fs::path& root) {
  return static_cast<int>(
      std::max<int64_t>(std::min<int64_t>(fast_cores(root), least_limit(root, "cpu", quota_in)), 1));
}

int64_t usable_memory(const fs::path& root) {
  return std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE),
                  least_limit(root, "memory", memory_in));
}

int usable_cores() { return usable_cores("/"); }
int64_t usable_memory() { return usable_memory("/"); }

int64_t file_clock() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

void prefer_huge_pages(void* data, size_t bytes) { madvise(data, bytes, MADV_HUGEPAGE); }

fs::path program_path() {
  const auto* path =
      reinterpret_cast<const char*>(getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
  return path != nullptr ? path : "";
}

void wait_while(std::atomic<uint32_t>& word, uint32_t value) { word.wait(value); }
void wake_all(std::atomic<uint32_t>& word) { word.notify_all(); }

}  // namespace rushlight::os
