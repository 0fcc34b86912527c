#include "os/platform.h"

#include <mach-o/dyld.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <array>
#include <climits>
#include <ctime>

namespace rushlight::os {
namespace {

/// Zero if the system does not know the name. A value of 32 bits fills the lower half.
int64_t ask(const char* name) {
  int64_t value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

CpuFeatures arm_features() {
  CpuFeatures cpu;
  cpu.dot_products = ask("hw.optional.arm.FEAT_DotProd") != 0 && ask("hw.optional.arm.FEAT_FP16") != 0;
  cpu.byte_matrices = cpu.dot_products && ask("hw.optional.arm.FEAT_I8MM") != 0;
  cpu.bfloat16 = cpu.byte_matrices && ask("hw.optional.arm.FEAT_BF16") != 0;
  return cpu;
}

int usable_cores() {
  const int64_t fast = ask("hw.perflevel0.logicalcpu");
  return static_cast<int>(fast > 0 ? fast : std::max<int64_t>(ask("hw.logicalcpu"), 1));
}

int64_t usable_memory() { return ask("hw.memsize"); }

// APFS counts nanoseconds.
int64_t file_clock() { return static_cast<int64_t>(clock_gettime_nsec_np(CLOCK_REALTIME)); }

void prefer_huge_pages(void* /*data*/, size_t /*bytes*/) {}

std::filesystem::path program_path() {
  std::array<char, PATH_MAX> path{};
  uint32_t size = path.size();
  return _NSGetExecutablePath(path.data(), &size) == 0 ? path.data() : "";
}

void wait_while(std::atomic<uint32_t>& word, uint32_t value) { word.wait(value); }
void wake_all(std::atomic<uint32_t>& word) { word.notify_all(); }

}  // namespace rushlight::os
