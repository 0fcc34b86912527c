#include "host/footprint.h"

#include "host/program.h"
#include "os/heap.h"
#include "runtime/static_model.h"
#include "steps/all.h"
#include "steps/external.h"

namespace rushlight::host {
namespace {

constexpr int64_t kLargestArena = 32 << 20;

/// Asks for the memory that the NPU's delegate does, and needs no driver.
class AbsentNpu final : public Delegate {
 public:
  std::string_view name() const override { return ethos_u_delegate().name(); }
  Status init(DelegateCall& call) const override { return ethos_u_delegate().init(call); }
  Status run(const DelegateCall& /*call*/) const override { return {}; }
};

}  // namespace

std::set<std::string> parts_used_by(const Program& program) {
  const format::Container& container = program.contents().container;
  std::set<std::string> names;
  for (size_t method = 0; method < container.method_count(); ++method) {
    for (const plan::Step* step : *container.plan(method).steps()) {
      const plan::Kernel* kernel = step->action_as_Kernel();
      if (kernel == nullptr) continue;
      names.insert(kernel->name()->str());
      for (const plan::Attribute* attribute : *kernel->attributes()) {
        const std::string_view name = format::text_of(attribute->name());
        if (name.ends_with(steps::WithKind::kKind.name) || name.ends_with(steps::Layer::kActivation.name) ||
            name == steps::Delegation::kBackend.name)
          names.emplace(format::text_of(attribute->text()));
        if (name == steps::IntegerLayer::kTable.name) names.emplace(steps::LookUp::kStep.name);
      }
    }
  }
  // These kernels are partly made of others' functions.
  const auto uses = [&](const steps::Definition& step) { return names.contains(std::string(step.name)); };
  if (uses(steps::Reduce::kStep) || uses(steps::FusedReduce::kStep)) names.insert({"add", "div", "mul"});
  if (uses(steps::Recurrence::kStep)) names.insert({"add", "sub", "mul", "sigmoid", "tanh"});
  if (uses(steps::BlockMatmul::kStep)) names.insert({"add", "mul"});
  if (uses(steps::CachedAttention::kStep)) names.insert({"add", "mul", "tanh"});
  if (uses(steps::Conv::kStep)) names.insert("mul");
  return names;
}

/// It is measured by loading. Tables of 32-bit pointers are a little smaller.
std::optional<int64_t> static_arena_bytes(const Program& program) {
  const Program::Contents& contents = program.contents();
  for (size_t method = 0; method < contents.container.method_count(); ++method) {
    if (contents.container.plan(method).symbols()->size() > 0 || contents.is_foreign()) return std::nullopt;
  }
  if (contents.container.plan(0).weights_id() != 0) return std::nullopt;
  const AbsentNpu npu;
  const Delegate* delegates[] = {&npu};
  for (int64_t size = kAlignment, needed = 0; size <= kLargestArena; size = 2 * needed) {
    const os::Allocation arena(size);
    runtime::StaticModel* model = nullptr;
    if (runtime::StaticModel::load(contents.container, {arena.data(), static_cast<size_t>(size)}, delegates,
                                   model, needed)
            .ok()) {
      model->destroy();
      // The arena may start anywhere.
      return needed + kAlignment;
    }
    if (needed <= size) break;
  }
  return std::nullopt;
}

}  // namespace rushlight::host
