#include "compiler/schedule.h"

namespace rushlight::compiler {
namespace {

// A bound above this is mostly a formality, and reserving it would fail on a small device.
constexpr int64_t kLargestReserved = int64_t{1} << 30;

int64_t reserved_bytes(const Buffer& buffer) {
  return round_up(std::max<int64_t>(buffer.bytes.high(), 0), kAlignment);
}

/// Largest first, each at the lowest offset that is free for all of its life.
int64_t place_in_arena(List<Buffer*> buffers) {
  std::ranges::stable_sort(buffers, std::greater(),
                           [](const Buffer* buffer) { return reserved_bytes(*buffer); });
  int64_t arena_bytes = 0;
  std::vector<const Buffer*> by_offset;
  for (Buffer* buffer : buffers) {
    const int64_t bytes = reserved_bytes(*buffer);
    for (const Buffer* other : by_offset) {
      if (other->last_step < buffer->first_step || buffer->last_step < other->first_step) continue;
      if (buffer->offset + bytes <= other->offset) break;
      buffer->offset = std::max(buffer->offset, other->offset + reserved_bytes(*other));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, buffer->offset, {}, &Buffer::offset), buffer);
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
