#include "host/checksum.h"

#include <future>

#include "base/throw.h"
#include "host/thread_pool.h"

namespace rushlight::host {
namespace {

// A browser starts a thread only once its parent has returned to the event loop.
#ifdef __EMSCRIPTEN__
constexpr bool kCanWaitForNewThreads = false;
#else
constexpr bool kCanWaitForNewThreads = true;
#endif

}  // namespace

uint64_t checksum_of(std::span<const std::byte> bytes) {
  // So much takes several times as long as starting a thread does.
  constexpr size_t kLeastShare = 4 << 20;
  if (!kCanWaitForNewThreads || bytes.size() < 2 * kLeastShare) return format::checksum_of(bytes);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    uint64_t sum = 0;
    for (size_t start = 0; (start = next.fetch_add(format::kChecksumBlock)) < bytes.size();)
      sum += format::checksum_of_block(bytes, start);
    return sum;
  };
  std::vector<std::future<uint64_t>> others(
      std::min<size_t>(ThreadPool::default_count(), bytes.size() / kLeastShare) - 1);
  for (std::future<uint64_t>& other : others) other = std::async(work);
  uint64_t sum = work();
  for (std::future<uint64_t>& other : others) sum += other.get();
  return sum;
}

void seal(const format::Container& container, std::span<const std::byte> weights) {
  const uint64_t of_weights = checksum_of(weights);
  for (size_t method = 0; method < container.method_count(); ++method) {
    auto& plan = const_cast<plan::Plan&>(container.plan(method));
    if (!plan.mutate_weights_checksum(of_weights) || !plan.mutate_plan_checksum(1))
      malformed("the program has no place for its checksums");
    plan.mutate_plan_checksum(
        format::checksum_of_plan(container.method_name(method), plan, container.plan_bytes(method)));
  }
}

}  // namespace rushlight::host
