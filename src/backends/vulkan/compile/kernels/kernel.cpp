#include "backends/vulkan/compile/kernels/kernel.h"

namespace rushlight::vulkan {

using compiler::View;

Kernel::Kernel(const compiler::Schedule& schedule, const compiler::Step& step, Answers answers,
               bool otherwise, std::optional<int64_t> most_bindings)
    : step(step), schedule_(schedule), answers_(std::move(answers)), otherwise_(otherwise) {
  assign_bindings(most_bindings);
}

void Kernel::assign_bindings(std::optional<int64_t> most) {
  Ints buffers;
  for (const View& view : step.outputs + step.inputs) {
    if (view.buffer >= 0 && !buffers.contains(view.buffer)) buffers.push_back(view.buffer);
  }
  Ints sharing;
  if (most && buffers.size() > *most) {
    const auto size_of = [this](int64_t buffer) { return schedule_.buffers[buffer].bytes.example(); };
    std::ranges::stable_sort(buffers.begin() + step.outputs.size(), buffers.end(), std::greater(), size_of);
    sharing = buffers.from(*most - 1);
    buffers = buffers.before(*most - 1);
    std::ranges::sort(sharing);
  }
  for (const int64_t buffer : buffers) bindings_[buffer] = {binding_count_++, 0};
  if (sharing.empty()) return;
  Size offset = 0;
  for (const int64_t buffer : sharing) {
    bindings_[buffer] = {binding_count_, offset};
    offset = offset + ceil_div(max(schedule_.buffers[buffer].bytes, 1), kBufferUnit) * kBufferUnit;
  }
  attributes_.set({DispatchStep::kSharedBinding, binding_count_++});
}

Accessor Kernel::accessor_of(const View& view) {
  if (view.dtype == DType::kFloat64 || view.dtype == DType::kComplex64)
    unsupported("the GPU has no {}", name_of(view.dtype));
  const auto& [binding, bytes_before] = bindings_.at(view.buffer);
  View moved = view;
  moved.offset = view.offset + floor_div(bytes_before, size_of(view.dtype));
  return {*this, moved, static_cast<uint32_t>(binding),
          std::ranges::count(step.outputs, view.buffer, &View::buffer) > 0,
          schedule_.buffers[view.buffer].region};
}

List<Accessor> Kernel::inputs(int64_t first) {
  return ir::range(first, step.inputs.size()).map([this](int64_t index) { return input(index); });
}

bool Kernel::ask() {
  if (asked_ == answers_.size()) answers_.push_back(otherwise_);
  return answers_.at(asked_++);
}

bool Kernel::may_use(Feature feature) {
  if (!features_.contains(feature)) features_[feature] = ask();
  if (feature == Feature::kManyRegisters && features_[feature])
    attributes_.set({DispatchStep::kIsLarge, true});
  return features_[feature];
}

bool Kernel::may_use_matrices(int64_t side, int64_t subgroup_size, const Size& condition) {
  if (!ask()) return false;
  attributes_.set({DispatchStep::kCondition, condition});
  attributes_.set({DispatchStep::kMatrices, Ints{side, subgroup_size}});
  return true;
}

bool Kernel::may_assume(const Size& condition) {
  if (condition.is_constant()) return condition != 0;
  if (!ask()) return false;
  attributes_.set({DispatchStep::kCondition, attributes_.size(DispatchStep::kCondition) * condition});
  return true;
}

Kernel::Invocation Kernel::launch(const Size& groups, int64_t local_size) {
  attributes_.set({DispatchStep::kGroups, groups});
  local_size_ = local_size;
  const auto is_state = [this](const View& view) {
    return schedule_.buffers[view.buffer].region == plan::Region::Input;
  };
  if (std::ranges::any_of(step.outputs, is_state)) {
    has_fault_ = true;
    const Id kind = module_.impure(spv::OpAtomicLoad, module_.word_type(),
                                   {fault_word(0), module_.atomic_scope(), module_.word(0)});
    has_failed_before_ = !equal(Scalar(Scalar::kInt, kind), 0);
  }
  const Scalar first(Scalar::kInt, module_.first_group());
  return {first + Scalar(Scalar::kInt, module_.built_in(spv::BuiltInWorkgroupId, 3)),
          Scalar(Scalar::kInt, module_.built_in(spv::BuiltInLocalInvocationIndex, 1))};
}

void Kernel::for_each(const Size& count, FunctionRef<void(Scalar)> body) {
  const auto [group, local] = launch(ceil_div(count, kGroupSize), kGroupSize);
  const Scalar index = group * kGroupSize + local;
  when(divides(kGroupSize, count) ? Scalar(true) : is_below(index, count), [&] { body(index); });
}

void Kernel::fail_if(Scalar condition, Fault::Kind kind, Scalar value, Scalar limit) {
  if (condition.is(0)) return;
  has_fault_ = true;
  const Scalar is_first = condition & equal(fault_[0].get(), 0);
  const std::array words{Scalar(static_cast<int>(kind)), value, limit};
  for (size_t i = 0; i < words.size(); ++i) {
    if (!words[i].is(0)) fault_[i].set(where(is_first, words[i], fault_[i].get()));
  }
}

Scalar Kernel::checked_index(Scalar index, const Size& size) {
  const Scalar is_inside = is_below(index, size);
  fail_if(!is_inside, Fault::kIndex, index, size);
  return where(is_inside, index, 0);
}

Scalar Kernel::convert(Scalar x, DType dtype) {
  if (is_float(dtype)) return to_float(x);
  if (dtype == DType::kBool) return to_int(x.kind == Scalar::kBool ? x : !equal(x, 0));
  // PyTorch leaves open what a number that is not finite becomes.
  if (dtype == DType::kInt64 && x.kind == Scalar::kFloat)
    fail_if(is_finite(x) & (abs(x) >= 0x1p31), Fault::kWideInteger);
  return to_int(x);
}

Id Kernel::fault_word(uint32_t index) {
  return module_.pure(spv::OpAccessChain,
                      module_.pointer_to(module_.word_type(), spv::StorageClassStorageBuffer),
                      {module_.buffer(binding_count_, 1, true), module_.word(0), module_.word(index)});
}

void Kernel::report_fault() {
  const Scalar kind = fault_[0].get();
  when(kind > 0, [&] {
    const Id zero = module_.word(0);
    const Id earlier = module_.impure(spv::OpAtomicCompareExchange, module_.word_type(),
                                      {fault_word(0), module_.atomic_scope(), zero, zero, kind.id, zero});
    when(equal(Scalar(Scalar::kInt, earlier), 0), [&] {
      for (const uint32_t i : {1, 2}) module_.emit(spv::OpStore, {fault_word(i), fault_[i].get().id});
      module_.emit(spv::OpStore, {fault_word(3), module_.task_number()});
    });
  });
  attributes_.set({DispatchStep::kFaultBinding, binding_count_++});
}

Kernel::Form Kernel::finish() {
  if (has_fault_) report_fault();
  Ints bindings;
  for (const View& view : step.inputs + step.outputs) {
    if (view.buffer >= 0) bindings.push_back(bindings_.at(view.buffer).first);
  }
  attributes_.set({DispatchStep::kBindings, bindings});
  attributes_.set({DispatchStep::kConstants, module_.push_constants()});
  attributes_.set({DispatchStep::kWork, module_.work() * local_size_});
  return {module_.finish(local_size_), attributes_, binding_count_, has_fault_, module_.trips(), answers_};
}

}  // namespace rushlight::vulkan
