#pragma once

#include <nanobind/nanobind.h>

#include "rushlight/compiler.h"

namespace rushlight::python {

/// Adds what `rushlight.experimental` shows of the graph.
void bind_graph(nanobind::module_& module);

/// The pass for a `rushlight.experimental.Rewrite`, which must outlive it.
experimental::Pass make_pass(nanobind::handle rewrite);

}  // namespace rushlight::python
