#include "host/isa.h"

#include <algorithm>

#include "base/reversed.h"
#include "os/platform.h"

// cmake/microkernels.cmake defines RUSHLIGHT_INSTRUCTION_SETS as RL_ISA(name, base) for each.
namespace rushlight::kernels {
#define RL_ISA(name, base) extern const MicrokernelTable kMicrokernels_##name;
RUSHLIGHT_INSTRUCTION_SETS  // NOLINT(readability-redundant-declaration)
#undef RL_ISA
}  // namespace rushlight::kernels

namespace rushlight::host {
namespace {

kernels::CpuFeatures features_of(const os::CpuFeatures& cpu) {
  using enum kernels::CpuFeature;
  const auto bit = [](bool has, kernels::CpuFeature feature) { return has ? feature : kBaseline; };
  return bit(cpu.avx2, kAvx2) | bit(cpu.avx_vnni, kAvxVnni) | bit(cpu.avx512, kAvx512) |
         bit(cpu.avx512_vnni, kAvx512Vnni) | bit(cpu.dot_products, kDotProducts) |
         bit(cpu.byte_matrices, kByteMatrices) | bit(cpu.bfloat16, kBfloat16Products) |
         bit(cpu.matrix_unit, kMatrixUnit);
}

}  // namespace

Isa::Isa(std::string_view name, kernels::MicrokernelTable own, kernels::CpuFeatures cpu,
         kernels::MicrokernelTable base)
    : name(name), built(own.rows.begin(), own.rows.end()) {
  std::erase_if(built, [](const kernels::MicrokernelRow& row) { return row.function == nullptr; });
  for (kernels::MicrokernelRow row : base.rows) {
    if (own.find_row(row.operation, row.types) != nullptr) continue;
    if (!own.rows.empty()) row.needs |= own.rows[0].needs;
    built.push_back(row);
  }
  for (const kernels::MicrokernelRow& row : built) {
    if ((row.needs & ~cpu) == 0) usable.push_back(row);
  }
}

std::span<const Isa> all_isas() {
  struct Build {
    std::string_view name;
    const kernels::MicrokernelTable& table;
    std::string_view base;
  };
#define RL_ISA(name, base) Build{#name, kernels::kMicrokernels_##name, #base},
  // It is never destroyed, since a model may be bound on another thread while the process exits.
  static const auto* const kIsas = [] {
    const std::array builds{RUSHLIGHT_INSTRUCTION_SETS};
    auto* isas = new std::vector<Isa>{{"generic", {}, 0}};
    for (const Build& build : reversed(builds)) {
      const auto base = std::ranges::find(*isas, build.base, &Isa::name);
      Isa isa(build.name, build.table, features_of(os::cpu_features()),
              base != isas->end() ? kernels::MicrokernelTable{base->built} : kernels::MicrokernelTable{});
      isas->insert(isas->begin(), std::move(isa));
    }
    return isas;
  }();
  return *kIsas;
}

Status choose_isa(std::string_view name, const Isa*& chosen) {
  const std::span<const Isa> isas = all_isas();
  const auto best = std::ranges::find_if(isas, &Isa::is_supported);
  const auto found = name.empty() ? best : std::ranges::find(isas, name, &Isa::name);
  RL_REQUIRE(found != isas.end(), kUnsupported,
             "there is no instruction set named '{}'; the best one here is '{}'", name, best->name);
  RL_REQUIRE(found->is_supported(), kUnsupported, "this CPU lacks '{}'; its best instruction set is '{}'",
             name, best->name);
  chosen = &*found;
  return {};
}

}  // namespace rushlight::host
