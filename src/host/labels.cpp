#include "host/labels.h"

#include "base/throw.h"
#include "io/arrays/array.h"

namespace rushlight::host {

void LabelHook::before(const runtime::Executor& executor, uint32_t step) {
  if (step != kWholeRun) return;
  labels_.clear();
  for (const plan::Label* label : *executor.plan().labels()) labels_.emplace(label->step(), label);
}

void LabelHook::after(const runtime::Executor& executor, uint32_t step) {
  for (auto [entry, end] = labels_.equal_range(step); entry != end; ++entry) {
    const plan::Label& label = *entry->second;
    Tensor seen;
    if (!executor.look_at(*label.view(), seen).ok()) continue;
    // A value is skipped if there is no memory for its copy.
    static_cast<void>(without_throwing([&] {
      tracer_.value(format::text_of(label.name()),
                    io::copy_array("", seen, {label.scale(), label.zero_point()}).tensor);
    }));
  }
}

}  // namespace rushlight::host
