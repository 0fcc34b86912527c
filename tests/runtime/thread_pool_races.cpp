// For the thread sanitizer: two callers take turns with one pool, whose tasks write plain memory that the
// next job reads. Workers are met spinning, asleep, and as the pool is destroyed.

#include <algorithm>
#include <numeric>

#include "host/model_mutex.h"
#include "host/thread_pool.h"

namespace rushlight {
namespace {

bool counts_right(int threads) {
  constexpr int kRounds = 400;
  host::ThreadPool pool(threads);
  host::ModelMutex mutex;
  std::vector<int64_t> cells(37);
  std::vector<int64_t> by_thread(threads);
  int64_t wanted = 0;
  const auto call = [&] {
    for (int round = 0; round < kRounds; ++round) {
      if (round % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      const std::lock_guard lock(mutex);
      const int64_t tasks = round % std::ssize(cells);
      wanted += tasks;
      pool.run(tasks, [&](int64_t task, int thread) {
        ++cells[(task + round) % cells.size()];
        ++by_thread[thread];
        if (task % 5 == 0) std::this_thread::yield();
      });
    }
  };
  std::thread other(call);
  call();
  other.join();
  return std::reduce(cells.begin(), cells.end()) == wanted &&
         std::reduce(by_thread.begin(), by_thread.end()) == wanted;
}

}  // namespace
}  // namespace rushlight

int main() { return std::ranges::all_of(std::array{1, 2, 3, 8}, rushlight::counts_right) ? 0 : 1; }
