#include "measure/limits.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/microkernel_operations.h"
#include "os/heap.h"
#include "os/platform.h"

namespace rushlight::measure {
namespace {

namespace micro = kernels::micro;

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
format::MachineLimits measure_limits(const kernels::MicrokernelTable& table, kernels::Threads& threads) {
  if (table.rows.empty()) return {};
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
  const auto gemm = table.find(micro::kGemm);
  auto integer_gemm = table.find(micro::kSafePairGemm, micro::kBytes);
  if (integer_gemm.function == nullptr) integer_gemm = table.find(micro::kIntegerGemm, micro::kBytes);
  const auto find_range = table.function(micro::kFindRange);
  const auto scale = table.function(micro::kScale);
  const std::vector<const void*> rows(size_t{gemm.tile.rows} * integer_gemm.tile.rows, memory.data());
  // Scratch for a microkernel that repacks its weights. It lies well past the results.
  const auto repacked = [&](int64_t part) {
    return reinterpret_cast<int8_t*>(floats(part)) + kCachedBytes * 3 / 2;
  };
  const int64_t results = kCachedBytes / sizeof(float);

  const double tiles = rate(threads, kRepeats, [&](int64_t part) {
    gemm.function({.rows = rows.data(),
                   .taps = 1,
                   .depth = kDepth,
                   .weights = floats(0),
                   .panel_stride = gemm.packing.panel,
                   .prefetch = floats(0),
                   .prefetch_step = 0,
                   .out = floats(part) + results,
                   .row_count = gemm.tile.rows,
                   .columns = gemm.tile.columns,
                   .low = -HUGE_VALF,
                   .high = HUGE_VALF});
  });
  const double blocks = rate(threads, kRepeats / 4, [&](int64_t part) {
    const auto* zeros = reinterpret_cast<const int8_t*>(memory.data());
    integer_gemm.function({.rows = rows.data(),
                           .row_count = std::ssize(rows),
                           .taps = 1,
                           .quads = kDepth,
                           .weights = zeros,
                           .panel_stride = int64_t{integer_gemm.packing.panel} * integer_gemm.packing.group,
                           .prefetch = zeros,
                           .column_sums = reinterpret_cast<const int32_t*>(zeros),
                           .repacked = repacked(part),
                           .columns = integer_gemm.tile.columns,
                           .epilogue = {.scale = floats(0), .out = floats(part) + results}});
  });
  const double reads = rate(threads, 1, [&](int64_t part) {
    float least = 0;
    float greatest = 0;
    find_range(floats(part), part_bytes / int64_t{sizeof(float)}, least, greatest);
  });
  const double copies =
      rate(threads, 20, [&](int64_t part) { scale(floats(part), 1, floats(part) + results, results); });
  constexpr double kOperations = 2 * kDepth;
  return {static_cast<float>(tiles * kOperations * gemm.tile.rows * gemm.tile.columns),
          static_cast<float>(blocks * kOperations * integer_gemm.packing.group * integer_gemm.tile.columns *
                             static_cast<double>(rows.size())),
          static_cast<float>(reads * static_cast<double>(part_bytes)),
          static_cast<float>(copies * 2 * kCachedBytes)};
}

}  // namespace rushlight::measure
