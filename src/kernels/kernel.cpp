#include "kernels/kernel.h"

namespace rushlight::kernels {
namespace {

// Handing work to a spinning thread costs about a microsecond, so a task should take several.
constexpr int64_t kLeastTaskCost = 16384;
// More tasks than threads lets a fast core take over from a slow or interrupted one.
constexpr int64_t kTasksPerThread = 8;

constexpr Attribute kAbsent;

}  // namespace

const Attribute& Binding::find(const std::string_view& name) {
  for (Attribute& attribute : attributes) {
    if (attribute.name.size() != prefix.size() + name.size() || !attribute.name.starts_with(prefix) ||
        !attribute.name.ends_with(name))
      continue;
    attribute.read = true;
    return attribute;
  }
  return kAbsent;
}

bool Binding::get(const steps::Flag& key) {
  return get(steps::Integer{key.name, key.otherwise ? 1 : 0}) != 0;
}

int64_t Binding::get(const steps::Integer& key) {
  const std::span<const int64_t> values = find(key.name).integers;
  return values.empty() ? key.otherwise : values[0];
}

double Binding::get(const steps::Real& key) {
  const std::span<const double> values = find(key.name).reals;
  return values.empty() ? key.otherwise : values[0];
}

Scratch Binding::reserve(Checked bytes, int copies) {
  const Checked padded = bytes + (-bytes.value() & (kAlignment - 1));
  const Scratch place{scratch_bytes.value(), copies > 1 ? padded.value() : 0};
  scratch_bytes = scratch_bytes + padded * copies;
  return place;
}

void Call::for_tasks(int64_t tasks, Threads::Task task) const {
  if (threads_ != nullptr && tasks > 1) return threads_->run(tasks, task);
  for (int64_t index = 0; index < tasks; ++index) task(index, 0);
}

void Call::for_ranges(int64_t count, int64_t cost, Range range) const {
  if (count == 0) return;
  const int threads = this->threads();
  const int64_t least_items = ceil_div(kLeastTaskCost, std::clamp<int64_t>(cost, 1, kLeastTaskCost));
  int64_t tasks = std::min(count / least_items, threads * kTasksPerThread);
  if (threads == 1 || tasks <= 1) return range(0, count, 0);
  if (tasks > threads) tasks -= tasks % threads;
  for_tasks(tasks, [&](int64_t task, int thread) {
    range(count * task / tasks, count * (task + 1) / tasks, thread);
  });
}

}  // namespace rushlight::kernels
