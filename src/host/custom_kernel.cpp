#include "host/custom_kernel.h"

#include "base/throw.h"
#include "steps/external.h"

namespace rushlight::host {
namespace {

struct Bound {
  const CustomOperator* entry;
  std::span<const kernels::Attribute> attributes;
};

class UsersCall final : public KernelCall {
 public:
  UsersCall(const kernels::Call& call, std::span<const kernels::Attribute> attributes)
      : call_(call), attributes_(attributes) {}

  size_t input_count() const override { return call_.inputs.size(); }
  const Tensor& input(size_t index) const override { return pick(call_.inputs, index, "input"); }
  size_t output_count() const override { return call_.outputs.size(); }
  const Tensor& output(size_t index) const override { return pick(call_.outputs, index, "output"); }
  std::span<const int64_t> integers(std::string_view name) const override { return find(name).integers; }
  std::span<const double> reals(std::string_view name) const override { return find(name).reals; }
  std::string_view text(std::string_view name) const override { return find(name).text; }

  void parallel_for(int64_t count, const std::function<void(int64_t, int64_t)>& body) const override {
    call_.for_ranges(count, kMaxCount, [&](int64_t begin, int64_t end, int) { body(begin, end); });
  }

 private:
  static const Tensor& pick(std::span<Tensor* const> tensors, size_t index, std::string_view role) {
    if (index >= tensors.size())
      fail(ErrorKind::kFailure, "the kernel asked for {} {} of {}", role, index, tensors.size());
    return *tensors[index];
  }

  kernels::Attribute find(std::string_view name) const {
    const auto found = std::ranges::find(attributes_, name, &kernels::Attribute::name);
    return found != attributes_.end() ? *found : kernels::Attribute();
  }

  const kernels::Call& call_;
  std::span<const kernels::Attribute> attributes_;
};

Status bind_custom(const kernels::Kernel& kernel, void* state, kernels::Binding& binding) {
  for (const auto& tensors : {binding.inputs, binding.outputs}) {
    for (const Tensor* tensor : tensors) RL_EXPECT(tensor != nullptr && tensor->is_contiguous());
  }
  for (kernels::Attribute& attribute : binding.attributes) attribute.read = true;
  new (state) Bound{static_cast<const CustomOperator*>(&kernel), binding.attributes};
  return {};
}

void run_custom(const void* state, kernels::Call& call) {
  const auto& bound = *static_cast<const Bound*>(state);
  // The core is built without exceptions, so none may pass through it.
  try {
    const Status status =
        without_throwing([&] { bound.entry->function()(UsersCall(call, bound.attributes)); });
    if (!status.ok()) call.fail(status);
  } catch (...) {
    call.fail(failure(ErrorKind::kFailure, "a custom kernel threw something that is no std::exception"));
  }
}

}  // namespace

CustomOperator::CustomOperator(const std::string& users_name, CustomKernel function)
    : Kernel{{}, kernels::arity_of(steps::Custom::kStep), sizeof(Bound), bind_custom, run_custom},
      full_name_(std::string(steps::Custom::kStep.name) + users_name),
      function_(std::move(function)) {
  name = full_name_;
}

}  // namespace rushlight::host
