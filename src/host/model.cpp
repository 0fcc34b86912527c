#include "host/model.h"

#include <random>

#include "base/letter_case.h"
#include "base/throw.h"
#include "io/arrays/array.h"
#include "os/files.h"
#include "os/platform.h"

namespace rushlight {
namespace {

/// Shows a tracer each value that a plan has a label for.
class LabelHook final : public runtime::StepHook {
 public:
  explicit LabelHook(Tracer& tracer) : tracer_(tracer) {}

  void before(const runtime::Executor& executor, uint32_t step) override {
    if (step != kWholeRun) return;
    labels_.clear();
    for (const plan::Label* label : *executor.plan().labels()) labels_.emplace(label->step(), label);
  }

  void after(const runtime::Executor& executor, uint32_t step) override {
    for (auto [entry, end] = labels_.equal_range(step); entry != end; ++entry) {
      const plan::Label& label = *entry->second;
      Tensor seen;
      if (!executor.look_at(*label.view(), seen).ok()) continue;
      // A value is skipped if there is no memory for its copy.
      static_cast<void>(without_throwing([&] {
        tracer_.value(format::text_of(label.name()),
                      io::copy_array("", seen, {label.scale(), label.zero_point()}).tensor);
      }));
    }
  }

 private:
  Tracer& tracer_;
  /// Of the run in progress, by step.
  std::multimap<uint32_t, const plan::Label*> labels_;
};

uint64_t fresh_seed() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

}  // namespace

const host::Isa& host::isa_from_environment() {
  const host::Isa* isa = nullptr;
  const Status status =
      host::choose_isa(lower_case(os::environment_variable("RUSHLIGHT_ISA").value_or("")), isa);
  if (!status.ok()) fail(status.kind(), "RUSHLIGHT_ISA: {}", status.message());
  return *isa;
}

void host::lend(runtime::Environment& environment, ThreadPool& pool, const ModelOptions& options) {
  environment.memory = &os::heap();
  environment.operators = runtime::all_operators();
  environment.microkernels = isa_from_environment().microkernels();
  environment.threads = pool.count() > 1 ? &pool : nullptr;
  environment.loop_budget = options.loop_budget;
  environment.tracer = options.tracer;
  environment.generator.seed = options.seed ? *options.seed : fresh_seed();
}

Model::Instance::Instance(Program loaded, const ModelOptions& options, const host::Extras& extras)
    : program(std::move(loaded)),
      isa(host::isa_from_environment()),
      operators(runtime::all_operators().begin(), runtime::all_operators().end()),
      delegates(options.delegates),
      gpu(options.gpu),
      memory(options.memory_limit != 0 ? options.memory_limit : os::machine_memory()),
      own_pool(extras.pool != nullptr
                   ? nullptr
                   : std::make_unique<host::ThreadPool>(
                         options.threads != 0 ? options.threads : host::ThreadPool::default_count())),
      pool(extras.pool != nullptr ? *extras.pool : *own_pool) {
  if (program.contents().is_foreign())
    unsupported("this program is for ExecuTorch's runtime; to run it here, save it and use open_program");
  if (options.loop_budget < 0)
    fail(ErrorKind::kInput, "loop_budget is {}, but cannot be negative", options.loop_budget);
  for (const auto& [name, function] : options.kernels)
    operators.push_back(&custom_operators.emplace_back(name, function));
  if (extras.kernel != nullptr) operators.push_back(extras.kernel);
  host::lend(environment, pool, options);
  if (!extras.microkernels.rows.empty()) environment.microkernels = extras.microkernels;
  environment.operators = operators;
  environment.delegates = delegates;
  environment.gpu = gpu;
  environment.memory = &memory;
  if (options.tracer != nullptr) label_hook = std::make_shared<LabelHook>(*options.tracer);
  environment.hook = label_hook.get();

  os::throw_if_changed(program.contents().weights);
  const format::Container& container = program.contents().container;
  Checked claimed = extras.is_state_lent ? 0 : container.plan(0).state_bytes();
  for (size_t index = 0; index < container.method_count(); ++index)
    claimed = claimed + container.plan(index).arena_bytes();
  memory.admit(claimed.ok() ? claimed.value() : kInt64Max, "the model");
  throw_if_failed(state.reserve(extras.is_state_lent ? os::heap() : memory, container.plan(0).state_bytes()));
  for (size_t index = 0; index < program.methods().size(); ++index)
    methods.emplace_back(program, index, std::span(state.data(), state.bytes()), environment, memory, mutex);
  if (!extras.is_state_lent) reset();
}

void Model::Instance::reset() {
  const std::lock_guard lock(mutex);
  os::throw_if_changed(program.contents().weights);
  environment.generator.draws = 0;
  std::fill_n(state.data(), state.bytes(), std::byte{0});
  for (host::LoadedMethod& method : methods) method.write_initial_state();
}

Model::Model(Program program, const ModelOptions& options)
    : instance_(std::make_unique<Instance>(std::move(program), options)) {}

Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

const Program& Model::program() const { return instance_->program; }
int Model::threads() const { return instance_->pool.count(); }
std::string_view Model::isa() const { return instance_->isa.name; }

Method& Model::method(std::string_view name) {
  return instance_->methods[host::find_method(program(), name)];
}

void Model::reset() { instance_->reset(); }

void Model::cancel() { instance_->environment.cancelled = true; }

}  // namespace rushlight
