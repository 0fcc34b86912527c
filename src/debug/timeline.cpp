#include "debug/timeline.h"

#include <cstring>

#include "base/throw.h"
#include "debug/report.h"

namespace rushlight::debug {

using format::Span;

Timeline::Timeline(std::string_view recording, const Program& program, size_t method)
    : plan(program.contents().container.plan(method)), name(program.methods()[method].name) {
  if (recording.size() >= sizeof header) std::memcpy(&header, recording.data(), sizeof header);
  if (header.magic != format::RecordingHeader::kMagic || header.ticks_per_second == 0)
    malformed("that is no recording; save the memory that rushlight_start_recording was given");
  const uint32_t fingerprint = format::steps_fingerprint(plan);
  const auto is_kernel = [this](const Span& span) {
    return span.step < plan.steps()->size() && plan.steps()->Get(span.step)->action_as_Kernel() != nullptr;
  };
  Run run;
  for (size_t at = sizeof header; at + sizeof(Span) <= recording.size(); at += sizeof(Span)) {
    std::memcpy(&run.emplace_back(), recording.data() + at, sizeof(Span));
    if (run.back().end < run.back().start) malformed("the clock of the recording goes backwards");
    if (run.back().step != Span::kWholeRun) continue;
    if (run.back().detail == fingerprint) {
      if (!std::all_of(run.begin(), run.end() - 1, is_kernel)) malformed("the recording is damaged");
      runs.push_back(run);
    }
    run.clear();
  }
  if (runs.empty())
    fail(ErrorKind::kInput,
         "the recording has no whole run of the method '{}' of this file; name the file and the method that "
         "ran, and give the recorder {} bytes or more",
         name, 128 + sizeof(Span) * plan.steps()->size());
}

double Timeline::milliseconds(const Span& span) const {
  return 1000 * static_cast<double>(span.end - span.start) / static_cast<double>(header.ticks_per_second);
}

std::vector<const Timeline::Run*> Timeline::faster_half() const {
  std::vector<const Run*> sorted(runs.size());
  std::ranges::transform(runs, sorted.begin(), [](const Run& run) { return &run; });
  std::ranges::sort(sorted, {}, [this](const Run* run) { return milliseconds(run->back()); });
  sorted.resize((runs.size() + 1) / 2);
  return sorted;
}

std::string Timeline::chrome_trace() const {
  constexpr size_t kEnoughEvents = 20'000;
  const uint64_t first = runs[0].back().start;
  std::vector<Json> events;
  const auto add = [&](const Span& span, const std::string& title, const Json& details) {
    events.push_back(Json::object({{"name", title},
                                   {"ph", "X"},
                                   {"pid", 1},
                                   {"tid", 1},
                                   {"ts", 1000 * milliseconds({0, 0, first, span.start})},
                                   {"dur", 1000 * milliseconds(span)},
                                   {"args", details}}));
  };
  for (size_t index = 0; index < runs.size() && events.size() < kEnoughEvents; ++index) {
    add(runs[index].back(), name, Json::object({{"run", index}}));
    for (const Span& span : std::span(runs[index]).first(runs[index].size() - 1)) {
      const StepName step(plan, span.step);
      add(span, step.node(), step.json().with({{"step", span.step}, {"kernel", step.kernel}}));
    }
  }
  return Json::object({{"traceEvents", Json::list(events)}, {"displayTimeUnit", "ms"}}).text();
}

}  // namespace rushlight::debug
