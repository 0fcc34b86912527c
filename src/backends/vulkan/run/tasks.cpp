#include "backends/vulkan/run/tasks.h"

#include <map>
#include <set>

#include "base/text.h"
#include "base/throw.h"

namespace rushlight::vulkan {
namespace {

constexpr int64_t kMostBindings = 32;

void expect(bool is_whole) {
  if (!is_whole) malformed("a partition for the GPU is damaged");
}

host::Sizes sizes_for(const plan::Plan& plan, std::span<const int64_t> symbols) {
  expect(symbols.size() == plan.symbols()->size());
  return {plan, {symbols.begin(), symbols.end()}};
}

}  // namespace

Tasks::Tasks(const format::Container& payload, std::span<const int64_t> symbols,
             FunctionRef<std::string(const Task&)> obstacle)
    : plan(payload.plan(0)), weights_(payload.weights()), sizes_(sizes_for(plan, symbols)) {
  for (const plan::Buffer* buffer : *plan.buffers()) {
    const int64_t bytes = size(buffer->bytes());
    if (bytes < 0 || bytes > kMaxCount) fail(ErrorKind::kInput, "a tensor cannot have {} bytes", bytes);
    expect(buffer->region() != plan::Region::State &&
           (buffer->region() != plan::Region::Constant || buffer->offset() + bytes <= std::ssize(weights_)));
    places.push_back({buffer->region(), bytes});
  }

  fault = places.size();
  places.push_back({plan::Region::Input, sizeof(Fault)});

  std::optional<Task> chosen;
  std::string refusal;
  for (uint32_t index = 0; index < plan.steps()->size(); ++index) {
    if (const plan::Check* check = plan.steps()->Get(index)->action_as_Check()) {
      if (size(check->condition()) == 0) fail(ErrorKind::kInput, "{}", format::text_of(check->message()));
      continue;
    }
    const plan::Kernel* step = plan.steps()->Get(index)->action_as_Kernel();
    expect(step != nullptr);
    if (!chosen && integer(*step, DispatchStep::kCondition) != 0) {
      Task task = read(index);
      refusal = task.is_users ? "" : obstacle(task);
      if (refusal.empty()) chosen = std::move(task);
    }
    if (integer(*step, {DispatchStep::kHasNextForm.name}) != 0) continue;
    if (!chosen) unsupported("this GPU can run no form of a kernel: {}", refusal);
    chosen->step = index;
    add(*std::exchange(chosen, std::nullopt));
  }

  for (const plan::Label* label : *plan.labels()) {
    const auto task = std::ranges::lower_bound(all, label->step(), {}, &Task::step);
    Place& place = places[label->view()->buffer()];
    if (place.last >= 0) place.last = std::max<int64_t>(place.last, task - all.begin());
  }
  for (const auto* ports : {plan.inputs(), plan.outputs()}) {
    for (const plan::Port* port : *ports) {
      Place& place = places[operand(*port).buffer];
      place.first = 0;
      place.last = std::ssize(all);
    }
  }
}

int64_t Tasks::size(uint32_t number) const {
  const std::optional<int64_t> value = sizes_[number];
  if (!value) fail(ErrorKind::kInput, "a size overflows, or is divided by zero");
  return *value;
}

std::vector<int64_t> Tasks::integers(const plan::Kernel& step, std::string_view name) const {
  std::vector<int64_t> values;
  for (const plan::Attribute* attribute : *step.attributes()) {
    if (format::text_of(attribute->name()) != name || attribute->integers() == nullptr) continue;
    for (const uint32_t number : *attribute->integers()) values.push_back(size(number));
  }
  return values;
}

int64_t Tasks::integer(const plan::Kernel& step, steps::Integer key) const {
  const std::vector<int64_t> values = integers(step, key.name);
  return values.empty() ? key.otherwise : values[0];
}

Operand Tasks::operand(const plan::View& view) const {
  const std::optional<Tensor> x = sizes_.tensor_of(view);
  if (!x || !is_valid_shape(x->shape()))
    fail(ErrorKind::kInput, "a tensor cannot have the shape {}", sizes_.text_of(view));
  const Operand found{*x, view.buffer(), size(view.offset())};
  if (!lies_within(x->shape(), x->strides, found.offset, places[found.buffer].bytes / size_of(x->dtype)))
    fail(ErrorKind::kInput, "a view of shape [{}] reaches outside its tensor", join(x->shape()));
  return found;
}

Task Tasks::read(uint32_t index) const {
  const plan::Kernel& step = *plan.steps()->Get(index)->action_as_Kernel();
  const std::string_view name = format::text_of(step.name());
  if (name != DispatchStep::kStep.name && name != ShaderStep::kStep.name)
    unsupported("the GPU has no step '{}' in this release; upgrade Rushlight", name);
  Task task{.is_users = name == ShaderStep::kStep.name};
  for (const auto* views : {step.inputs(), step.outputs()}) {
    for (const int32_t view : *views) {
      expect(view >= 0);
      task.operands.push_back(operand(*plan.views()->Get(view)));
    }
  }
  expect(step.inputs()->size() > 0 && places[task.operands[0].buffer].region == plan::Region::Constant);
  const uint32_t code = task.operands[0].buffer;
  task.code = weights_.subspan(plan.buffers()->Get(code)->offset(), places[code].bytes);
  expect(plan.buffers()->Get(code)->offset() % kAlignment == 0);
  task.operands.erase(task.operands.begin());
  task.first_written = step.inputs()->size() - 1;
  if (task.is_users) return task;

  task.is_large = integer(step, {DispatchStep::kIsLarge.name}) != 0;
  task.matrices = integers(step, DispatchStep::kMatrices.name);
  task.bindings = integers(step, DispatchStep::kBindings.name);
  task.shared_binding = integer(step, DispatchStep::kSharedBinding);
  task.fault_binding = integer(step, DispatchStep::kFaultBinding);
  task.constants = integers(step, DispatchStep::kConstants.name);
  task.groups = integer(step, DispatchStep::kGroups);
  task.work = std::max<int64_t>(integer(step, DispatchStep::kWork), 1);
  std::set<int64_t> used(task.bindings.begin(), task.bindings.end());
  expect(task.bindings.size() == task.operands.size() && !used.contains(task.fault_binding));
  if (task.fault_binding >= 0) used.insert(task.fault_binding);
  task.binding_count = std::ssize(used);
  expect(!used.empty() && *used.begin() == 0 && *used.rbegin() == task.binding_count - 1 &&
         task.binding_count <= kMostBindings && std::ssize(task.constants) + 2 <= kPushWords &&
         (task.matrices.empty() || task.matrices.size() == 2));
  for (const int64_t number : task.constants) {
    if (number != static_cast<int32_t>(number))
      fail(ErrorKind::kInput, "a size is {}, which is too large for the GPU's 32 bits", number);
  }
  expect(Checked(task.groups).within(0, INT32_MAX));
  return task;
}

void Tasks::add(Task task) {
  const int64_t now = std::ssize(all);
  std::set<uint32_t> sharing;
  for (size_t i = 0; i < task.operands.size(); ++i) {
    Place& place = places[task.operands[i].buffer];
    place.first = std::min(place.first, now);
    place.last = now;
    if (!task.is_users && task.bindings[i] == task.shared_binding) sharing.insert(task.operands[i].buffer);
  }
  if (!sharing.empty()) {
    Place shared{.region = plan::Region::Arena, .first = now, .last = now};
    for (const uint32_t buffer : sharing) shared.bytes += padded(places[buffer].bytes);
    task.shared_buffer = std::ssize(places);
    places.push_back(shared);
  }
  if (task.fault_binding >= 0) {
    places[fault].first = 0;
    places[fault].last = INT64_MAX;
  }
  all.push_back(std::move(task));
}

// In the order of their first use, each in the lowest gap that holds it.
int64_t Tasks::plan_arena(int64_t alignment, FunctionRef<bool(const Place&)> is_in_arena) {
  std::vector<Place*> waiting;
  for (Place& place : places) {
    if (place.last >= 0 && is_in_arena(place)) waiting.push_back(&place);
  }
  std::ranges::stable_sort(waiting, {}, &Place::first);
  std::map<int64_t, const Place*> living;
  int64_t end = 0;
  for (Place* place : waiting) {
    std::erase_if(living, [&](const auto& entry) { return entry.second->last < place->first; });
    for (const auto& [offset, other] : living) {
      if (place->offset + padded(place->bytes) <= offset) break;
      place->offset = round_up(offset + padded(other->bytes), alignment);
    }
    living[place->offset] = place;
    end = std::max(end, place->offset + padded(place->bytes));
    if (end > kMaxCount) fail(ErrorKind::kInput, "the tensors are too large for any GPU");
  }
  return end;
}

}  // namespace rushlight::vulkan
