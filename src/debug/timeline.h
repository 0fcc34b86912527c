#pragma once

#include <string>
#include <vector>

#include "format/recording.h"
#include "rushlight/runtime.h"

namespace rushlight::debug {

/// The runs of one method in a recording.
struct Timeline {
  /// The steps' spans, and then that of the whole.
  using Run = std::vector<format::Span>;

  /// Throws unless the recording has a run of the method.
  Timeline(std::string_view recording, const Program& program, size_t method);

  double milliseconds(const format::Span& span) const;
  /// Other work on the machine only adds time, so these runs are the most telling.
  std::vector<const Run*> faster_half() const;
  /// The first runs, in the JSON that Perfetto and Chrome read.
  std::string chrome_trace() const;

  const plan::Plan& plan;
  std::string name;
  format::RecordingHeader header;
  std::vector<Run> runs;
};

}  // namespace rushlight::debug
