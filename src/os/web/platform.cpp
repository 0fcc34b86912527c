#include "os/platform.h"

#include <emscripten/heap.h>
#include <emscripten/threading.h>

#include <chrono>
#include <climits>
#include <cmath>

namespace rushlight::os {

int usable_cores() { return emscripten_num_logical_cores(); }
int64_t usable_memory() { return emscripten_get_heap_max(); }

// Emscripten's files count milliseconds.
int64_t file_clock() {
  using namespace std::chrono;  // NOLINT(google-build-using-namespace)
  return nanoseconds(floor<milliseconds>(system_clock::now().time_since_epoch())).count();
}

void prefer_huge_pages(void* /*data*/, size_t /*bytes*/) {}

std::filesystem::path program_path() { return {}; }

// The standard library would poll.
void wait_while(std::atomic<uint32_t>& word, uint32_t value) {
  emscripten_futex_wait(&word, value, INFINITY);
}
void wake_all(std::atomic<uint32_t>& word) { emscripten_futex_wake(&word, INT_MAX); }

}  // namespace rushlight::os
