#include "measure/limits.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "os/heap.h"
#include "os/platform.h"

namespace rushlight::measure {
namespace {

using kernels::kPanel;

/// How often a second each thread can do `work`, at best.
double rate(kernels::Threads& threads, int repeats, FunctionRef<void(int64_t part)> work) {
  // A new thread may share a core for a while.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(120);
  double best = 0;
  while (std::chrono::steady_clock::now() < end) {
    const auto start = std::chrono::steady_clock::now();
    threads.run(threads.count(), [&](int64_t part, int) {
      for (int i = 0; i < repeats; ++i) work(part);
    });
    best = std::max(
        best, repeats / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best * threads.count();
}

}  // namespace

/// Arithmetic is that of the largest tiles, over many taps that all lie in the first cache.
format::MachineLimits measure_limits(const kernels::Tuned& tuned, kernels::Threads& threads) {
  constexpr int64_t kCachedBytes = 2 << 20;
  constexpr int64_t kDepth = 256;
  constexpr int kRepeats = 2000;
  const int64_t all_bytes = std::min<int64_t>(256 << 20, os::machine_memory() / 8);
  const int64_t part_bytes = round_up(std::max(all_bytes / threads.count(), 2 * kCachedBytes), kCachedBytes);
  const os::Allocation memory(part_bytes * threads.count());
  std::memset(memory.data(), 0, part_bytes * threads.count());
  const auto floats = [&](int64_t part) {
    return reinterpret_cast<float*>(memory.data() + part * part_bytes);
  };
  const std::vector<const void*> rows(kernels::kTileRows * kernels::kIntegerTileRows, memory.data());
  const int64_t columns = int64_t{tuned.lanes} * tuned.tile_vectors;
  const int64_t results = kCachedBytes / sizeof(float);

  const double tiles = rate(threads, kRepeats, [&](int64_t part) {
    tuned.gemm[kernels::kTileRows - 1][tuned.tile_vectors - 1]({.rows = rows.data(),
                                                                .taps = 1,
                                                                .depth = kDepth,
                                                                .weights = floats(0),
                                                                .panel_stride = kPanel,
                                                                .prefetch = floats(0),
                                                                .prefetch_step = 0,
                                                                .out = floats(part) + results,
                                                                .columns = columns,
                                                                .low = -HUGE_VALF,
                                                                .high = HUGE_VALF});
  });
  const double blocks = rate(threads, kRepeats / 4, [&](int64_t part) {
    const auto* zeros = reinterpret_cast<const int8_t*>(memory.data());
    tuned.integer_gemm[1][tuned.tile_vectors - 1](
        {.rows = rows.data(),
         .row_count = std::ssize(rows),
         .taps = 1,
         .quads = kDepth,
         .weights = zeros,
         .panel_stride = kPanel * kernels::kQuad,
         .prefetch = zeros,
         .column_sums = reinterpret_cast<const int32_t*>(zeros),
         .columns = columns,
         .epilogue = {.scale = floats(0), .out = floats(part) + results}});
  });
  const double reads =
      rate(threads, 1, [&](int64_t part) { tuned.largest(floats(part), part_bytes / sizeof(float)); });
  const double copies =
      rate(threads, 20, [&](int64_t part) { tuned.scale(floats(part), 1, floats(part) + results, results); });
  const auto operations = static_cast<double>(2 * kDepth * columns);
  return {static_cast<float>(tiles * operations * kernels::kTileRows),
          static_cast<float>(blocks * operations * kernels::kQuad * static_cast<double>(rows.size())),
          static_cast<float>(reads * static_cast<double>(part_bytes)),
          static_cast<float>(copies * 2 * kCachedBytes)};
}

}  // namespace rushlight::measure
