#include "lock.h"

#include <atomic>
#include <exception>
#include <thread>
#include <utility>

#include "os/platform.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;

unsigned long main_thread;
/// How many threads are in native work, and whether this one is.
std::atomic<int> working_threads = 0;
thread_local bool is_working = false;

void set_working(bool value) {
  if (std::exchange(is_working, value) != value) working_threads += value ? 1 : -1;
}

[[noreturn]] void sleep_until_exit() {
  set_working(false);
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

/// Static objects are destroyed next, which the compiler's work reads. One that is still at work after a
/// while is in a kernel or waits for something, and reads none.
void wait_for_work_to_stop() {
  constexpr int kMostMilliseconds = 2000;
  for (int waited = 0; working_threads > 0 && waited < kMostMilliseconds; ++waited)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

std::terminate_handler earlier_handler = nullptr;

/// A call also converts tensors and exports modules, and PyTorch's guards end in `std::terminate`.
void on_terminate() {
  if (must_stop_for_exit()) sleep_until_exit();
  earlier_handler();
}

}  // namespace

ReleaseGil::ReleaseGil() {
  set_working(true);
  state_ =
      PyEval_SaveThread();  // NOLINT(cppcoreguidelines-prefer-member-initializer): exit may follow at once.
}

ReleaseGil::~ReleaseGil() {
  set_working(false);
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    sleep_until_exit();
  }
}

AcquireGil::AcquireGil() : pauses_work_(is_working) {
  set_working(false);
  if (must_stop_for_exit()) sleep_until_exit();
  try {
    state_ = PyGILState_Ensure();
  } catch (...) {
    sleep_until_exit();
  }
}

AcquireGil::~AcquireGil() {
  if (must_stop_for_exit()) sleep_until_exit();
  set_working(pauses_work_);
  PyGILState_Release(state_);
}

bool is_main_thread() { return PyThread_get_thread_ident() == main_thread; }

// Python stops counting as initialized at the moment from which it ends other threads.
bool must_stop_for_exit() { return Py_IsInitialized() == 0 && !is_main_thread(); }

void watch_for_exit() {
  main_thread =
      nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  os::after_each_fork([] {
    main_thread = PyThread_get_thread_ident();
    working_threads = is_working ? 1 : 0;
  });
  earlier_handler = std::set_terminate(on_terminate);
  Py_AtExit(wait_for_work_to_stop);
}

}  // namespace rushlight::python
