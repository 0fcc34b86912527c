#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace rushlight::kernels {

/// The threads that the embedding program lends to kernels.
class Threads {
 public:
  using Task = FunctionRef<void(int64_t task, int thread)>;

  virtual int count() const = 0;

  /// Calls `task` once for each number in [0, `tasks`) and returns when all are done. Calls that overlap in
  /// time get different `thread` numbers, below `count()`.
  virtual void run(int64_t tasks, Task task) = 0;

 protected:
  ~Threads() = default;
};

}  // namespace rushlight::kernels
