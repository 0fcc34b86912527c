#pragma once

// Direct access to the graph, for `CompileOptions::passes`. Unlike the rest of the API, it may change between
// releases.

#include "ir/ops.h"
#include "ir/rewrite.h"
#include "rushlight/compiler.h"

namespace rushlight::experimental {

using namespace ir;  // NOLINT(google-build-using-namespace)

}  // namespace rushlight::experimental
