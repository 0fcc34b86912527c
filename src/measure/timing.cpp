#include "measure/timing.h"

#include <algorithm>

#include "base/json.h"
#include "base/throw.h"
#include "host/model.h"
#include "measure/limits.h"
#include "os/platform.h"
#include "runtime/recorder.h"

namespace rushlight::measure {

std::string Times::disturbance() const {
  constexpr double kLeastShare = 0.8;
  constexpr double kMostSpread = 1.3;
  // A shorter run varies that much by itself.
  constexpr double kShortest = 0.1;
  if (cpu_share < kLeastShare)
    return fmt::format("other load disturbed the timing: the model had the CPU for {:.0f}% of the time\n",
                       100 * cpu_share);
  if (milliseconds[0] > kShortest && median() > kMostSpread * milliseconds[0])
    return fmt::format(
        "other load or throttling disturbed the timing: the median is {:.1f} times the fastest\n",
        median() / milliseconds[0]);
  return {};
}

Times repeat(Method& method, std::span<const Tensor> inputs, double seconds, FunctionRef<bool()> has_enough) {
  // Some systems count a thread's time in steps of 16 ms.
  constexpr double kShortest = 150;
  Times times;
  const double used = os::thread_milliseconds();
  const Stopwatch all;
  do {
    const Stopwatch one;
    method.run(inputs);
    times.milliseconds.push_back(one.milliseconds());
  } while (all.milliseconds() < 1000 * seconds && !has_enough());
  // The thread sleeps while a delegate works.
  if (all.milliseconds() > kShortest && method.signature().partitions.empty())
    times.cpu_share = (os::thread_milliseconds() - used) / all.milliseconds();
  std::ranges::sort(times.milliseconds);
  return times;
}

std::string time_runs(const Model& model, Method& method, std::span<const Tensor> inputs,
                      double load_milliseconds, double seconds, bool as_json) {
  const double first = repeat(method, inputs, 0).median();
  const Times times = repeat(method, inputs, seconds);
  const std::vector<double>& all = times.milliseconds;
  const double slow = all[all.size() * 9 / 10];
  if (!as_json)
    return fmt::format(
        "median {:.3f} ms, fastest {:.3f} ms, 90th percentile {:.3f} ms, over {} runs\n"
        "load {:.3f} ms, first run {:.3f} ms; threads: {}, kernels: {}\n{}",
        times.median(), all[0], slow, all.size(), load_milliseconds, first, model.threads(), model.isa(),
        times.disturbance());
  return Json::object({{"median_ms", times.median()},
                       {"fastest_ms", all[0]},
                       {"p90_ms", slow},
                       {"runs", all.size()},
                       {"load_ms", load_milliseconds},
                       {"first_run_ms", first},
                       {"threads", model.threads()},
                       {"isa", model.isa()},
                       {"is_disturbed", !times.disturbance().empty()}})
             .text() +
         "\n";
}

Recorded record_runs(const Program& program, const ModelOptions& options, size_t method,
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
  const Times times = repeat(model.methods[method], inputs, seconds, [&] { return recorder.is_full(); });
  return {std::string(memory.first(recorder.bytes()).text()), times.cpu_share};
}

}  // namespace rushlight::measure
