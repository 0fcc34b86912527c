#pragma once

// The GIL. Use these in place of nanobind's guards: Python ends a daemon thread that wants the
// lock at exit by unwinding its stack, which through C++ aborts the process. Here such a thread sleeps until
// the process ends, as it does from Python 3.14 on.

#include <nanobind/nanobind.h>

namespace rushlight::python {

/// For native work.
class ReleaseGil {
 public:
  ReleaseGil();
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;
  ~ReleaseGil();

 private:
  PyThreadState* state_;
};

using WithoutGil = nanobind::call_guard<ReleaseGil>;

/// For calling Python, from native work or not.
class AcquireGil {
 public:
  AcquireGil();
  AcquireGil(const AcquireGil&) = delete;
  AcquireGil& operator=(const AcquireGil&) = delete;
  ~AcquireGil();

 private:
  bool pauses_work_;
  PyGILState_STATE state_{};
};

bool is_main_thread();

/// Whether Python is exiting and this is not the thread that does it. Native work then stops.
bool must_stop_for_exit();

void watch_for_exit();

}  // namespace rushlight::python
