#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace rushlight::host {

/// A mutex for a model's calls. It throws where waiting would never end.
class ModelMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;
  /// How many forks lay behind the process that took it.
  std::atomic<int> forks_ = -1;
};

}  // namespace rushlight::host
