#include "compiler/quantize/calibration.h"

#include "host/progress.h"
#include "kernels/copy.h"
#include "kernels/loop.h"

namespace rushlight::compiler {
namespace {

constexpr int64_t kComparedSamples = 4;
// Masks hold numbers beyond this, which would leave no steps for the others.
constexpr float kLargestQuantized = 3.4e15f;
constexpr float kLargestBeforeSoftmax = 2000;

std::vector<float> row_major(const Tensor& x, const kernels::Call& call) {
  std::vector<float> numbers(x.element_count());
  if (!numbers.empty())
    kernels::copy(call, x, Tensor::contiguous(numbers.data(), DType::kFloat32, x.shape()));
  return numbers;
}

void refuse_nans(const host::Arrays& inputs) {
  for (const host::Array& x : inputs) {
    if (is_float(x.tensor.dtype) &&
        std::ranges::any_of(row_major(x.tensor, kernels::Call({}, nullptr, nullptr)),
                            [](float number) { return std::isnan(number); }))
      fail(ErrorKind::kInput, "input '{}' holds NaN", x.name);
  }
}

}  // namespace

Statistics Calibration::observe(int64_t method, const Sampler& sampler, const CallGraph& outline,
                                const Annotations& annotations, TapSums& sums) {
  List<Observer> observers;
  List<Ints> groups_of(outline.tensors.size());
  for (const Annotations::Group& group : annotations.groups) {
    for (const int64_t tensor : group.tensors) groups_of[tensor].push_back(observers.size());
    observers.emplace_back(group.encoding);
  }
  List<float> limits(outline.tensors.size(), kLargestQuantized);
  for (const CallGraph::Call& call : outline.calls) {
    for (const int64_t tensor : call.origin->op.find("softmax") != std::string::npos ? call.inputs : Ints())
      limits[tensor] = kLargestBeforeSoftmax;
  }
  enum class Seen : uint8_t { kNever, kBounded, kUnbounded };
  List<Seen> seen(outline.tensors.size(), Seen::kNever);
  float_.listener = [&](int64_t tensor, const Tensor& x, const kernels::Call& call) {
    if (tensor >= kSummed) {
      const std::vector<float> terms = row_major(x, call);
      sums[tensor].resize(terms.size());
      std::ranges::transform(terms, sums[tensor], sums[tensor].begin(), std::plus());
    }
    if (tensor >= kOutputs) return;
    if (groups_of[tensor].empty()) seen[tensor] = Seen::kBounded;
    if (groups_of[tensor].empty() || seen[tensor] == Seen::kUnbounded) return;
    const kernels::Loop loop({&x});
    const std::vector<float> copy =
        loop.levels() == 1 && loop.stride(0) == 1 ? std::vector<float>() : row_major(x, call);
    const std::span<const float> numbers(copy.empty() ? x.as<float>() : copy.data(), x.element_count());
    const Range range = range_of(numbers, call);
    seen[tensor] = -limits[tensor] < range.least && range.greatest < kLargestQuantized ? Seen::kBounded
                                                                                       : Seen::kUnbounded;
    for (const int64_t group : seen[tensor] == Seen::kBounded ? groups_of[tensor] : Ints())
      observers[group].observe(tensor, numbers, range, call);
  };
  int64_t count = 0;
  take_samples(sampler, float_.method(method).signature(), "calibration", [&](const host::Arrays& inputs) {
    refuse_nans(inputs);
    if (count++ < kComparedSamples) first_samples_.emplace_back(method, inputs);
    return host::run_on_copies(float_.method(method), inputs);
  });

  Statistics statistics;
  for (int64_t group = 0; group < observers.size(); ++group) {
    const std::optional<Range> range = observers[group].choose();
    for (const int64_t tensor : annotations.groups[group].tensors) {
      const std::string& name = outline.tensors[tensor].name;
      Statistics::Entry& entry = statistics.tensors[name];
      if (seen[tensor] == Seen::kBounded) entry.ranges[annotations.groups[group].encoding.bits()] = *range;

      if (seen[tensor] == Seen::kUnbounded)
        entry.obstacle = fmt::format("'{}' holds NaN, infinite or huge numbers", name);
    }
  }
  for (const auto& [tensor, value] : taps_[method]) {
    if (tensor >= kOutputs) break;
    const std::string& name = outline.tensors[tensor].name;
    if (seen[tensor] == Seen::kNever)
      statistics.tensors[name].obstacle = fmt::format("no calibration sample reaches '{}'", name);
  }
  return statistics;
}

List<std::map<int64_t, host::Deviation>> Calibration::compare(std::list<ir::Graph>& quantized,
                                                              const List<Taps>& taps) {
  host::Progress progress;
  progress.show("measuring the error of each layer");
  Trial trial(quantized, taps, stand_ins_);
  float_.reset();
  List<std::map<int64_t, host::Deviation>> deviations(taps.size());
  for (const auto& sample : first_samples_) {
    const int64_t method = sample.first;
    std::multimap<int64_t, host::Array> wanted;
    float_.listener = [&](int64_t tap, const Tensor& x, const kernels::Call&) {
      if (taps[method].contains(tap)) wanted.emplace(tap, host::copy_array("", x));
    };
    trial.listener = [&](int64_t tap, const Tensor& x, const kernels::Call&) {
      const auto first = wanted.lower_bound(tap);
      if (first == wanted.end() || first->first != tap) return;
      const host::Array want = std::move(wanted.extract(first).mapped());
      // Sizes that depend on the data may have come out differently.
      if (x.element_count() == want.tensor.element_count())
        deviations[method][tap].add(host::copy_array("", x).tensor, want.tensor);
    };
    host::run_on_copies(float_.method(method), sample.second);
    host::run_on_copies(trial.method(method), sample.second);
  }
  return deviations;
}

}  // namespace rushlight::compiler
