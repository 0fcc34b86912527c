#pragma once

#include "rushlight/bytes.h"
#include "rushlight/language.h"

namespace rushlight::import {

/// As a `Language` of `format/text.fbs`.
Bytes convert_language(const Language& language, bool is_batched = false);
/// As a `Task` of that.
Bytes convert_task(const TaskDescription& task);

}  // namespace rushlight::import
