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

}  // namespace host

struct Model::Instance {
  /// `extra` is one more entry for the operator table, or null. `microkernels`, unless empty, replace the
  /// CPU's.
  Instance(Program loaded, const ModelOptions& options, const kernels::Kernel* extra = nullptr,
           kernels::MicrokernelTable microkernels = {});

  void reset();

  Program program;
  const host::Isa& isa;
  std::deque<host::CustomOperator> custom_operators;
  std::vector<const kernels::Kernel*> operators;
  std::vector<const Delegate*> delegates;
  os::LimitedMemory memory;
  std::shared_ptr<runtime::StepHook> label_hook;
  runtime::Environment environment;
  runtime::Block state;
  host::ModelMutex mutex;
  std::deque<host::LoadedMethod> methods;
  host::ThreadPool pool;
};

}  // namespace rushlight
