#pragma once

// The interpreter's lock. Use these in place of nanobind's guards: Python ends a daemon thread that wants the
// lock at exit by unwinding its stack, which through C++ aborts the process. Here such a thread sleeps until
// the process ends, as it does from Python 3.14 on.

#include <nanobind/nanobind.h>

namespace rushlight::python {

/// For native work.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_;
};

using WhileUnlocked = nanobind::call_guard<Unlocked>;

/// For calling Python, from native work or not.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked();

 private:
  bool pauses_work_;
  PyGILState_STATE state_{};
};

bool is_main_thread();

/// Whether Python is exiting and this is not the thread that does it. Native work then stops.
bool is_left_behind();

void watch_for_exit();

}  // namespace rushlight::python
