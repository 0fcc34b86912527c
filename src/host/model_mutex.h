#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace rushlight::host {

/// A mutex for a model's calls. It throws where it would deadlock: on re-entry, and after a fork.
class ModelMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
  /// The holder's `os::fork_count`, or -1.
  std::atomic<int> forks_ = -1;
};

}  // namespace rushlight::host
