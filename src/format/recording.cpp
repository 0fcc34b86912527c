#include "format/recording.h"

#include "base/fingerprint.h"

namespace rushlight::format {

uint32_t steps_fingerprint(const plan::Plan& plan) {
  Fingerprint print;
  print.add(plan.arena_bytes());
  for (const plan::Step* step : *plan.steps()) {
    print.add(static_cast<uint64_t>(step->action_type()));
    const plan::Kernel* kernel = step->action_as_Kernel();
    if (kernel == nullptr) continue;
    print.add(std::as_bytes(std::span(text_of(kernel->name()))));
    for (const int32_t view : *kernel->outputs()) {
      for (const uint32_t size : *plan.views()->Get(view)->sizes()) print.add(plan.sizes()->Get(size)->a());
    }
  }
  return static_cast<uint32_t>(print.value());
}

}  // namespace rushlight::format
