#include "measure/timing.h"

#include <algorithm>

#include "base/throw.h"
#include "host/model.h"
#include "measure/limits.h"
#include "runtime/recorder.h"

namespace rushlight::measure {

std::string time_runs(const Model& model, Method& method, std::span<const Tensor> inputs,
                      double load_milliseconds, double seconds, bool as_json) {
  const auto timed_run = [&] {
    const Stopwatch running;
    method.run(inputs);
    return running.milliseconds();
  };
  const double first = timed_run();
  std::vector<double> times;
  for (const Stopwatch all; times.empty() || all.milliseconds() < 1000 * seconds;)
    times.push_back(timed_run());
  std::ranges::sort(times);
  const auto format =
      as_json
          ? R"({{"median_ms": {}, "fastest_ms": {}, "p90_ms": {}, "runs": {}, "load_ms": {}, "first_run_ms": {}, "threads": {}, "isa": "{}"}})"
            "\n"
          : "median {:.3f} ms, fastest {:.3f} ms, 90th percentile {:.3f} ms, over {} runs\nload {:.3f} ms, "
            "first run {:.3f} ms; threads: {}, kernels: {}\n";
  return fmt::format(fmt::runtime(format), times[times.size() / 2], times[0], times[times.size() * 9 / 10],
                     times.size(), load_milliseconds, first, model.threads(), model.isa());
}

std::string record_runs(const Program& program, const ModelOptions& options, size_t method,
                        std::span<const Tensor> inputs, double seconds) {
  constexpr size_t kMostBytes = 64 << 20;
  constexpr uint64_t kNanoseconds = 1'000'000'000;
  const auto clock = []() -> uint64_t {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  Model::Instance model(program, options);
  // The first run touches the weights and the arena for the first time.
  model.methods[method].run(inputs);
  format::RecordingHeader header{.threads = static_cast<uint32_t>(model.pool.count()),
                                 .ticks_per_second = kNanoseconds};
  header.limits = measure_limits(model.isa.microkernels(), model.pool);
  const os::Allocation memory(kMostBytes);
  runtime::Recorder recorder({memory.data(), kMostBytes}, header, clock);
  model.environment.hook = &recorder;
  const Stopwatch all;
  do {
    model.methods[method].run(inputs);
  } while (all.milliseconds() < 1000 * seconds && !recorder.is_full());
  return std::string(memory.first(recorder.bytes()).text());
}

}  // namespace rushlight::measure
