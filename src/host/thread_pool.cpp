#include "host/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "base/throw.h"
#include "os/platform.h"

namespace rushlight::host {
namespace {

// Long enough to bridge a step that runs on one thread, or the gap between two calls from Python.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr int kSpinsPerClockRead = 64;
constexpr int kMostThreads = 1024;
// At batch 1 more threads seldom help, and they would all spin.
constexpr int kMostByDefault = 8;

/// One round of a spin loop. One that `yields` lets another thread have the core.
void relax(bool yields) {
  if (yields) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

ThreadPool::ThreadPool(int count)
    : forks_(os::fork_count()), is_oversubscribed_(count > 1 && count > os::usable_cores()) {
  if (count < 1 || count > kMostThreads)
    fail(ErrorKind::kInput, "threads is {}, but must be from 1 to {}", count, kMostThreads);
  shares_ = std::vector<Share>(count);
  try {
    for (int thread = 1; thread < count; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::kFailure, "cannot start {} threads: {}", count, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  job_ += kNextJob;
  os::wake_all(job_);
  for (std::thread& worker : workers_) {
    if (os::fork_count() == forks_) {
      worker.join();
    } else {
      new (&worker) std::thread();  // In a forked child the thread does not exist, and can only be forgotten.
    }
  }
}

int ThreadPool::default_count() { return std::min(os::usable_cores(), kMostByDefault); }

void ThreadPool::run(int64_t tasks, Task task) {
  for (int thread = 0; thread < count(); ++thread) {
    shares_[thread].next.store(ceil_div(tasks * thread, count()), std::memory_order_relaxed);
    shares_[thread].end = ceil_div(tasks * (thread + 1), count());
  }
  task_ = &task;
  job_ += kNextJob + kOpen;
  if (sleepers_ > 0) os::wake_all(job_);
  work(0);
  job_ -= kOpen;
  for (int spins = 0; (job_.load(std::memory_order_acquire) & kWorkers) != 0; ++spins) {
    // A worker that takes this long may be waiting for our core.
    relax(is_oversubscribed_ || spins >= 64 * kSpinsPerClockRead);
  }
}

void ThreadPool::work(int thread) {
  for (int turn = 0; turn < count(); ++turn) {
    Share& share = shares_[(thread + turn) % count()];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
      if (index < share.end) (*task_)(index, thread);
    }
  }
}

uint32_t ThreadPool::wait_for_job_after(uint32_t last) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int64_t spins = 1;; ++spins) {
    const uint32_t job = job_.load(std::memory_order_acquire);
    if (job / kNextJob != last / kNextJob) return job;
    relax(is_oversubscribed_);
    if ((is_oversubscribed_ || spins % kSpinsPerClockRead == 0) &&
        std::chrono::steady_clock::now() > deadline) {
      ++sleepers_;
      os::wait_while(job_, job);
      --sleepers_;
    }
  }
}

void ThreadPool::serve(int thread) {
  for (uint32_t job = 0; !stopping_;) {
    job = wait_for_job_after(job);
    while ((job & kOpen) != 0) {
      if (!job_.compare_exchange_weak(job, job + 1, std::memory_order_acquire)) continue;
      work(thread);
      job_.fetch_sub(1, std::memory_order_release);
      break;
    }
  }
}

}  // namespace rushlight::host
