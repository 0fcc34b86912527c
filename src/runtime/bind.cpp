// What an executor does when sizes change: it evaluates them, and checks every view and step against them.

#include "base/size_op.h"
#include "runtime/executor.h"

namespace rushlight::runtime {

using format::text_of;

void Executor::evaluate_sizes() {
  for (uint32_t index = 0; index < sizes_.size(); ++index) {
    const plan::Size& size = *plan_->sizes()->Get(index);
    const auto op = SizeOp{size.op()};
    if (op == SizeOp::kConstant) {
      sizes_[index] = {size.a(), 0};
    } else if (op == SizeOp::kSymbol) {
      sizes_[index] = {symbols_[size.a()], SymbolSet{1} << size.a() % 64};
    } else {
      const Size& a = sizes_[size.a()];
      const Size& b = sizes_[size.b()];
      sizes_[index] = {a.value && b.value ? apply(op, *a.value, *b.value) : std::nullopt,
                       a.symbols | b.symbols};
    }
  }
}

void Executor::set_symbol(uint32_t symbol, int64_t value) {
  if (symbols_[symbol] != value) changed_ |= SymbolSet{1} << symbol % 64;
  symbols_[symbol] = value;
}

void Executor::apply_symbols() {
  if (changed_ == 0) return;
  evaluate_sizes();
  for (Step& step : steps_) step.bound = step.bound && (step.symbols & changed_) == 0;
  changed_ = 0;
}

Status Executor::value_of(uint32_t size, int64_t& value) const {
  RL_REQUIRE(sizes_[size].value.has_value(), kInput, "a size overflows, or is divided by zero");
  value = *sizes_[size].value;
  return {};
}

Status Executor::bind(const plan::View& entry, Operand& operand) const {
  const plan::Buffer& buffer = *plan_->buffers()->Get(entry.buffer());
  int64_t offset = 0;
  int64_t bytes = 0;
  RL_TRY(value_of(entry.offset(), offset));
  RL_TRY(value_of(buffer.bytes(), bytes));
  for (int axis = 0; axis < operand.rank; ++axis) {
    RL_TRY(value_of(entry.sizes()->Get(axis), operand.sizes[axis]));
    RL_TRY(value_of(entry.strides()->Get(axis), operand.strides[axis]));
  }
  RL_REQUIRE(is_valid_shape(operand.shape()) && 0 <= bytes && bytes <= kMaxCount, kInput,
             "a tensor cannot have the shape {}", operand.shape());
  // Strides that are never followed are not checked, so kernels must not see them.
  const bool empty = operand.element_count() == 0;
  for (int axis = 0; axis < operand.rank; ++axis) {
    if (empty || operand.sizes[axis] == 1) operand.strides[axis] = 0;
  }
  const int element_bytes = size_of(operand.dtype);
  RL_REQUIRE(lies_within(operand.shape(), operand.strides, offset, bytes / element_bytes), kInput,
             "a view of shape {} reaches outside its tensor", operand.shape());
  operand.start = buffer.offset() + (empty ? 0 : offset * element_bytes);
  operand.buffer_end = buffer.offset() + bytes;
  return {};
}

Status Executor::bind_attribute(const plan::Kernel& action, const Step& step, uint32_t attribute) const {
  const std::span<const int64_t> integers = step.attributes[attribute].integers;
  for (uint32_t k = 0; k < integers.size(); ++k)
    RL_TRY(
        value_of(action.attributes()->Get(attribute)->integers()->Get(k), const_cast<int64_t&>(integers[k])));
  return {};
}

Status Executor::bind_step(uint32_t index) {
  const plan::Kernel& action = *plan_->steps()->Get(index)->action_as_Kernel();
  Step& step = steps_[index];
  for (const auto* views : {action.inputs(), action.outputs()}) {
    for (int32_t view : *views) {
      if (view >= 0) RL_TRY(bind_view(view));
    }
  }
  for (uint32_t i = 0; i < step.attributes.size(); ++i) RL_TRY(bind_attribute(action, step, i));

  const kernels::Threads* threads = environment_->threads;
  kernels::Binding binding{step.operands, step.attributes, environment_->microkernels,
                           threads != nullptr ? threads->count() : 1, environment_->saves_memory};
  RL_TRY(step.kernel->bind(*step.kernel, step.state, binding));
  for (const kernels::Attribute& attribute : step.attributes) {
    RL_REQUIRE(attribute.read, kUnsupported,
               "kernel '{}' has no argument '{}' in this release; upgrade Rushlight", step.kernel->name,
               attribute.name);
  }
  step.has_work =
      std::ranges::any_of(step.operands.outputs, [](const Tensor* out) { return out->element_count() > 0; });
  step.scratch_bytes = binding.scratch_bytes.ok() ? binding.scratch_bytes.value() : kInt64Max;
  step.bound = true;
  return {};
}

Status Executor::set_inputs(std::span<const Tensor> inputs) {
  inputs_set_ = false;
  current_step_ = -1;
  RL_REQUIRE(inputs.size() == inputs_.size(), kInput, "got {} inputs, but the model wants {}", inputs.size(),
             inputs_.size());
  for (uint32_t index = 0; index < inputs.size(); ++index) {
    const plan::Port& port = *plan_->inputs()->Get(index);
    const Tensor& given = inputs[index];
    const Tensor& wanted = views_[port.view()];
    RL_REQUIRE(0 <= given.rank && given.rank <= kMaxRank && is_valid_shape(given.shape()), kInput,
               "input '{}' has no valid shape", text_of(port.name()));
    RL_REQUIRE(given.dtype != DType::kFloat64 || wanted.dtype != DType::kFloat32, kInput,
               "input '{}' is float64, but the model wants float32; in NumPy, give x.astype('float32')",
               text_of(port.name()));
    RL_REQUIRE(given.dtype == wanted.dtype, kInput, "input '{}' is {}, but the model wants {}",
               text_of(port.name()), given.dtype, wanted.dtype);
    RL_REQUIRE(given.rank == wanted.rank, kInput, "input '{}' has shape {}, but the model wants {}",
               text_of(port.name()), given.shape(), text_of(port.shape_text()));
  }
  for (uint32_t index = 0; index < symbols_.size(); ++index) {
    const plan::Symbol& symbol = *plan_->symbols()->Get(index);
    if (symbol.input() >= 0) RL_TRY(take_symbol(index, inputs[symbol.input()]));
  }
  apply_symbols();
  for (uint32_t index = 0; index < inputs.size(); ++index) RL_TRY(take_input(index, inputs[index]));
  for (uint32_t index = 0; index < outputs_.size(); ++index) {
    outputs_[index].borrow(nullptr, 0);
    if (wants_memory(index)) RL_TRY(bind_view(plan_->outputs()->Get(index)->view()));
  }
  inputs_set_ = true;
  return {};
}

Status Executor::take_symbol(uint32_t index, const Tensor& given) {
  const plan::Symbol& symbol = *plan_->symbols()->Get(index);
  const std::string_view name = text_of(plan_->inputs()->Get(symbol.input())->name());
  RL_REQUIRE(symbol.axis() < given.shape().size(), kFormat, "symbol '{}' names an axis that input '{}' lacks",
             text_of(symbol.name()), name);
  const int64_t scaled = given.sizes[symbol.axis()] - symbol.offset();
  const int64_t value = scaled / symbol.scale();
  const auto length_at = [&](int64_t bound) {
    return (Checked(bound) * symbol.scale() + symbol.offset()).value();
  };
  RL_REQUIRE(scaled % symbol.scale() == 0, kInput,
             "input '{}' has shape {}, but the model wants axis {} to be {} plus a multiple of {}", name,
             given.shape(), symbol.axis(), symbol.offset(), symbol.scale());
  RL_REQUIRE(value >= symbol.low() || symbol.high() != kInt64Max, kInput,
             "input '{}' has shape {}, but the model wants axis {} to be at least {}", name, given.shape(),
             symbol.axis(), length_at(symbol.low()));
  RL_REQUIRE(symbol.low() <= value && value <= symbol.high(), kInput,
             "input '{}' has shape {}, but the model wants axis {} in the range {} to {}", name,
             given.shape(), symbol.axis(), length_at(symbol.low()), length_at(symbol.high()));
  set_symbol(index, value);
  return {};
}

Status Executor::take_input(uint32_t index, const Tensor& given) {
  const plan::Port& port = *plan_->inputs()->Get(index);
  const std::string_view name = text_of(port.name());
  RL_TRY(bind_view(port.view()));
  const Tensor& wanted = views_[port.view()];
  if (!kernels::same_shape(given, wanted)) {
    return symbols_of_view(port.view()) == 0
               ? failure(ErrorKind::kInput, "input '{}' has shape {}, but the model wants {}", name,
                         given.shape(), wanted.shape())
               : failure(ErrorKind::kInput,
                         "input '{}' has shape {}, but the model wants {}, which here is {}", name,
                         given.shape(), text_of(port.shape_text()), wanted.shape());
  }
  RL_REQUIRE(
      given.element_count() == 0 || (given.data != nullptr && given.is_contiguous() && is_aligned(given)),
      kInput, "input '{}' must have data that is contiguous and aligned", name);
  inputs_[index].borrow(given.data, given.byte_count());
  return {};
}

}  // namespace rushlight::runtime
