// The step that hands a partition to a delegate.

#include "runtime/executor.h"
#include "steps/external.h"

namespace rushlight::runtime {
namespace {

/// It is made once, when the delegate starts, and outlasts each change of sizes.
struct DelegateStep : steps::Delegation {
  mutable DelegateCall call;
  const Delegate* delegate = nullptr;  ///< Set once `init` has succeeded.
  Executor* executor = nullptr;
  const Environment* environment = nullptr;

  Status bind(kernels::Binding& binding) {
    for (const auto& tensors : {binding.inputs, binding.outputs}) {
      for (const Tensor* tensor : tensors) RL_EXPECT(tensor != nullptr && tensor->is_contiguous());
    }
    call.sizes = binding.get(kSizes);
    // `start_delegate` has taken these.
    binding.get(kBackend);
    binding.get(kOptions);
    binding.get(kStateCount);
    binding.scratch_bytes = call.scratch_bytes;
    return {};
  }

  void run(kernels::Call& step) const {
    call.scratch = step.scratch<std::byte>({});
    if (const Status status = delegate->run(call); !status.ok()) return step.fail(status);
    if (call.state_count == 0) return;
    call.is_state_new = false;
    environment->state_keeper = executor;
  }
};

}  // namespace

constexpr kernels::Kernel kDelegateKernel{
    DelegateStep::kStep.name, kernels::arity_of(DelegateStep::kStep), sizeof(DelegateStep),
    [](const kernels::Kernel&, void* state, kernels::Binding& binding) {
      return static_cast<DelegateStep*>(state)->bind(binding);
    },
    [](const void* state, kernels::Call& call) { static_cast<const DelegateStep*>(state)->run(call); }};

Status Executor::start_delegate(uint32_t index) {
  Step& step = steps_[index];
  DelegateStep& state = *new (step.state) DelegateStep{.executor = this, .environment = environment_};
  const plan::Kernel& action = *plan_->steps()->Get(index)->action_as_Kernel();
  auto& payload = static_cast<Operand&>(*step.operands.inputs[DelegateStep::kPayload]);
  RL_TRY(step.symbols == 0 ? bind_step(index) : bind_view(action.inputs()->Get(DelegateStep::kPayload)));
  RL_EXPECT(payload.block == &weights_ && payload.is_contiguous());
  RL_TRY(locate(payload));

  // Only sizes can vary among the attributes, and those are not known yet.
  for (uint32_t i = 0; i < step.attributes.size(); ++i) {
    if (step.attributes[i].name == DelegateStep::kStateCount.name) RL_TRY(bind_attribute(action, step, i));
  }
  kernels::Binding stored{step.operands, step.attributes};
  const std::string_view backend = stored.get(DelegateStep::kBackend);
  DelegateCall& call =
      state.call = {.payload = {payload.as<const std::byte>(), payload.byte_count()},
                    .options = stored.get(DelegateStep::kOptions),
                    .inputs = step.operands.inputs.subspan(DelegateStep::kFirstInput),
                    .outputs = step.operands.outputs,
                    .tracer = environment_->tracer,
                    .gpu = environment_->gpu,
                    .sizes = stored.get(DelegateStep::kSizes),
                    .state_count = static_cast<size_t>(stored.get(DelegateStep::kStateCount))};
  RL_EXPECT(call.state_count <= std::min(call.inputs.size(), call.outputs.size()) &&
            std::ranges::count(call.inputs, nullptr) == 0);
  for (const Tensor* kept : call.inputs.last(call.state_count))
    RL_EXPECT(static_cast<const Operand*>(kept)->block == &state_);

  const auto found = std::ranges::find(environment_->delegates, backend, &Delegate::name);
  RL_REQUIRE(found != environment_->delegates.end(), kUnsupported,
             "the back end '{}' is not registered; add its delegate to ModelOptions::delegates", backend);
  RL_REQUIRE((step.symbols == 0 && call.state_count == 0) || (*found)->has_sizes_and_state(), kUnsupported,
             "the partition has state or sizes that vary, which the delegate for '{}' does not take",
             backend);
  RL_TRY((*found)->availability());
  RL_TRY((*found)->init(call));
  state.delegate = *found;
  step.scratch_bytes = call.scratch_bytes;
  return {};
}

template <class Visit>
Status Executor::for_delegates(Visit visit) {
  for (const Step& step : steps_) {
    const auto* state = static_cast<const DelegateStep*>(step.state);
    if (kHasDelegates && step.kernel == &kDelegateKernel && state != nullptr && state->delegate != nullptr)
      RL_TRY(visit(*state->delegate, state->call));
  }
  return {};
}

Status Executor::store_kept_state() {
  return for_delegates([](const Delegate& delegate, const DelegateCall& call) {
    return call.is_state_new ? Status() : delegate.store_state(call);
  });
}

void Executor::forget_kept_state() {
  if (environment_->state_keeper != this) return;
  environment_->state_keeper = nullptr;
  static_cast<void>(for_delegates([](const Delegate&, DelegateCall& call) {
    call.is_state_new = true;
    return Status();
  }));
}

void Executor::stop_delegates() {
  static_cast<void>(for_delegates([](const Delegate& delegate, const DelegateCall& call) {
    delegate.destroy(call);
    return Status();
  }));
}

}  // namespace rushlight::runtime
