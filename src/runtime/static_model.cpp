#include "runtime/static_model.h"

#include <memory>
#include <utility>

#include "format/checksum.h"
#include "kernels/selection.h"

namespace rushlight::runtime {
namespace {

constexpr int64_t kLoopBudget = 10'000'000;

template <class T>
Status make(Memory& memory, size_t count, std::span<T>& made) {
  T* first = reinterpret_cast<T*>(memory.allocate(count * sizeof(T)));
  RL_REQUIRE(first != nullptr, kFailure, "out of memory");
  std::uninitialized_value_construct_n(first, count);
  made = {first, count};
  return {};
}

Status open(std::span<const std::byte> program, const void* arena, format::Container& container) {
  RL_REQUIRE(program.data() != nullptr && arena != nullptr, kInput, "the program or the arena is NULL");
  RL_TRY(container.open(program));
  RL_REQUIRE(container.plan(0).weights_id() == 0, kUnsupported,
             "its weights were saved apart; save it as one file");
  return format::verify_weights(container.plan(0), container.weights());
}

}  // namespace

Status StaticModel::load(const format::Container& container, std::span<std::byte> arena,
                         std::span<const Delegate* const> delegates, StaticModel*& model, int64_t& needed) {
  model = nullptr;
  FixedMemory memory(arena);
  Status status = failure(ErrorKind::kFailure, "out of memory");
  if (std::byte* place = memory.allocate(sizeof(StaticModel))) {
    model = new (place) StaticModel(container, memory);
    model->environment_.delegates = delegates;
    status = model->load_methods();
    memory = model->memory_;
    if (!status.ok()) std::exchange(model, nullptr)->destroy();
  }
  needed = static_cast<int64_t>(memory.used()) + memory.refused();
  RL_REQUIRE(memory.refused() == 0, kFailure,
             "the arena has {} bytes, but the model needs at least {}; `rushlight inspect` gives a size that "
             "is enough",
             arena.size(), needed);
  return status;
}

Status StaticModel::load_methods() {
  environment_.memory = &memory_;
  environment_.operators = all_operators();
  environment_.microkernels = kernels::kMicrokernels_portable;
  environment_.saves_memory = true;
  environment_.loop_budget = kLoopBudget;
  size_t most_inputs = 0;
  for (size_t method = 0; method < container_.method_count(); ++method)
    most_inputs = std::max<size_t>(most_inputs, container_.plan(method).inputs()->size());
  RL_TRY(make(memory_, most_inputs, inputs_));
  RL_TRY(make(memory_, container_.method_count(), executors_));
  RL_TRY(state_.reserve(memory_, container_.plan(0).state_bytes()));
  for (size_t method = 0; method < executors_.size(); ++method)
    RL_TRY(executors_[method].load(container_.plan(method), container_.weights(),
                                   {state_.data(), static_cast<size_t>(state_.bytes())}, environment_));
  reset();
  return {};
}

rushlight_status StaticModel::run(size_t method, std::span<const rushlight_tensor> inputs,
                                  std::span<rushlight_tensor> outputs, rushlight_error* error) {
  return report(run(executors_[method], inputs, outputs), error);
}

Status StaticModel::run(Executor& executor, std::span<const rushlight_tensor> inputs,
                        std::span<rushlight_tensor> outputs) {
  environment_.cancelled = false;
  std::ranges::transform(inputs, inputs_.begin(), from_c);
  RL_TRY(executor.set_inputs(inputs_.first(inputs.size())));
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor given = from_c(outputs[index]);
    const Tensor& wanted = executor.output(index);
    if (!executor.wants_memory(index)) {
      RL_REQUIRE(given.data == nullptr, kInput, "the shape of output {} depends on data, so give it as NULL",
                 index);
      continue;
    }
    RL_REQUIRE(given.rank == wanted.rank && kernels::same_type(given, wanted) &&
                   (given.data != nullptr || wanted.element_count() == 0) && given.is_contiguous() &&
                   is_aligned(given),
               kInput, "output {} needs row-major memory for {}{}", index, wanted.dtype, wanted.shape());
    const auto overlaps = [&](const rushlight_tensor& other) { return overlap(given, from_c(other)); };
    RL_REQUIRE(std::ranges::none_of(inputs, overlaps) &&
                   std::ranges::none_of(outputs.first(index),
                                        [&](const rushlight_tensor& other) {
                                          return other.data != nullptr && overlaps(other);
                                        }),
               kInput, "output {} shares memory with another tensor", index);
    executor.set_output(index, given.data);
  }
  RL_TRY(executor.run());
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!executor.wants_memory(index)) outputs[index] = to_c(executor.output(index));
  }
  return {};
}

void StaticModel::reset() {
  environment_.generator.draws = 0;
  std::fill_n(state_.data(), state_.bytes(), std::byte{0});
  for (Executor& executor : executors_) executor.write_initial_state();
}

void StaticModel::destroy() { std::destroy(executors_.begin(), executors_.end()); }

}  // namespace rushlight::runtime

rushlight_status rushlight_load_static(const void* program, size_t size, void* arena, size_t arena_size,
                                       rushlight_model** model, rushlight_error* error) {
  using namespace rushlight;  // NOLINT(google-build-using-namespace)
  static constinit const Delegate* npu = nullptr;
  if constexpr (!kernels::kSelected.empty() && kernels::is_selected("ethos-u")) npu = &ethos_u_delegate();
  runtime::StaticModel* loaded = nullptr;
  int64_t needed = 0;
  format::Container container;
  Status status = runtime::open({static_cast<const std::byte*>(program), size}, arena, container);
  if (status.ok())
    status = runtime::StaticModel::load(container, {static_cast<std::byte*>(arena), arena_size},
                                        {&npu, npu != nullptr ? 1U : 0U}, loaded, needed);
  *model = loaded;
  return runtime::report(status, error);
}
