#pragma once

#include "format/container.h"
#include "runtime/executor.h"
#include "rushlight/runtime.h"

namespace rushlight {

struct Program::Contents {
  Bytes bytes;
  format::Container container;
  std::vector<Signature> methods;
};

namespace host {

/// Throws a failure of `executor`, with the operator and source line that it arose at.
void throw_if_failed(const Status& status, const runtime::Executor& executor);

}  // namespace host
}  // namespace rushlight
