#pragma once

#include <deque>

#include "host/custom_kernel.h"
#include "host/isa.h"
#include "host/method.h"
#include "host/thread_pool.h"
#include "os/heap.h"

namespace rushlight {

namespace host {

/// The best for this CPU, unless `RUSHLIGHT_ISA` names another.
const host::Isa& isa_from_environment();

/// Gives an environment the heap, the built-in kernels for this CPU, and the pool's threads.
void lend(runtime::Environment& environment, ThreadPool& pool, const ModelOptions& options);

/// What our own tools change about a model.
struct Extras {
  /// One more entry for the operator table.
  const kernels::Kernel* kernel = nullptr;
  /// In place of the CPU's.
  kernels::MicrokernelTable microkernels;
  /// In place of the model's own.
  ThreadPool* pool = nullptr;
  /// Whether each run is lent its state. The model's own is then never touched, and so takes no memory.
  bool is_state_lent = false;
};

}  // namespace host

struct Model::Instance {
  Instance(Program loaded, const ModelOptions& options, const host::Extras& extras = {});

  void reset();

  Program program;
  const host::Isa& isa;
  std::deque<host::CustomOperator> custom_operators;
  std::vector<const kernels::Kernel*> operators;
  std::vector<const Delegate*> delegates;
  std::string gpu;
  os::LimitedMemory memory;
  std::shared_ptr<runtime::StepHook> label_hook;
  runtime::Environment environment;
  runtime::Block state;
  host::ModelMutex mutex;
  std::deque<host::LoadedMethod> methods;
  std::unique_ptr<host::ThreadPool> own_pool;
  host::ThreadPool& pool;
};

}  // namespace rushlight
