// Runs the samples that a program holds.

#include <utility>

#include "base/dtype.h"
#include "base/throw.h"
#include "host/copies.h"
#include "host/deviation.h"
#include "host/model.h"
#include "host/program.h"
#include "io/arrays/npy.h"

namespace rushlight {
namespace {

io::Arrays read_arrays(const flatbuffers::Vector<flatbuffers::Offset<plan::Array>>& stored) {
  io::Arrays arrays;
  for (const plan::Array* array : stored) {
    const auto& content = *array->content();
    arrays.push_back(io::read_npy("", {reinterpret_cast<const char*>(content.data()), content.size()}));
  }
  return arrays;
}

/// The samples' outputs were made with the seed 0.
class SamplesSeed {
 public:
  explicit SamplesSeed(uint64_t& seed) : seed_(seed), own_(std::exchange(seed, 0)) {}
  SamplesSeed(const SamplesSeed&) = delete;
  SamplesSeed& operator=(const SamplesSeed&) = delete;
  ~SamplesSeed() { seed_ = own_; }

 private:
  uint64_t& seed_;
  uint64_t own_;
};

struct Verdicts {
  std::string lines;
  int failures = 0;
};

void run_samples(Method& method, const plan::Plan& plan, Verdicts& verdicts) {
  const Signature& signature = method.signature();
  for (int number = 1; const plan::Sample* sample : *plan.samples()) {
    const io::Arrays got = host::run_on_copies(method, read_arrays(*sample->inputs()));
    for (size_t i = 0; const io::Array& wanted : read_arrays(*sample->outputs())) {
      host::Deviation deviation;
      deviation.add(got[i].tensor, wanted.tensor);
      const float least = sample->limits()->Get(i);
      const bool is_exact = category_of(wanted.tensor.dtype) < Category::kFloat;
      const bool passes =
          static_cast<float>(is_exact ? deviation.equal_share() : deviation.decibels()) >= least;
      verdicts.failures += passes ? 0 : 1;
      verdicts.lines += fmt::format(
          "{} {}, sample {}, {}: {}\n", passes ? "ok    " : "FAILED", printable(signature.name), number,
          printable(got[i].name),
          is_exact
              ? fmt::format("{:.1f}% equal, and it needs {:.1f}%", 100 * deviation.equal_share(), 100 * least)
              : fmt::format("signal-to-noise ratio {}, and it needs {:.1f} dB",
                            host::decibels_phrase(deviation.decibels()), least));
      ++i;
    }
    ++number;
  }
}

}  // namespace

std::string Model::check() {
  const SamplesSeed seed(instance_->environment.generator.seed);
  Verdicts verdicts;
  for (size_t index = 0; const Signature& signature : program().methods()) {
    reset();
    run_samples(method(signature.name), program().contents().container.plan(index++), verdicts);
  }
  reset();
  if (verdicts.lines.empty())
    fail(ErrorKind::kInput, "the program holds no samples; compile it with checks=, or with --check");
  if (verdicts.failures > 0)
    fail(ErrorKind::kFailure, "the check failed with the {} kernels:\n{}", isa(),
         verdicts.lines.substr(0, verdicts.lines.size() - 1));
  return verdicts.lines + fmt::format("the check passed with the {} kernels\n", isa());
}

}  // namespace rushlight
