#include "driver/checks.h"

#include "base/text.h"
#include "compiler/options.h"
#include "driver/custom.h"
#include "driver/samples.h"

#include "host/copies.h"
#include "host/deviation.h"
#include "ir/quantization.h"

namespace rushlight::driver {
namespace {

// In decibels. Sums in another order stay well above the first, and deep models in float16 above the second.
constexpr double kInFloat32 = 60;
constexpr double kOnAccelerators = 25;
// An accelerator's roundings fall otherwise than the CPU's, and about as far from float.
constexpr double kMargin = 6;
constexpr double kMeaningful = 3;
// The share of classes or indices that may fall the other way with them.
constexpr double kCloseCalls = 0.1;
// The plan holds them, and cannot have 2 GB.
constexpr size_t kMostBytes = size_t{1} << 30;

compiler::Sampler sampler_for(const Calibration& given, const Signature& method) {
  const compiler::Sampler sampler = open_calibration(given, method.name).sampler;
  if (!sampler) fail(ErrorKind::kInput, "checks need samples, in .npy or .npz files or from a function");
  return sampler;
}

}  // namespace

CheckMaker::CheckMaker(std::list<ir::Graph>& methods, const CompileOptions& options) : options_(options) {
  compiler::Trial trial(methods, stand_ins());
  method_ = static_cast<int64_t>(host::find_method(trial.program(), options.checks->method));
  Method& method = trial.method(method_);
  size_t bytes = 0;
  compiler::take_samples(sampler_for(options.checks->inputs, method.signature()), method.signature(), "check",
                         [&](const io::Arrays& inputs) {
                           const io::Arrays& outputs =
                               float_outputs_.emplace_back(host::run_on_copies(method, inputs));
                           samples_.push_back({inputs, outputs});
                           for (const io::Arrays* arrays : {&inputs, &outputs}) {
                             for (const io::Array& array : *arrays) bytes += array.memory.size();
                           }
                           if (bytes > kMostBytes)
                             fail(ErrorKind::kInput, "the samples take over a gigabyte; give a few");
                           return outputs;
                         });
  const Calibration& outputs = options.checks->outputs;
  if (outputs.run_samples || !outputs.path.empty()) take_outputs(method.signature());
}

void CheckMaker::take_outputs(const Signature& signature) {
  const Signature taking{signature.name, signature.outputs, {}, signature.structure};
  const auto types = [](const io::Arrays& arrays) {
    return join(arrays, ", ", [](const io::Array& x) { return fmt::format("[{}]", join(x.tensor.shape())); });
  };
  int64_t count = 0;
  compiler::take_samples(sampler_for(options_.checks->outputs, taking), taking, "expected",
                         [&](const io::Arrays& outputs) {
                           if (count < samples_.size() && types(outputs) != types(float_outputs_[count]))
                             fail(ErrorKind::kInput, "its shapes are {}, but the model gives {}",
                                  types(outputs), types(float_outputs_[count]));
                           if (count < samples_.size()) samples_[count].outputs = outputs;
                           ++count;
                           return io::Arrays();
                         });
  if (count != samples_.size())
    fail(ErrorKind::kInput, "the checks have inputs for {} samples, but outputs for {}", samples_.size(),
         count);
}

void CheckMaker::set_limits(std::list<ir::Graph>& quantized,
                            const ir::List<compiler::Accelerator>& accelerators) {
  const double most = accelerators.empty() && compiler::precision_type(options_.precision) == DType::kFloat32
                          ? kInFloat32
                          : kOnAccelerators;
  const bool was_quantized = !options_.quantize && std::ranges::any_of(quantized, ir::has_conversions);
  compiler::Trial trial(quantized, stand_ins());
  for (int64_t number = 0; number < samples_.size(); ++number) {
    compiler::Sample& sample = samples_[number];
    for (size_t i = 0; const io::Array& got : host::run_on_copies(trial.method(method_), sample.inputs)) {
      host::Deviation deviation;
      deviation.add(got.tensor, float_outputs_[number][i++].tensor);
      if (category_of(got.tensor.dtype) < Category::kFloat) {
        const bool is_plain = most == kInFloat32 && !options_.quantize && !was_quantized;
        sample.limits.push_back(
            static_cast<float>(is_plain ? 1 : std::max(deviation.equal_share() - kCloseCalls, 0.0)));
        continue;
      }
      const double least = options_.checks->least_db.value_or(
          std::min(was_quantized ? kOnAccelerators - kMargin : most, deviation.decibels() - kMargin));
      if (least < kMeaningful && !options_.checks->least_db)
        fail(ErrorKind::kInput,
             "quantizing leaves {} of check sample {} only {} dB from float, so a check would prove nothing; "
             "`rushlight compare` shows why, or set the limit yourself",
             got.name, number + 1, host::decibels_text(deviation.decibels()));
      sample.limits.push_back(static_cast<float>(least));
    }
  }
}

}  // namespace rushlight::driver
