// What an executor does on every call.

#include "runtime/executor.h"

namespace rushlight::runtime {

bool Executor::wants_memory(size_t output) const {
  return format::buffer_of(*plan_, plan_->outputs()->Get(output)->view()).region() == plan::Region::Output;
}

const Tensor& Executor::output(size_t output) const { return views_[plan_->outputs()->Get(output)->view()]; }

void Executor::set_output(size_t output, void* data) {
  outputs_[output].borrow(data, data != nullptr ? this->output(output).byte_count() : 0);
}

const plan::Origin* Executor::failed_origin() const {
  const int32_t origin = current_step_ >= 0 ? plan_->steps()->Get(current_step_)->origin() : -1;
  return origin >= 0 ? plan_->origins()->Get(origin) : nullptr;
}

Status Executor::run() {
  RL_REQUIRE(inputs_set_, kInput, "the inputs have not been set");
  inputs_set_ = false;
  loop_rounds_ = 0;
  // Methods share their state, but not their delegates' memory.
  if (Executor* keeper = environment_->state_keeper; kHasDelegates && keeper != nullptr && keeper != this) {
    RL_TRY(keeper->store_kept_state());
    keeper->forget_kept_state();
  }
  StepHook* hook = environment_->hook;
  if (hook != nullptr) hook->before(*this, StepHook::kWholeRun);
  RL_TRY(run_steps(0, steps_.size()));
  if (hook != nullptr) hook->after(*this, StepHook::kWholeRun);
  current_step_ = -1;
  for (uint32_t index = 0; index < outputs_.size(); ++index) {
    if (wants_memory(index)) continue;
    const uint32_t view = plan_->outputs()->Get(index)->view();
    RL_TRY(bind_view(view));
    RL_TRY(locate(views_[view]));
  }
  return {};
}

Status Executor::locate(Operand& operand) const {
  if (operand.buffer_end > operand.block->bytes()) [[unlikely]] {
    RL_REQUIRE(operand.can_grow, kFormat, "a buffer lies outside its memory");
    RL_TRY(operand.block->reserve(*environment_->memory, operand.buffer_end));
  }
  operand.data = operand.block->data() + operand.start;
  return {};
}

Status Executor::run_steps(uint32_t begin, uint32_t end) {
  for (uint32_t next = begin; next < end;) {
    const uint32_t index = next++;
    current_step_ = index;
    RL_REQUIRE(!environment_->must_stop(), kFailure, "the run was cancelled");
    RL_TRY(steps_[index].kernel != nullptr ? run_kernel(index) : run_control(index, next));
  }
  return {};
}

Status Executor::run_kernel(uint32_t index) {
  const Step& step = steps_[index];
  if (!step.bound) RL_TRY(bind_step(index));
  if (!step.has_work) return {};
  RL_TRY(scratch_.reserve(*environment_->memory, step.scratch_bytes));
  for (const auto& tensors : {step.operands.inputs, step.operands.outputs}) {
    for (Tensor* tensor : tensors) {
      if (tensor != nullptr) RL_TRY(locate(static_cast<Operand&>(*tensor)));
    }
  }
  StepHook* hook = environment_->hook;
  kernels::Call call(step.operands, environment_->threads, scratch_.data());
  call.generator = &environment_->generator;
  call.batch = environment_->batch;
  if (hook != nullptr) hook->before(*this, index);
  step.kernel->run(step.state, call);
  if (!call.status().ok()) return call.status();
  extent_ = call.extent;
  if (hook != nullptr) hook->after(*this, index);
  return {};
}

Status Executor::look_at(const plan::View& view, Tensor& seen) const {
  Operand operand;
  connect(view, operand);
  operand.can_grow = false;
  RL_TRY(bind(view, operand));
  RL_TRY(locate(operand));
  seen = operand;
  return {};
}

template <class T>
Status Executor::read_number(uint32_t view, T& number) {
  RL_TRY(bind_view(view));
  RL_TRY(locate(views_[view]));
  number = *views_[view].as<T>();
  return {};
}

Status Executor::run_control(uint32_t index, uint32_t& next) {
  const plan::Step& step = *plan_->steps()->Get(index);
  if (const plan::If* branch = step.action_as_If()) {
    uint8_t condition = 0;
    RL_TRY(read_number(branch->condition(), condition));
    const uint32_t middle = next + branch->then_steps();
    next = middle + branch->else_steps();
    return condition != 0 ? run_steps(index + 1, middle) : run_steps(middle, next);
  }
  if (const plan::While* loop = step.action_as_While()) {
    next += loop->condition_steps() + loop->body_steps();
    return run_loop(index, *loop);
  }
  int64_t value = 0;
  if (const plan::Read* read = step.action_as_Read()) {
    const plan::Symbol& symbol = *plan_->symbols()->Get(read->symbol());
    RL_TRY(read_number(read->view(), value));
    RL_REQUIRE(value >= symbol.low(), kInput, "{} is {}, but must be at least {}",
               format::text_of(symbol.name()), value, symbol.low());
    RL_REQUIRE(value <= symbol.high(), kInput, "{} is {}, but must be at most {}",
               format::text_of(symbol.name()), value, symbol.high());
    set_symbol(read->symbol(), value);
    apply_symbols();
    return {};
  }
  const plan::Check& check = *step.action_as_Check();
  RL_TRY(value_of(check.condition(), value));
  RL_REQUIRE(value != 0, kInput, "{}", format::text_of(check.message()));
  return {};
}

Status Executor::run_loop(uint32_t index, const plan::While& loop) {
  const uint32_t body = index + 1 + loop.condition_steps();
  while (true) {
    uint8_t condition = 0;
    RL_TRY(run_steps(index + 1, body));
    current_step_ = index;
    RL_TRY(read_number(loop.condition(), condition));
    if (condition == 0) return {};
    RL_REQUIRE(!environment_->must_stop(), kFailure, "the run was cancelled");
    RL_REQUIRE(++loop_rounds_ <= environment_->loop_budget, kInput,
               "a loop is still running after its budget of {} rounds; raise loop_budget if it is meant to",
               environment_->loop_budget);
    RL_TRY(run_steps(body, body + loop.body_steps()));
  }
}

}  // namespace rushlight::runtime
