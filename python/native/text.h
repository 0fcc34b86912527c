#pragma once

#include <nanobind/nanobind.h>

#include "rushlight/language.h"

namespace rushlight::python {

/// From a `rushlight.llm._language.Language`.
Language read_language(nanobind::handle given);

void bind_text(nanobind::module_& module);

}  // namespace rushlight::python
