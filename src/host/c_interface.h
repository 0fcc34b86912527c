#pragma once

// What the C functions for models and for text share.

#include "base/function_ref.h"
#include "rushlight/c.h"
#include "rushlight/runtime.h"

namespace rushlight::host {

/// Turns what `body` throws into a status and a message.
rushlight_status guarded(rushlight_error* error, FunctionRef<void()> body);

/// Throws unless they are all zero.
void check_reserved(std::span<const int64_t> fields);

struct LoadOptions {
  /// They may be null.
  explicit LoadOptions(const rushlight_options* given);

  std::vector<std::filesystem::path> data;
  ModelOptions model;
};

}  // namespace rushlight::host
