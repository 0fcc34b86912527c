#pragma once

#include "backends/qnn/compile/socs.h"
#include "compiler/backend.h"

namespace rushlight::qnn {

/// As ExecuTorch's `QnnBackend` takes it: behind a header, with its graph named after the method.
compiler::Payload for_executorch(const Bytes& context, const std::string& graph, const std::string& method,
                                 const Soc& soc);

}  // namespace rushlight::qnn
