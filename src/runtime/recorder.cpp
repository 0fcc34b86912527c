#include "runtime/recorder.h"

#include <utility>

#include "runtime/c_model.h"

namespace rushlight::runtime {

static_assert(StepHook::kWholeRun == format::Span::kWholeRun);

Recorder::Recorder(std::span<std::byte> memory, const format::RecordingHeader& header, Clock clock)
    : spans_(reinterpret_cast<format::Span*>(memory.data() + sizeof header),
             (memory.size() - sizeof header) / sizeof(format::Span)),
      clock_(clock) {
  new (memory.data()) format::RecordingHeader(header);
}

void Recorder::before(const Executor& /*executor*/, uint32_t step) {
  step_start_ = clock_();
  if (step != kWholeRun) return;
  next_ = kept_;
  run_start_ = step_start_;
}

void Recorder::after(const Executor& executor, uint32_t step) {
  const uint64_t now = clock_();
  if (++next_ > spans_.size()) return;
  spans_[next_ - 1] = step == kWholeRun
                          ? format::Span{step, format::steps_fingerprint(executor.plan()), run_start_, now}
                          : format::Span{step, executor.extent(), step_start_, now};
  if (step == kWholeRun) kept_ = next_;
}

}  // namespace rushlight::runtime

using rushlight::runtime::Recorder;

/// The recorder stands at the end of its own memory, so that a model which records nothing pays nothing.
rushlight_status rushlight_start_recording(rushlight_model* model, const rushlight_recorder* recorder,
                                           rushlight_error* error) {
  constexpr size_t kLeastBytes = 128;
  constexpr size_t kWord = sizeof(uint64_t);
  static_assert(sizeof(Recorder) + sizeof(rushlight::format::RecordingHeader) + kWord <= kLeastBytes);
  if (model == nullptr || recorder == nullptr || recorder->clock == nullptr ||
      recorder->ticks_per_second == 0 || recorder->memory == nullptr || recorder->size < kLeastBytes ||
      reinterpret_cast<uintptr_t>(recorder->memory) % kWord != 0)
    return rushlight::runtime::report(
        rushlight::ErrorKind::kInput,
        "recording needs a model, a clock with its rate, and 128 bytes or more that are aligned to 8", error);
  rushlight::runtime::Environment& environment = model->environment();
  const std::span memory(static_cast<std::byte*>(recorder->memory),
                         (recorder->size - sizeof(Recorder)) / kWord * kWord);
  const uint32_t threads = environment.threads != nullptr ? environment.threads->count() : 1;
  environment.hook = new (memory.data() + memory.size())
      Recorder(memory, {.threads = threads, .ticks_per_second = recorder->ticks_per_second}, recorder->clock);
  return RUSHLIGHT_OK;
}

size_t rushlight_stop_recording(rushlight_model* model) {
  if (model == nullptr || model->environment().hook == nullptr) return 0;
  return static_cast<Recorder*>(std::exchange(model->environment().hook, nullptr))->bytes();
}
