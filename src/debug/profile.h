#pragma once

#include "debug/report.h"
#include "format/recording.h"
#include "host/sizes.h"
#include "io/arrays/array.h"

namespace rushlight::debug {

/// The least time that a step could take on a machine, and which of its limits sets that.
struct Roofline {
  double seconds = 0;
  /// "arithmetic", "cache" or "memory"; or empty if there is no telling.
  std::string_view bound;
  /// What the step has to do.
  double multiply_adds = 0;
  double bytes = 0;
  bool is_in_integers = false;
};

/// Of a step or of several, in one run.
struct Cost {
  double milliseconds = 0;
  double calls = 0;
  /// The roofline's least time, and the measured time of the steps that have a roofline.
  double least = 0;
  double measured = 0;

  void operator+=(const Cost& other) {
    *this = {milliseconds + other.milliseconds, calls + other.calls, least + other.least,
             measured + other.measured};
  }
};

struct TimedStep : StepName {
  uint32_t index;
  Cost cost;
  Roofline roofline;
  std::string shapes;

  /// The operator, or else the kernel.
  std::string op() const { return origin != nullptr ? origin->op()->str() : kernel; }
};

/// These two take the slowest step first, and the time of the whole run.
std::vector<Finding> judge_times(const std::vector<TimedStep>& steps, double whole);
Chart chart_times(const std::vector<TimedStep>& steps, double whole);

/// `extent` is that of `steps::Shapes`.
Roofline roofline_of(const plan::Plan& plan, const plan::Kernel& step, const host::Sizes& sizes,
                     int64_t extent, const format::MachineLimits& limits);

struct ProfileOptions : Options {
  /// Made elsewhere. Without one, the method runs here.
  std::optional<Bytes> recording;
  /// A file for a Chrome trace, unless empty.
  std::filesystem::path trace;
};

/// Floats are random. Integers are zero, the one value that is safe as an index.
io::Arrays invent_inputs(const Signature& signature);

/// With a recording the inputs give only their shapes, and may be left out.
Report profile(const Program& program, const io::Arrays& inputs, const ProfileOptions& options);

}  // namespace rushlight::debug
