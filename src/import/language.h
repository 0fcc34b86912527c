#pragma once

#include "rushlight/bytes.h"
#include "rushlight/language.h"

namespace rushlight::import {

/// As a `Language` of `format/text.fbs`.
Bytes convert_language(const Language& language, bool is_batched = false);

}  // namespace rushlight::import
