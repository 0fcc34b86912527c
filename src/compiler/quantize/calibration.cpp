#include "compiler/quantize/calibration.h"

#include "host/heap.h"
#include "host/progress.h"
#include "kernels/copy.h"
#include "kernels/loop.h"

namespace rushlight::compiler {
namespace {

constexpr int64_t kComparedSamples = 4;
// Masks hold numbers beyond this, which would leave no steps for the others.
constexpr float kLargestQuantized = 3.4e15f;
constexpr float kLargestBeforeSoftmax = 2000;

void copy_into(const Tensor& x, void* memory, const kernels::Call& call, DType dtype = DType::kFloat32) {
  if (x.element_count() > 0) kernels::copy(call, x, Tensor::contiguous(memory, dtype, x.shape()));
}

std::vector<float> row_major(const Tensor& x, const kernels::Call& call) {
  std::vector<float> numbers(x.element_count());
  copy_into(x, numbers.data(), call);
  return numbers;
}

Calibration::Sample keep(int64_t method, std::span<const Tensor> inputs) {
  Calibration::Sample sample{method};
  for (const Tensor& x : inputs) {
    const host::Allocation memory(static_cast<int64_t>(x.byte_count()));
    copy_into(x, memory.data(), kernels::Call({}, nullptr, nullptr), x.dtype);
    sample.inputs.push_back(Tensor::contiguous(memory.data(), x.dtype, x.shape()));
    sample.memory.push_back(memory.first(x.byte_count()));
  }
  return sample;
}

/// The method as a sampler sees it. It checks and counts the samples, and leaves them as they are.
class SampledMethod final : public Method {
 public:
  SampledMethod(Method& method, int64_t index, List<Calibration::Sample>& kept)
      : method_(method), index_(index), kept_(kept) {}

  int64_t count() const { return count_; }
  const Signature& signature() const override { return method_.signature(); }

  std::span<const Tensor> run(std::span<const Tensor> inputs) override {
    std::span<const Tensor> results;
    take(inputs, [&](std::span<const Tensor> copies) { results = method_.run(copies); });
    return results;
  }
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    take(inputs, [&](std::span<const Tensor> copies) { method_.run(copies, outputs); });
  }
  void run(std::span<const Tensor> inputs, const OutputProvider& provide) override {
    take(inputs, [&](std::span<const Tensor> copies) { method_.run(copies, provide); });
  }

 private:
  void take(std::span<const Tensor> inputs, FunctionRef<void(std::span<const Tensor>)> run_on) try {
    progress_.show(fmt::format("calibrating {}: sample {}", signature().name, count_ + 1));
    const Calibration::Sample sample = keep(index_, inputs);
    for (size_t i = 0; i < std::min(inputs.size(), signature().inputs.size()); ++i) {
      if (is_float(inputs[i].dtype) &&
          std::ranges::any_of(row_major(sample.inputs[i], kernels::Call({}, nullptr, nullptr)),
                              [](float x) { return std::isnan(x); }))
        fail(ErrorKind::kInput, "input '{}' holds NaN", signature().inputs[i].name);
    }
    if (count_ < kComparedSamples) kept_.push_back(keep(index_, sample.inputs));
    run_on(sample.inputs);
    ++count_;
  } catch (const Error& error) {
    fail(error.kind(), "calibration sample {}: {}", count_ + 1, error.what());
  }

  Method& method_;
  int64_t index_;
  List<Calibration::Sample>& kept_;
  int64_t count_ = 0;
  host::Progress progress_;
};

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
  SampledMethod sampled(float_.method(method), method, first_samples_);
  sampler(sampled);
  if (sampled.count() == 0)
    fail(ErrorKind::kInput, "the calibration data of method '{}' holds no samples", sampled.signature().name);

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

List<std::map<int64_t, double>> Calibration::compare(std::list<ir::Graph>& quantized,
                                                     const List<Taps>& taps) {
  host::Progress progress;
  progress.show("measuring the error of each layer");
  Trial trial(quantized, taps, stand_ins_);
  float_.reset();
  List<std::map<int64_t, std::array<double, 2>>> powers(taps.size());
  for (const Sample& sample : first_samples_) {
    std::multimap<int64_t, std::vector<float>> wanted;
    float_.listener = [&](int64_t tap, const Tensor& x, const kernels::Call& call) {
      if (taps[sample.method].contains(tap)) wanted.emplace(tap, row_major(x, call));
    };
    trial.listener = [&](int64_t tap, const Tensor& x, const kernels::Call& call) {
      const auto first = wanted.lower_bound(tap);
      if (first == wanted.end() || first->first != tap) return;
      const std::vector<float> want = std::move(wanted.extract(first).mapped());
      const std::vector<float> got = row_major(x, call);
      // Sizes that depend on the data may have come out differently.
      if (got.size() != want.size()) return;
      std::array<double, 2> sums{};
      for (size_t i = 0; i < got.size(); ++i) {
        const double error = static_cast<double>(got[i]) - want[i];
        sums = {sums[0] + static_cast<double>(want[i]) * want[i], sums[1] + error * error};
      }
      std::ranges::transform(sums, powers[sample.method][tap], powers[sample.method][tap].begin(),
                             std::plus());
    };
    float_.method(sample.method).run(keep(sample.method, sample.inputs).inputs);
    trial.method(sample.method).run(sample.inputs);
  }
  return powers.map([](const auto& by_tap) {
    std::map<int64_t, double> ratios;
    for (const auto& [tap, power] : by_tap) ratios[tap] = power[1] != 0 ? power[0] / power[1] : HUGE_VAL;
    return ratios;
  });
}

}  // namespace rushlight::compiler
