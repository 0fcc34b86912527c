#pragma once

#include "format/recording.h"
#include "runtime/executor.h"

namespace rushlight::runtime {

/// Writes a recording into the caller's memory. A run that fails, or does not fit, leaves nothing there.
class Recorder final : public StepHook {
 public:
  using Clock = uint64_t (*)();

  /// The memory is aligned to 8, and has room for the header.
  Recorder(std::span<std::byte> memory, const format::RecordingHeader& header, Clock clock);

  void before(const Executor& executor, uint32_t step) override;
  void after(const Executor& executor, uint32_t step) override;

  size_t bytes() const { return sizeof(format::RecordingHeader) + kept_ * sizeof(format::Span); }
  bool is_full() const { return next_ > spans_.size(); }

 private:
  std::span<format::Span> spans_;
  Clock clock_;
  size_t kept_ = 0;
  size_t next_ = 0;
  uint64_t run_start_ = 0;
  uint64_t step_start_ = 0;
};

}  // namespace rushlight::runtime
