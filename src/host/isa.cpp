#include "host/isa.h"

#include <algorithm>

namespace rushlight::kernels {
extern const Tuned kTuned_avx2, kTuned_avxvnni, kTuned_avx512, kTuned_avx512vnni;
extern const Tuned kTuned_neon, kTuned_dotprod, kTuned_i8mm;
}  // namespace rushlight::kernels

namespace rushlight::host {
namespace {

constexpr Isa kIsas[] = {
#if defined(__x86_64__)
    {"avx512vnni", &kernels::kTuned_avx512vnni, &os::CpuFeatures::avx512_vnni},
    {"avx512", &kernels::kTuned_avx512, &os::CpuFeatures::avx512},
    {"avxvnni", &kernels::kTuned_avxvnni, &os::CpuFeatures::avx_vnni},
    {"avx2", &kernels::kTuned_avx2, &os::CpuFeatures::avx2},
#elif defined(__aarch64__)
    {"i8mm", &kernels::kTuned_i8mm, &os::CpuFeatures::byte_matrices},
    {"dotprod", &kernels::kTuned_dotprod, &os::CpuFeatures::dot_products},
    {"neon", &kernels::kTuned_neon},
#endif
    {"portable", &kernels::kTuned_portable},
    {"generic", nullptr},
};

}  // namespace

std::span<const Isa> all_isas() { return kIsas; }

Status choose_isa(std::string_view name, const Isa*& chosen) {
  const Isa* best = std::ranges::find_if(kIsas, [](const Isa& isa) { return isa.is_supported(); });
  chosen = name.empty() ? best : std::ranges::find(kIsas, name, &Isa::name);
  RL_REQUIRE(chosen != std::end(kIsas), kUnsupported,
             "there is no instruction set named '{}'; the best one here is '{}'", name, best->name);
  RL_REQUIRE(chosen->is_supported(), kUnsupported, "this CPU lacks '{}'; its best instruction set is '{}'",
             name, best->name);
  return {};
}

}  // namespace rushlight::host
