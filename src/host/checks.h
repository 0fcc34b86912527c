#pragma once

#include "rushlight/runtime.h"

namespace rushlight::host {

/// See `Model::check`.
std::string run_checks(Model& model);

}  // namespace rushlight::host
