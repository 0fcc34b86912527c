#include "compiler/quantize/judge.h"

#include "compiler/quantize/equalize.h"
#include "host/copies.h"
#include "os/console.h"

namespace rushlight::compiler {
namespace {

constexpr int64_t kComparedSamples = 4;
// The search measures many times, so it gets two samples of ResNet-50, and more of a small model.
constexpr int64_t kQuickWork = 64'000'000;
constexpr int64_t kMostQuickSamples = 16;

}  // namespace

Judge::Judge(Attempt& floats, double slack, const StandIns& stand_ins)
    : slack_(slack), stand_ins_(stand_ins) {
  for (Job& job : floats.jobs) {
    const int64_t method = taps_.size();
    has_state_ |= mutates(job.graph);
    Taps& taps = taps_.emplace_back(job.float_taps());
    for (int64_t index = 0; index < job.results.size(); ++index) {
      ChannelMap map = map_channels(job.graph, job.results[index].value());
      taps[kChannels + index] = map.channels;
      const std::string of_method = floats.jobs.size() > 1 ? fmt::format(" of '{}'", job.graph.name) : "";
      producers_[{method, index}] = {job.results[index].name + of_method, std::move(map.producers)};
    }
    if (job.is_calibrated) add_hessian_taps(job, taps);
    if (job.is_calibrated && job.equalizes) add_channel_taps(job.graph, job.calls, taps);
  }
  floats_.emplace(floats.methods, taps_, stand_ins);
}

void Judge::add_samples(int64_t method, const List<io::Arrays>& inputs) {
  for (int64_t number = 0; number < inputs.size(); ++number)
    samples_.push_back({method, number, inputs[number]});
}

void Judge::record_reference() {
  std::map<Result, List<Parts::Sample>> wanted;
  floats_->reset();
  for (const Sample& sample : samples_) {
    const auto wanted_of = [&](int64_t result) -> Parts::Sample& {
      List<Parts::Sample>& all = wanted[{sample.method, result}];
      all.resize(std::ranges::count(samples_, sample.method, &Sample::method));
      return all[sample.number];
    };
    floats_->listener = [&](int64_t tap, const Tensor& x, const kernels::Call& call) {
      work_ += x.element_count();
      if (tap < kJudged || tap >= kSummed) return;
      if (tap < kChannels) {
        wanted_of(tap - kJudged).numbers = numbers_of<float>(x, DType::kFloat32, call);
      } else {
        wanted_of(tap - kChannels).places = numbers_of<int32_t>(x, DType::kInt32, call);
      }
    };
    host::run_on_copies(floats_->method(sample.method), sample.inputs);
  }
  for (auto& [result, samples] : wanted)
    parts_.try_emplace(result, producers_.at(result).first, producers_.at(result).second, std::move(samples));
}

std::unique_ptr<Trial> Judge::compile(Attempt& quantized, bool with_layers) const {
  List<Taps> taps;
  for (const Job& job : quantized.jobs) taps.push_back(job.quantized_taps(with_layers));
  return std::make_unique<Trial>(quantized.methods, taps, stand_ins_);
}

Verdict Judge::judge(Trial& quantized) {
  const Ints all = ir::range(0, samples_.size());
  return judge_on(quantized, {all.begin(), all.end()});
}

Verdict Judge::judge_on(Trial& quantized, const std::set<int64_t>& chosen) {
  std::map<Result, std::map<int64_t, List<double>>> noise;
  quantized.reset();
  for (const int64_t index : chosen) {
    Sample& sample = samples_[index];
    sample.error = 0;
    quantized.listener = [&](int64_t tap, const Tensor& x, const kernels::Call& call) {
      const auto parts = parts_.find({sample.method, tap - kJudged});
      if (parts == parts_.end()) return;
      const List<double>& own = noise[parts->first][sample.number] =
          parts->second.noise_of(sample.number, numbers_of<float>(x, DType::kFloat32, call));
      sample.error = std::max(sample.error, parts->second.judge({{sample.number, own}}, 1).error);
    };
    try {
      host::run_on_copies(quantized.method(sample.method), sample.inputs);
    } catch (const Error& error) {
      // Rounding has led to a NaN, or to an index out of range.
      if (error.kind() != ErrorKind::kInput) throw;
      return {sample.error = HUGE_VAL, fmt::format("a run that failed ({})", error.what())};
    }
  }
  Verdict worst;
  for (const auto& [result, by_sample] : noise) {
    Verdict verdict = parts_.at(result).judge(by_sample, slack_);
    if (verdict.error >= worst.error) worst = std::move(verdict);
  }
  return worst;
}

bool Judge::focus() {
  Ints worst = ir::range(0, samples_.size());
  std::ranges::stable_sort(worst, std::greater(), [&](int64_t index) { return samples_[index].error; });
  const size_t known = focus_.size();
  const int64_t count = std::clamp<int64_t>(kQuickWork * samples_.size() / (work_ + 1), 1, kMostQuickSamples);
  for (const int64_t index : worst.before(known == 0 ? count : 1)) {
    for (int64_t needed = has_state_ ? 0 : index; needed <= index; ++needed) focus_.insert(needed);
  }
  return focus_.size() > known;
}

List<std::map<int64_t, host::Deviation>> Judge::compare(Trial& quantized) {
  os::Progress progress;
  progress.show("measuring the error of each layer");
  floats_->reset();
  quantized.reset();
  List<std::map<int64_t, host::Deviation>> deviations(taps_.size());
  for (const Sample& sample : samples_) {
    if (sample.number >= kComparedSamples) continue;
    std::multimap<int64_t, io::Array> got;
    quantized.listener = [&](int64_t tap, const Tensor& x, const kernels::Call&) {
      got.emplace(tap, io::copy_array("", x));
    };
    floats_->listener = [&](int64_t tap, const Tensor& x, const kernels::Call&) {
      const auto first = got.lower_bound(tap);
      if (first == got.end() || first->first != tap) return;
      const io::Array ours = std::move(got.extract(first).mapped());
      // Sizes that depend on the data may have come out differently.
      if (x.element_count() == ours.tensor.element_count())
        deviations[sample.method][tap].add(ours.tensor, io::copy_array("", x).tensor);
    };
    host::run_on_copies(quantized.method(sample.method), sample.inputs);
    host::run_on_copies(floats_->method(sample.method), sample.inputs);
  }
  return deviations;
}

}  // namespace rushlight::compiler
