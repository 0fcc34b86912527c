#include "host/timing.h"

#include <algorithm>

#include "base/throw.h"

namespace rushlight::host {

std::vector<Tensor> tensors_of(const std::vector<Array>& arrays) {
  std::vector<Tensor> tensors(arrays.size());
  std::ranges::transform(arrays, tensors.begin(), &Array::tensor);
  return tensors;
}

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

}  // namespace rushlight::host
