// What all systems answer in the same way.

#include "os/platform.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <cstdlib>

namespace rushlight::os {
namespace {

#ifdef __x86_64__
struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

  explicit Leaf(unsigned number, unsigned part = 0) {
    __get_cpuid_count(number, part, &eax, &ebx, &ecx, &edx);
  }
};

template <class... Bits>
bool has(unsigned word, Bits... bits) {
  return ((word >> bits & 1) && ...);
}

CpuFeatures x86_features() {
  enum : uint8_t { kFma = 12, kSavesState = 27, kAvx = 28, kF16c = 29 };
  enum : uint8_t { kAvx2 = 5, kAvx512 = 16, kBytesAndWords = 30, kLengths = 31, kAvx512Vnni = 11 };
  enum : uint8_t { kAvxVnni = 4, kBfloat16 = 5 };
  CpuFeatures cpu;
  if (!has(Leaf(1).ecx, kFma, kSavesState, kAvx, kF16c)) return cpu;
  // Which registers the system saves when it changes threads.
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  const Leaf extended(7);
  const Leaf newer(7, 1);
  cpu.avx2 = has(saved, 1, 2) && has(extended.ebx, kAvx2);
  cpu.avx_vnni = cpu.avx2 && has(newer.eax, kAvxVnni);
  cpu.avx512 = cpu.avx2 && has(saved, 5, 6, 7) && has(extended.ebx, kAvx512, kBytesAndWords, kLengths);
  cpu.avx512_vnni = cpu.avx512 && has(extended.ecx, kAvx512Vnni);
  // On Intel's cores the instruction takes as long as the two of float32 that it stands for, or longer.
  cpu.bfloat16 = cpu.avx512_vnni && has(newer.eax, kBfloat16) && Leaf(0).ebx == signature_AMD_ebx;
  return cpu;
}
#endif

}  // namespace

const CpuFeatures& cpu_features() {
#if defined(__x86_64__)
  static const CpuFeatures kFeatures = x86_features();
#elif defined(__aarch64__)
  static const CpuFeatures kFeatures = arm_features();
#else
  static const CpuFeatures kFeatures;
#endif
  return kFeatures;
}

int64_t machine_memory() {
  static const int64_t kBytes = usable_memory();
  return kBytes;
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace rushlight::os
