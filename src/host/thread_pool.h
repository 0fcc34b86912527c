#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/threads.h"

namespace rushlight::host {

/// The calling thread and `count - 1` workers, which spin briefly between jobs and then sleep.
///
/// Each thread starts on its own share of the tasks, so that data stays in the cache that wrote it, and then
/// helps with the others'. The caller waits only for workers that have joined a job: one that is asleep,
/// descheduled or lost in a `fork` delays nobody.
class ThreadPool final : public kernels::Threads {
 public:
  explicit ThreadPool(int count);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int count() const override { return static_cast<int>(shares_.size()); }
  void run(int64_t tasks, Task task) override;

  /// One for each fast core that this process may use, up to a limit.
  static int default_count();

 private:
  struct alignas(kAlignment) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  // `job_` holds the job's number, whether it may still be joined, and how many workers are in it.
  static constexpr uint32_t kOpen = 1U << 12;
  static constexpr uint32_t kWorkers = kOpen - 1;
  static constexpr uint32_t kNextJob = kOpen << 1;

  void serve(int thread);
  uint32_t wait_for_job_after(uint32_t last);
  void work(int thread);
  void stop();

  alignas(kAlignment) std::atomic<uint32_t> job_ = 0;
  const Task* task_ = nullptr;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(kAlignment) std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  int forks_;
  /// With more threads than cores, one that spins keeps another from its work.
  bool is_oversubscribed_;
};

}  // namespace rushlight::host
