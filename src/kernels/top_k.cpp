#include "kernels/top_k.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace rushlight::kernels {
namespace {

constexpr int64_t kBlock = 32;
constexpr int64_t kFew = 8;
constexpr uint32_t kSign = 1U << 31;

/// Smaller numbers get smaller keys, and among equal ones so do earlier positions.
uint64_t key_of(float x, int64_t position) {
  const auto bits = std::bit_cast<uint32_t>(x + 0.0f);
  return uint64_t{bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | kSign)} << 32 |
         static_cast<uint64_t>(position);
}

float number_of(uint64_t key) {
  const auto bits = static_cast<uint32_t>(key >> 32);
  return std::bit_cast<float>((bits & kSign) != 0 ? bits ^ kSign : ~bits);
}

/// Moves the least keys to the front, in order. For a few, branches would be mispredicted too often.
void sort_least(uint64_t* keys, int64_t wanted, int64_t count) {
  if (wanted > kFew) {
    std::nth_element(keys, keys + wanted - 1, keys + count);
    return std::sort(keys, keys + wanted - 1);
  }
  for (int64_t i = 1; i < count; ++i) {
    uint64_t next = keys[i];
    for (int64_t place = 0; place < std::min(i, wanted); ++place) {
      const uint64_t held = keys[place];
      keys[place] = held < next ? held : next;
      next ^= held ^ keys[place];
    }
    keys[i] = next;
  }
}

}  // namespace

bool top_k(const RankedRow& row, const Positions& out, uint64_t* keys) {
  // One more than is wanted shows a tie at the edge.
  const int64_t kept = std::min(out.count + 1, row.length);
  const float sign = row.descending ? -1 : 1;
  float limit = HUGE_VALF;
  int64_t count = 0;
  for (int64_t start = 0; start < row.length; start += kBlock) {
    const int64_t length = std::min(kBlock, row.length - start);
    const float* block = row.data + start * row.stride;
    if (row.stride == 1 && length == kBlock) {
      int beyond = 0;
      for (int64_t i = 0; i < kBlock; ++i) beyond += block[i] * sign > limit ? 1 : 0;
      if (beyond == kBlock) continue;
    }
    for (int64_t i = 0; i < length; ++i) {
      const float x = block[i * row.stride] * sign;
      if (std::isnan(x)) return false;
      keys[count] = key_of(x, start + i);
      count += x <= limit ? 1 : 0;
    }
    if (count < 2 * kept || start + length == row.length) continue;
    if (kept > kFew) {
      std::nth_element(keys, keys + kept - 1, keys + count);
    } else {
      sort_least(keys, kept, count);
    }
    limit = number_of(keys[kept - 1]);
    count = kept;
  }
  sort_least(keys, kept, count);
  const auto is_tie = [](uint64_t a, uint64_t b) { return a >> 32 == b >> 32; };
  if (!row.is_stable && std::adjacent_find(keys, keys + kept, is_tie) != keys + kept) return false;
  for (int64_t i = 0; i < out.count; ++i) out.data[i * out.stride] = static_cast<uint32_t>(keys[i]);
  return true;
}

}  // namespace rushlight::kernels
