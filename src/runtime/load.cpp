// What an executor does once: it finds the kernels and lays out its tables.

#include <memory>

#include "kernels/selection.h"
#include "runtime/executor.h"

namespace rushlight::runtime {

using format::length_of;
using format::text_of;

/// Cuts arrays out of one block. Without a block it returns empty arrays, and only counts their bytes.
class Executor::Carver {
 public:
  explicit Carver(std::byte* block) : block_(block) {}

  template <class T>
  std::span<T> take(size_t count) {
    const int64_t start = round_up(bytes_, alignof(std::max_align_t));
    bytes_ = start + static_cast<int64_t>(
                         count * sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
    if (counting()) return {};
    T* first = reinterpret_cast<T*>(block_ + start);
    std::uninitialized_value_construct_n(first, count);
    return {first, count};
  }

  bool counting() const { return block_ == nullptr; }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* block_;
  int64_t bytes_ = 0;
};

Executor::~Executor() {
  stop_delegates();
  std::destroy(heap_.begin(), heap_.end());
}

Status Executor::load(const plan::Plan& plan, std::span<const std::byte> weights, std::span<std::byte> state,
                      const Environment& environment) {
  plan_ = &plan;
  environment_ = &environment;
  RL_REQUIRE(static_cast<int64_t>(state.size()) >= plan.state_bytes(), kFailure, "the state needs {} bytes",
             plan.state_bytes());
  weights_.borrow(weights.data(), weights.size());
  state_.borrow(state.data(), state.size());
  for (const plan::InitialState* part : *plan.initial_state()) {
    RL_REQUIRE(part->weights_offset() + part->bytes() <= weights_.bytes(), kFormat,
               "the initial state lies outside the weights");
  }

  Carver counter(nullptr);
  RL_TRY(lay_out(counter));
  RL_TRY(tables_.reserve(*environment.memory, counter.bytes()));
  Carver carver(tables_.data());
  RL_TRY(lay_out(carver));

  int64_t scratch_bytes = 0;
  for (uint32_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    current_step_ = index;
    if (kHasDelegates && step.kernel == &kDelegateKernel) {
      RL_TRY(start_delegate(index));
    } else if (step.kernel != nullptr && step.symbols == 0) {
      RL_TRY(bind_step(index));
    }
    if (step.has_work) scratch_bytes = std::max(scratch_bytes, step.scratch_bytes);
  }
  current_step_ = -1;
  // Both are asked for, so that memory of a fixed size learns all that is needed.
  const Status arena = arena_.reserve(*environment.memory, plan.arena_bytes());
  const Status scratch = scratch_.reserve(*environment.memory, scratch_bytes);
  return arena.ok() ? scratch : arena;
}

Status Executor::lay_out(Carver& carver) {
  heap_ = carver.take<Block>(plan_->heap_slots());
  inputs_ = carver.take<Block>(plan_->inputs()->size());
  outputs_ = carver.take<Block>(plan_->outputs()->size());
  symbols_ = carver.take<std::optional<int64_t>>(plan_->symbols()->size());
  sizes_ = carver.take<Size>(plan_->sizes()->size());
  views_ = carver.take<Operand>(plan_->views()->size());
  steps_ = carver.take<Step>(plan_->steps()->size());
  evaluate_sizes();
  for (uint32_t index = 0; index < views_.size(); ++index)
    connect(*plan_->views()->Get(index), views_[index]);
  for (uint32_t index = 0; index < plan_->steps()->size(); ++index) {
    const plan::Kernel* action = plan_->steps()->Get(index)->action_as_Kernel();
    Step unused;
    current_step_ = index;
    if (action != nullptr) RL_TRY(lay_out_step(carver, *action, carver.counting() ? unused : steps_[index]));
  }
  current_step_ = -1;
  return {};
}

Status Executor::lay_out_step(Carver& carver, const plan::Kernel& action, Step& step) {
  const std::string_view name = text_of(action.name());
  step.kernel = kHasDelegates && name == kDelegateKernel.name ? &kDelegateKernel
                                                              : find_operator(environment_->operators, name);
  RL_REQUIRE(step.kernel != nullptr || kernels::kSelected.empty(), kUnsupported,
             "this build leaves out the kernel '{}'; add the model to the MODELS of rushlight_add_runtime",
             name);
  RL_REQUIRE(
      step.kernel != nullptr, kUnsupported,
      "there is no kernel '{}'; if it is a custom one, register it from C++, and if not, upgrade Rushlight",
      name);
  const kernels::Arity arity = step.kernel->arity;
  const auto& inputs = *action.inputs();
  const auto& outputs = *action.outputs();
  RL_REQUIRE(inputs.size() <= arity.inputs && outputs.size() <= arity.outputs, kUnsupported,
             "kernel '{}' has operands that this release lacks; upgrade Rushlight", name);
  RL_REQUIRE(outputs.size() > 0 && inputs.size() >= arity.required_inputs &&
                 std::count(inputs.data(), inputs.data() + arity.required_inputs, -1) == 0,
             kFormat, "kernel '{}' lacks an operand", name);

  step.state = carver.take<std::byte>(step.kernel->state_bytes).data();
  const auto tensors_of = [&](const flatbuffers::Vector<int32_t>& views) {
    const std::span<Tensor*> tensors = carver.take<Tensor*>(views.size());
    for (uint32_t i = 0; i < tensors.size(); ++i) {
      if (views[i] < 0) continue;
      tensors[i] = &views_[views[i]];
      step.symbols |= symbols_of_view(views[i]);
    }
    return tensors;
  };
  step.operands = {tensors_of(inputs), tensors_of(outputs)};
  step.attributes = carver.take<kernels::Attribute>(action.attributes()->size());
  for (uint32_t i = 0; i < action.attributes()->size(); ++i) {
    const plan::Attribute& attribute = *action.attributes()->Get(i);
    const std::span<int64_t> integers = carver.take<int64_t>(length_of(attribute.integers()));
    if (carver.counting()) continue;
    step.attributes[i] = {
        .name = text_of(attribute.name()), .integers = integers, .text = text_of(attribute.text())};
    if (length_of(attribute.reals()) > 0)
      step.attributes[i].reals = {attribute.reals()->data(), attribute.reals()->size()};
    step.symbols |= symbols_of(attribute.integers());
  }
  return {};
}

void Executor::connect(const plan::View& view, Operand& operand) const {
  const plan::Buffer& buffer = *plan_->buffers()->Get(view.buffer());
  operand.dtype = DType{view.dtype()};
  operand.rank = static_cast<int>(view.sizes()->size());
  operand.can_grow = buffer.region() == plan::Region::Heap;
  switch (buffer.region()) {
    case plan::Region::Constant: operand.block = &weights_; break;
    case plan::Region::State: operand.block = &state_; break;
    case plan::Region::Arena: operand.block = &arena_; break;
    case plan::Region::Heap: operand.block = &heap_[buffer.index()]; break;
    case plan::Region::Input: operand.block = &inputs_[buffer.index()]; break;
    case plan::Region::Output: operand.block = &outputs_[buffer.index()]; break;
  }
}

Executor::SymbolSet Executor::symbols_of(const flatbuffers::Vector<uint32_t>* sizes) const {
  SymbolSet symbols = 0;
  for (uint32_t i = 0; i < length_of(sizes); ++i) symbols |= sizes_[sizes->Get(i)].symbols;
  return symbols;
}

Executor::SymbolSet Executor::symbols_of_view(uint32_t view) const {
  const plan::View& entry = *plan_->views()->Get(view);
  return symbols_of(entry.sizes()) | symbols_of(entry.strides()) | sizes_[entry.offset()].symbols |
         sizes_[format::buffer_of(*plan_, view).bytes()].symbols;
}

void Executor::write_initial_state() {
  forget_kept_state();
  for (const plan::InitialState* part : *plan_->initial_state()) {
    std::copy_n(weights_.data() + part->weights_offset(), part->bytes(),
                state_.data() + part->state_offset());
  }
}

}  // namespace rushlight::runtime
