// Runs Vela's command stream through Arm's core driver, which the application links and has initialised.

#include "rushlight/delegate.h"

#include <cstring>

#include "backends/ethos_u/run/blob.h"
#include "base/arithmetic.h"
#include "base/status.h"

// Weak, so that a program without the driver still links, and can say what it lacks. Only ELF has such
// references.
#ifdef __ELF__
#define RL_DRIVER(Result, name) extern "C" [[gnu::weak, gnu::visibility("default")]] Result name
#else
#define RL_DRIVER(Result, name) static Result(*name)
#endif
struct ethosu_driver;
RL_DRIVER(ethosu_driver*, ethosu_reserve_driver)();
RL_DRIVER(void, ethosu_release_driver)(ethosu_driver* driver);
RL_DRIVER(int, ethosu_invoke_v3)
(ethosu_driver* driver, const void* commands, int command_bytes, uint64_t* bases, const size_t* base_bytes,
 int base_count, void* user_argument);

namespace rushlight {
namespace ethos_u {
namespace {

/// The NPU does not see a Cortex-M's data cache, and the driver's hooks for that are empty unless the
/// firmware fills them. This writes the lines back and drops them, where the cache is on and the code is
/// privileged.
void flush_from_cache([[maybe_unused]] Span memory) {
#if __ARM_ARCH_PROFILE == 'M'
  constexpr uintptr_t kConfiguration = 0xE000ED14;       // CCR
  constexpr uintptr_t kCleanAndInvalidate = 0xE000EF70;  // DCCIMVAC
  constexpr uint32_t kCacheIsOn = 1 << 16;
  constexpr uintptr_t kLineBytes = 32;
  uint32_t control = 0;
  uint32_t exception = 0;
  asm volatile("mrs %0, control\n mrs %1, ipsr" : "=r"(control), "=r"(exception));
  const bool is_privileged = exception != 0 || (control & 1) == 0;
  if (!is_privileged || (*reinterpret_cast<volatile uint32_t*>(kConfiguration) & kCacheIsOn) == 0) return;
  const auto start = reinterpret_cast<uintptr_t>(memory.data());
  asm volatile("dsb" ::: "memory");
  for (uintptr_t line = start - start % kLineBytes; line < start + memory.size(); line += kLineBytes)
    *reinterpret_cast<volatile uint32_t*>(kCleanAndInvalidate) = line;
  asm volatile("dsb\n isb" ::: "memory");
#endif
}

/// The regions after the weights lie one after another in the call's scratch, each on cache lines of its own.
int64_t start_of(const Blob& blob, int region) {
  int64_t start = 0;
  for (int earlier = kScratch; earlier < region; ++earlier)
    start += round_up(blob.region_bytes[earlier], kAlignment);
  return start;
}

Status invoke(const Blob& blob, const std::byte* scratch) {
  // A driver that was given fast memory of its own puts that in the place of ours.
  uint64_t bases[kRegionCount];
  size_t sizes[kRegionCount];
  int count = 0;
  for (int region = kWeights; region < kRegionCount; ++region) {
    bases[region] = reinterpret_cast<uintptr_t>(region == kWeights ? blob.weights.data()
                                                                   : scratch + start_of(blob, region));
    sizes[region] = blob.region_bytes[region];
    if (region <= kFastScratch || sizes[region] > 0) count = region + 1;
  }
  // A driver for several kinds of NPU gives null here, and then picks the NPU that the commands are for.
  ethosu_driver* driver = ethosu_reserve_driver();
  const int result = ethosu_invoke_v3(driver, blob.commands.data(), static_cast<int>(blob.commands.size()),
                                      bases, sizes, count, nullptr);
  if (driver != nullptr) ethosu_release_driver(driver);
  RL_REQUIRE(result == 0, kFailure,
             "the Ethos-U driver failed with {}; did ethosu_init or ethosu_init_ex register the NPU that the "
             "model was compiled for, with no fast memory or at least {} bytes?",
             result, sizes[kFastScratch]);
  return {};
}

class EthosU final : public Delegate {
 public:
  std::string_view name() const override { return "ethos-u"; }

  Status availability() const override {
    RL_REQUIRE(
        ethosu_invoke_v3 != nullptr, kUnsupported,
        "an Ethos-U partition needs the NPU, and Arm's core driver linked in; to check the model on a host, "
        "compile it for TOSA");
    return {};
  }

  Status init(DelegateCall& call) const override {
    Blob blob;
    RL_TRY(blob.open(call));
    RL_REQUIRE(
        !call.options.empty() || !blob.may_use_fast_scratch(), kUnsupported,
        "an Ethos-U partition uses dedicated SRAM, and its file does not say how much; compile it again, "
        "and give ExecuTorch's Vela --arena-cache-size=BYTES, or a bare payload's target "
        "arena_cache_size");
    call.scratch_bytes = start_of(blob, kRegionCount);
    flush_from_cache(call.payload);
    return {};
  }

  Status run(const DelegateCall& call) const override {
    Blob blob;
    RL_TRY(blob.open(call));
    const auto at = [&](Place place) { return call.scratch + start_of(blob, place.region) + place.offset; };
    const Span scratch(call.scratch, start_of(blob, kRegionCount));
    for (size_t index = 0; const Tensor* input : call.inputs)
      std::memcpy(at(blob.input(index++)), input->data, input->byte_count());
    flush_from_cache(scratch);
    RL_TRY(invoke(blob, call.scratch));
    for (size_t index = 0; const Tensor* output : call.outputs) {
      const Span result(at(blob.output(index++)), output->byte_count());
      // The core may have fetched lines ahead while the NPU ran.
      flush_from_cache(result);
      std::memcpy(output->data, result.data(), result.size());
    }
    return {};
  }
};

}  // namespace
}  // namespace ethos_u

const Delegate& ethos_u_delegate() {
  static constinit const ethos_u::EthosU kDelegate;
  return kDelegate;
}

}  // namespace rushlight
