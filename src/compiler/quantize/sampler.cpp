#include "compiler/quantize/sampler.h"

#include <array>
#include <random>

#include "host/copies.h"
#include "kernels/strided_span.h"
#include "os/console.h"

namespace rushlight::compiler {
namespace {

class SampledMethod final : public Method {
 public:
  SampledMethod(const Signature& signature, std::string_view role,
                FunctionRef<io::Arrays(const io::Arrays&)> run)
      : signature_(signature), role_(role), run_(run) {}

  int64_t count() const { return count_; }
  const Signature& signature() const override { return signature_; }

  std::span<const Tensor> run(std::span<const Tensor> inputs) override try {
    progress_.show(fmt::format("{} of {}: sample {}", role_, signature_.name, count_ + 1));
    results_ = run_(host::copy_arrays(signature_.inputs, inputs));
    ++count_;
    return tensors_ = io::tensors_of(results_);
  } catch (const Error& error) {
    fail(error.kind(), "{} sample {}: {}", role_, count_ + 1, error.what());
  }

  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    if (outputs.size() != signature_.outputs.size())
      fail(ErrorKind::kInput, "got {} outputs, but the model has {}", outputs.size(),
           signature_.outputs.size());
    run(inputs, [&outputs](size_t index, const Tensor&) { return outputs[index]; });
  }

  void run(std::span<const Tensor> inputs, const OutputProvider& provide) override {
    for (size_t index = 0; const Tensor& result : run(inputs)) {
      const Tensor given = provide(index, Tensor::contiguous(nullptr, result.dtype, result.shape()));
      if (!kernels::same_type(given, result))
        fail(ErrorKind::kInput, "the tensor for '{}' has another type or shape than the result",
             signature_.outputs[index].name);
      if (result.element_count() > 0) kernels::copy(kernels::Call({}, nullptr, nullptr), result, given);
      ++index;
    }
  }

 private:
  const Signature& signature_;
  std::string_view role_;
  FunctionRef<io::Arrays(const io::Arrays&)> run_;
  int64_t count_ = 0;
  io::Arrays results_;
  std::vector<Tensor> tensors_;
  os::Progress progress_;
};

}  // namespace

void take_samples(const Sampler& sampler, const Signature& signature, std::string_view role,
                  FunctionRef<io::Arrays(const io::Arrays& inputs)> run) {
  SampledMethod method(signature, role, run);
  sampler(method);
  if (method.count() == 0)
    fail(ErrorKind::kInput, "the {} data of method '{}' holds no samples", role, signature.name);
}

void fill_with_noise(const io::Arrays& arrays) {
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): every run should see the same inputs.
  std::normal_distribution<float> normal;
  std::array<float, 1024> block;
  for (const Tensor& x : io::tensors_of(arrays)) {
    std::fill_n(x.as<char>(), x.byte_count(), 0);
    const int64_t floats = is_float(x.dtype) ? x.element_count() : 0;
    for (int64_t start = 0; start < floats; start += std::ssize(block)) {
      const int64_t count = std::min<int64_t>(std::ssize(block), floats - start);
      std::generate_n(block.begin(), count, [&] { return normal(random); });
      kernels::copy_span({block.data(), DType::kFloat32}, kernels::StridedSpan(x, 1).at(start), count);
    }
  }
}

Sampler invent_examples(const ir::Graph& method) {
  return [types = method.input_types](Method& run) {
    const io::Arrays arrays = types.map([](const ir::Type& type) {
      return io::new_array("", type.dtype,
                           type.shape.map([](const ir::Size& size) { return size.example(); }));
    });
    fill_with_noise(arrays);
    run.run(io::tensors_of(arrays));
  };
}

}  // namespace rushlight::compiler
