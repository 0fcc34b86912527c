// Runs the user's samples through the float model, with an observer on each tensor.

#include <utility>

#include "compiler/quantize/equalize.h"
#include "compiler/quantize/job.h"
#include "host/copies.h"
#include "kernels/loop.h"

namespace rushlight::compiler {
namespace {

// Masks hold numbers beyond this, which would leave no levels for the others.
constexpr float kLargestQuantized = 3.4e15f;
constexpr float kLargestBeforeSoftmax = 2000;
// How many samples are kept for the accuracy guard: the fewest for ResNet-50, and more for a smaller model.
constexpr int64_t kFewestKept = 8;
constexpr int64_t kMostKept = 64;
constexpr int64_t kKeptWork = 100'000'000;

void refuse_nans(const io::Arrays& inputs) {
  for (const io::Array& x : inputs) {
    if (is_float(x.tensor.dtype) && std::ranges::any_of(numbers_of<float>(x.tensor, DType::kFloat32),
                                                        [](float number) { return std::isnan(number); }))
      fail(ErrorKind::kInput, "input '{}' holds NaN", x.name);
  }
}

class Calibrator {
 public:
  explicit Calibrator(const Job& job)
      : outline_(job.calls.outline),
        has_state_(mutates(job.graph)),
        limits_(outline_.tensors.size(), kLargestQuantized),
        is_unbounded_(outline_.tensors.size()) {
    result.observers.resize(outline_.tensors.size());
    for (const Annotations::Group& group : job.annotations.groups) {
      for (const int64_t tensor : group.tensors) result.observers[tensor].expect(group.encoding.observer);
    }
    for (const CallGraph::Call& call : outline_.calls) {
      if (call.origin->op.find("softmax") == std::string::npos) continue;
      for (const int64_t tensor : call.inputs) limits_[tensor] = kLargestBeforeSoftmax;
    }
  }

  void observe(int64_t tap, const Tensor& x, const kernels::Call& call) {
    if (result.samples.empty()) work_ += x.element_count();
    if (tap >= kByChannel)
      return channels[tap - kByChannel].observe(numbers_of<float>(x, DType::kFloat32, call), samples_);
    if (tap >= kSummed) {
      const std::vector<float> terms = numbers_of<float>(x, DType::kFloat32, call);
      result.sums[tap].resize(terms.size());
      std::ranges::transform(terms, result.sums[tap], result.sums[tap].begin(), std::plus());
    }
    if (tap >= kJudged || is_unbounded_[tap]) return;
    const kernels::Loop loop({&x});
    const bool is_dense = x.dtype == DType::kFloat32 && loop.levels() == 1 && loop.stride(0) == 1;
    const std::vector<float> copy =
        is_dense ? std::vector<float>() : numbers_of<float>(x, DType::kFloat32, call);
    const std::span<const float> numbers(is_dense ? x.as<float>() : copy.data(), x.element_count());
    const Range range = range_of(numbers, call);
    is_unbounded_[tap] = !(-limits_[tap] < range.least && range.greatest < kLargestQuantized);
    if (is_unbounded_[tap]) return;
    Observer& observer = result.observers[tap];
    if (observer.extremes() && observer.extremes()->span() > 0)
      novelty_ = std::max(novelty_, range.span() / observer.extremes()->span());
    observer.observe(numbers, range, call);
  }

  /// Keeps the first samples, and those that come nearest to the ends of the ranges or go furthest beyond.
  /// With state, they are a sequence and stay one.
  void keep(const io::Arrays& inputs) {
    ++samples_;
    const double novelty = std::exchange(novelty_, 0);
    const int64_t most = std::clamp(kKeptWork / (work_ + 1), kFewestKept, kMostKept);
    if (result.samples.size() < most) {
      result.samples.push_back(inputs);
      novelties_.push_back(novelties_.size() < most / 2 || has_state_ ? HUGE_VAL : novelty);
    } else if (const auto least = std::ranges::min_element(novelties_); novelty > *least) {
      *least = novelty;
      result.samples[least - novelties_.begin()] = inputs;
    }
  }

  Statistics::Entry entry_of(int64_t tensor) const {
    const std::string& name = outline_.tensors[tensor].name;
    if (is_unbounded_[tensor])
      return {.obstacle = fmt::format("'{}' holds NaN, infinite or huge numbers", name)};
    const std::optional<Range>& extremes = result.observers[tensor].extremes();
    if (!extremes) return {.obstacle = fmt::format("no calibration sample reaches '{}'", name)};
    return {{{8, *extremes}}};
  }

  Observations result;
  std::map<int64_t, ChannelObserver> channels;  ///< By tensor.

 private:
  const CallGraph& outline_;
  bool has_state_;
  List<float> limits_;
  std::vector<bool> is_unbounded_;
  /// How many numbers the first sample showed, as a measure of what a run costs.
  int64_t work_ = 0;
  int64_t samples_ = 0;
  double novelty_ = 0;
  List<double> novelties_;
};

}  // namespace

Observations calibrate(const Job& job, Trial& trial, int64_t index, const Taps& taps,
                       const Sampler& sampler) {
  Calibrator calibrator(job);
  Variation variation;
  trial.listener = std::bind_front(&Calibrator::observe, &calibrator);
  take_samples(sampler, trial.method(index).signature(), "calibration", [&](const io::Arrays& inputs) {
    refuse_nans(inputs);
    variation.observe(inputs);
    io::Arrays outputs = host::run_on_copies(trial.method(index), inputs);
    calibrator.keep(inputs);
    return outputs;
  });

  Observations& seen = calibrator.result;
  for (const auto& [tap, value] : taps) {
    if (tap < kJudged)
      seen.statistics.tensors[job.calls.outline.tensors[tap].name] = calibrator.entry_of(tap);
  }
  for (const auto& [tensor, observer] : calibrator.channels) {
    const std::string& name = job.calls.outline.tensors[tensor].name;
    Statistics::Entry entry =
        seen.statistics.tensors.contains(name) ? seen.statistics.tensors.at(name) : Statistics::Entry();
    // Gains would take such a function out of its table.
    const ir::Origin* origin = job.calls.values[tensor].node().origin.get();
    const bool is_from_table = job.annotations.tensor_groups[tensor] != kNoGroup && origin != nullptr &&
                               origin->sharing == ir::Sharing::kCurve;
    observer.choose_gains(entry, is_from_table ? 3 : 1.5);
    if (!entry.gains.empty()) seen.statistics.tensors[name] = entry;
  }
  if (job.annotations.groups.empty()) return std::move(seen);
  for (const auto& [tensor, reason] : variation.obstacles(job, seen.observers))
    seen.statistics.tensors[job.calls.outline.tensors[tensor].name].obstacle = reason;
  return std::move(seen);
}

List<io::Arrays> take_examples(Trial& trial, int64_t index, const Sampler& examples) {
  List<io::Arrays> kept;
  trial.listener = [](int64_t, const Tensor&, const kernels::Call&) {};
  take_samples(examples, trial.method(index).signature(), "example", [&](const io::Arrays& inputs) {
    try {
      refuse_nans(inputs);
      host::run_on_copies(trial.method(index), inputs);
      kept.push_back(inputs);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInput) throw;
    }
    return io::Arrays();
  });
  return kept;
}

}  // namespace rushlight::compiler
