#include <cstdlib>
#include <deque>

#include "base/text.h"
#include "base/throw.h"
#include "host/custom_kernel.h"
#include "host/heap.h"
#include "host/method.h"
#include "host/thread_pool.h"
#include "kernels/isa.h"

namespace rushlight {
namespace {

const kernels::Isa& isa_from_environment() {
  const char* forced = std::getenv("RUSHLIGHT_ISA");  // NOLINT(concurrency-mt-unsafe): we never set any.
  const kernels::Isa* isa = nullptr;
  const Status status = kernels::choose_isa(forced != nullptr ? forced : "", isa);
  if (!status.ok()) fail(status.kind(), "RUSHLIGHT_ISA: {}", status.message());
  return *isa;
}

}  // namespace

struct Model::Instance {
  Program program;
  const kernels::Isa& isa = isa_from_environment();
  std::deque<host::CustomOperator> custom_operators;
  std::vector<const kernels::Kernel*> operators;
  runtime::Environment environment;
  runtime::Block state;
  std::mutex turn;
  std::deque<host::LoadedMethod> methods;
  host::ThreadPool pool;

  Instance(Program program, int threads) : program(std::move(program)), pool(threads) {}
};

Model::Model(Program program, const ModelOptions& options) {
  const int threads = options.threads != 0 ? options.threads : host::ThreadPool::default_count();
  if (options.loop_budget < 0)
    fail(ErrorKind::kInput, "loop_budget is {}, but cannot be negative", options.loop_budget);
  instance_ = std::make_unique<Instance>(std::move(program), threads);
  Instance& model = *instance_;
  model.operators.assign(runtime::all_operators().begin(), runtime::all_operators().end());
  for (const auto& [name, function] : options.kernels)
    model.operators.push_back(&model.custom_operators.emplace_back(name, function));
  model.environment.memory = &host::heap();
  model.environment.operators = model.operators;
  model.environment.tuned = model.isa.tuned;
  model.environment.threads = threads > 1 ? &model.pool : nullptr;
  model.environment.loop_budget = options.loop_budget;

  throw_if_failed(
      model.state.reserve(host::heap(), model.program.contents().container.plan(0).state_bytes()));
  const std::span state(model.state.data(), model.state.bytes());
  for (size_t index = 0; index < model.program.methods().size(); ++index) {
    model.methods.emplace_back(model.program, index, state, model.environment, model.turn);
  }
  reset();
}

Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

const Program& Model::program() const { return instance_->program; }
int Model::threads() const { return instance_->pool.count(); }
std::string_view Model::isa() const { return instance_->isa.name; }

Method& Model::method(std::string_view name) {
  if (name.empty() && instance_->methods.size() == 1) return instance_->methods.front();
  const std::string_view wanted = name.empty() ? "forward" : name;
  for (Method& method : instance_->methods) {
    if (method.signature().name == wanted) return method;
  }
  fail(ErrorKind::kInput, "there is no method '{}'; choose from {}", wanted,
       join(program().methods(), ", ", [](const Signature& method) { return "'" + method.name + "'"; }));
}

void Model::reset() {
  const std::lock_guard lock(instance_->turn);
  std::fill_n(instance_->state.data(), instance_->state.bytes(), std::byte{0});
  for (host::LoadedMethod& method : instance_->methods) method.write_initial_state();
}

void Model::cancel() { instance_->environment.cancelled = true; }

}  // namespace rushlight
