#pragma once

#include "base/function_ref.h"
#include "rushlight/c.h"

namespace rushlight::host {

/// For the C interface: turns what `body` throws into a status and a message.
rushlight_status guarded(rushlight_error* error, FunctionRef<void()> body);

}  // namespace rushlight::host
