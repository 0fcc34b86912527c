#pragma once

// The parts of the native module that have a file of their own.

#include <nanobind/nanobind.h>

namespace rushlight::python {

/// Makes our errors Python's, and lets Ctrl-C stop long work.
void bind_errors();
void bind_compiler(nanobind::module_& module);
void bind_debugging(nanobind::module_& module);

/// The caller includes nanobind's header for the type.
template <class T>
void read(nanobind::handle object, const char* name, T& field) {
  field = nanobind::cast<T>(object.attr(name));
}

}  // namespace rushlight::python
