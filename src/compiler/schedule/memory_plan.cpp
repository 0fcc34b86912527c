#include <numeric>

#include "compiler/schedule/schedule.h"

namespace rushlight::compiler {
namespace {

// A bound above this is mostly a formality, and reserving it would fail on a small device.
constexpr int64_t kLargestReserved = int64_t{1} << 30;

int64_t reserved_bytes(const Buffer& buffer) {
  return round_up(std::max<int64_t>(buffer.bytes.high(), 0), kAlignment);
}

/// Ranges of addresses, in which neighbours are joined.
class Ranges {
 public:
  void add(int64_t begin, int64_t end) {
    for (auto next = begins_.lower_bound(begin); next != begins_.end() && next->second <= end;
         next = begins_.erase(next)) {
      begin = std::min(begin, next->second);
      end = std::max(end, next->first);
    }
    begins_[end] = begin;
  }

  /// The lowest gap from `offset` on that holds so many bytes.
  int64_t first_gap(int64_t offset, int64_t bytes) const {
    for (auto next = begins_.upper_bound(offset); next != begins_.end() && next->second < offset + bytes;
         ++next)
      offset = next->first;
    return offset;
  }

 private:
  /// By their ends.
  std::map<int64_t, int64_t> begins_;
};

/// The addresses that are taken during a span of steps, and during each of its halves.
class Occupancy {
 public:
  Occupancy(int64_t first, int64_t last) : first_(first), last_(last) {}

  void add(const Buffer& buffer) {
    if (buffer.last_step < first_ || last_ < buffer.first_step) return;
    const int64_t end = buffer.offset + reserved_bytes(buffer);
    at_some_step_.add(buffer.offset, end);
    if (is_within(buffer)) return throughout_.add(buffer.offset, end);
    const int64_t middle = std::midpoint(first_, last_);
    if (halves_.empty()) halves_ = {{first_, middle}, {middle + 1, last_}};
    for (Occupancy& half : halves_) half.add(buffer);
  }

  void find_obstacles(const Buffer& buffer, std::vector<const Ranges*>& obstacles) const {
    if (buffer.last_step < first_ || last_ < buffer.first_step) return;
    if (is_within(buffer)) return obstacles.push_back(&at_some_step_);
    obstacles.push_back(&throughout_);
    for (const Occupancy& half : halves_) half.find_obstacles(buffer, obstacles);
  }

 private:
  bool is_within(const Buffer& buffer) const {
    return buffer.first_step <= first_ && last_ <= buffer.last_step;
  }

  int64_t first_;
  int64_t last_;
  Ranges throughout_;
  Ranges at_some_step_;
  std::vector<Occupancy> halves_;
};

/// Largest first, each at the lowest offset that is free for all of its life.
int64_t place_in_arena(List<Buffer*> buffers) {
  std::erase_if(buffers, [](const Buffer* buffer) { return reserved_bytes(*buffer) == 0; });
  if (buffers.empty()) return 0;
  std::ranges::stable_sort(buffers, std::greater(),
                           [](const Buffer* buffer) { return reserved_bytes(*buffer); });
  Occupancy occupancy(std::ranges::min(buffers, {}, &Buffer::first_step)->first_step,
                      std::ranges::max(buffers, {}, &Buffer::last_step)->last_step);
  int64_t arena_bytes = 0;
  for (Buffer* buffer : buffers) {
    const int64_t bytes = reserved_bytes(*buffer);
    std::vector<const Ranges*> obstacles;
    occupancy.find_obstacles(*buffer, obstacles);
    for (int64_t tried = -1; std::exchange(tried, buffer->offset) != buffer->offset;) {
      for (const Ranges* taken : obstacles) buffer->offset = taken->first_gap(buffer->offset, bytes);
    }
    occupancy.add(*buffer);
    arena_bytes = std::max(arena_bytes, buffer->offset + bytes);
  }
  return arena_bytes;
}

int64_t place_in_slots(List<Buffer*> buffers) {
  std::ranges::stable_sort(buffers, {}, &Buffer::first_step);
  ir::Ints busy_until;
  for (Buffer* buffer : buffers) {
    buffer->region = plan::Region::Heap;
    buffer->index =
        std::ranges::find_if(busy_until, [&](int64_t step) { return step < buffer->first_step; }) -
        busy_until.begin();
    busy_until.resize(std::max(busy_until.size(), buffer->index + 1));
    busy_until[buffer->index] = buffer->last_step;
  }
  return busy_until.size();
}

}  // namespace

void plan_memory(Schedule& schedule) {
  List<Buffer*> bounded;
  List<Buffer*> unbounded;
  for (Buffer& buffer : schedule.buffers) {
    if (buffer.region != plan::Region::Arena) continue;
    (buffer.bytes.is_constant() || buffer.bytes.high() <= kLargestReserved ? bounded : unbounded)
        .push_back(&buffer);
  }
  schedule.arena_bytes = place_in_arena(bounded);
  schedule.heap_slots = place_in_slots(unbounded);
}

}  // namespace rushlight::compiler
