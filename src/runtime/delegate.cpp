// The step that hands a partition to a delegate.

#include "runtime/executor.h"
#include "steps/external.h"

namespace rushlight::runtime {
namespace {

struct DelegateStep : steps::Delegation {
  std::string_view backend;
  DelegateCall call;
  const Delegate* delegate = nullptr;  ///< Set once `init` has succeeded.

  Status bind(kernels::Binding& binding) {
    for (const auto& tensors : {binding.inputs, binding.outputs}) {
      for (const Tensor* tensor : tensors) RL_EXPECT(tensor != nullptr && tensor->is_contiguous());
    }
    backend = binding.get(kBackend);
    call = {.options = binding.get(kOptions),
            .inputs = binding.inputs.subspan(kFirstInput),
            .outputs = binding.outputs};
    return {};
  }

  void run(kernels::Call& step) const {
    DelegateCall running = call;
    running.scratch = step.scratch<std::byte>({});
    if (const Status status = delegate->run(running); !status.ok()) step.fail(status);
  }
};

}  // namespace

constexpr kernels::Kernel kDelegateKernel = kernels::define<DelegateStep>();

Status Executor::start_delegate(Step& step) {
  auto& state = *static_cast<DelegateStep*>(step.state);
  auto& payload = static_cast<Operand&>(*step.operands.inputs[DelegateStep::kPayload]);
  RL_EXPECT(step.bound && payload.block == &weights_);
  RL_TRY(locate(payload));
  state.call.payload = {payload.as<const std::byte>(), payload.byte_count()};

  const auto found = std::ranges::find(environment_->delegates, state.backend, &Delegate::name);
  RL_REQUIRE(found != environment_->delegates.end(), kUnsupported,
             "the back end '{}' is not registered; add its delegate to ModelOptions::delegates",
             state.backend);
  state.call.tracer = environment_->tracer;
  RL_TRY((*found)->availability());
  RL_TRY((*found)->init(state.call));
  state.delegate = *found;
  step.scratch_bytes = state.call.scratch_bytes;
  return {};
}

void Executor::stop_delegates() {
  for (const Step& step : steps_) {
    const auto* state = static_cast<const DelegateStep*>(step.state);
    if (step.kernel == &kDelegateKernel && step.bound && state->delegate != nullptr)
      state->delegate->destroy(state->call);
  }
}

}  // namespace rushlight::runtime
