#include "backends/executorch/compile/backend.h"

#include "backends/executorch/compile/calls.h"
#include "compiler/write/file.h"
#include "import/pte/delegates.h"

namespace rushlight::executorch {
namespace {

class Runtime final : public compiler::Runtime {
 public:
  Runtime(const CompileOptions& options, List<compiler::Accelerator>& accelerators) {
    if (options.checks || options.intermediates || options.checksum == true)
      unsupported("checks, intermediates and a checksum are only for Rushlight's own runtime");
    if (options.language || options.task)
      unsupported("a file for ExecuTorch's runtime cannot hold a tokenizer or a task");
    for (const auto& [theirs, ours] : import::pte::kSharedBackends) delegates_.emplace(ours, theirs);
    for (compiler::Accelerator& accelerator : accelerators) {
      if (accelerator.backend->executorch_delegate().empty())
        unsupported("stock ExecuTorch has no back end for the target {}", accelerator.name);
      delegates_.emplace(accelerator.backend->delegate(), accelerator.backend->executorch_delegate());
      if (auto other = accelerator.backend->for_executorch()) accelerator.backend = std::move(other);
    }
  }

  Abilities abilities() const override { return {}; }

  void lower(std::list<Graph>& methods, const compiler::FinishStage& finish_stage) const override {
    for (Graph& graph : methods) lower_method(graph, finish_stage);
  }

  /// Its kernels need not have all that ours do, so every static value is stored.
  compiler::Schedule schedule(const Graph& method) const override {
    return compiler::schedule_method(method, true);
  }

  /// Our own file is written too: that computes the weights, and gives the program's description.
  Program::Contents write(const std::list<Graph>& methods,
                          List<compiler::Schedule>& schedules) const override {
    Program::Contents contents = Program(compiler::write_file(methods, schedules)).contents();
    contents.foreign_file = executorch::write_file(methods, schedules, contents.weights, delegates_);
    return contents;
  }

 private:
  /// ExecuTorch's name for each of our delegates.
  std::map<std::string, std::string> delegates_;
};

}  // namespace

std::unique_ptr<compiler::Runtime> open_runtime(const CompileOptions& options,
                                                List<compiler::Accelerator>& accelerators) {
  return std::make_unique<Runtime>(options, accelerators);
}

}  // namespace rushlight::executorch
