#include "host/model_mutex.h"

#include "base/throw.h"
#include "os/platform.h"

namespace rushlight::host {

void ModelMutex::lock() {
  if (!mutex_.try_lock()) {
    if (holder_ == std::this_thread::get_id())
      fail(ErrorKind::kInput, "the model was called from within its own run, such as by a signal handler");
    if (const int forks = forks_; forks >= 0 && forks != os::fork_count())
      fail(ErrorKind::kFailure, "the model was running when this process was forked; load it again");
    mutex_.lock();
  }
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  forks_.store(os::fork_count(), std::memory_order_relaxed);
}

void ModelMutex::unlock() {
  holder_.store({}, std::memory_order_relaxed);
  forks_.store(-1, std::memory_order_relaxed);
  mutex_.unlock();
}

}  // namespace rushlight::host
