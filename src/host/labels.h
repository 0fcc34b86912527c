#pragma once

#include <map>

#include "runtime/executor.h"

namespace rushlight::host {

/// Shows a tracer each value that a plan has a label for.
class LabelHook final : public runtime::StepHook {
 public:
  explicit LabelHook(Tracer& tracer) : tracer_(tracer) {}

  void before(const runtime::Executor& executor, uint32_t step) override;
  void after(const runtime::Executor& executor, uint32_t step) override;

 private:
  Tracer& tracer_;
  /// Of the run in progress, by step.
  std::multimap<uint32_t, const plan::Label*> labels_;
};

}  // namespace rushlight::host
