#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <ctime>

#include "base/interrupt.h"
#include "import/pt2/import.h"
#include "lock.h"
#include "parts.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;

/// Only the main thread runs Python's signal handlers, and only it touches these.
int64_t next_look = 0;
/// What a handler raised, until the work that it stopped has unwound.
nb::python_error* interruption = nullptr;

bool look_for_signals() {
  constexpr int64_t kMillisecondsApart = 100;
  if (!is_main_thread()) return must_stop_for_exit();
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (interruption == nullptr && milliseconds >= next_look) {
    next_look = milliseconds + kMillisecondsApart;
    const AcquireGil acquire;
    if (PyErr_CheckSignals() != 0) interruption = new nb::python_error;
  }
  return interruption != nullptr;
}

/// A message may quote a damaged file, so it need not be UTF-8.
nb::object make_error(ErrorKind kind, std::string_view message) {
  constexpr const char* kClasses[] = {"Error", "UnsupportedError", "FormatError", "InputError"};
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  return nb::module_::import_("rushlight._errors").attr(kClasses[static_cast<int>(kind)])(text);
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  if (is_main_thread() && interruption != nullptr)
    return std::unique_ptr<nb::python_error>(std::exchange(interruption, nullptr))->restore();
  const AcquireGil acquire;
  nb::object error;
  try {
    std::rethrow_exception(thrown);
  } catch (const import::pt2::MissingOperators& missing) {
    error = make_error(missing.kind(), missing.what());
    error.attr("operators") = nb::tuple(nb::cast(missing.operators));
  } catch (const Error& ours) {
    error = make_error(ours.kind(), ours.what());
  } catch (const std::bad_alloc&) {
    error = make_error(ErrorKind::kFailure, "out of memory");
  }
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

}  // namespace

void bind_errors() {
  nb::register_exception_translator(translate);
  watch_for_exit();
  interrupt_check = look_for_signals;
}

}  // namespace rushlight::python
