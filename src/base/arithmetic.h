#pragma once

#include <cstdint>
#include <limits>
#include <span>

namespace rushlight {

inline constexpr int64_t kInt64Min = std::numeric_limits<int64_t>::min();
inline constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();

/// Every buffer starts on a cache line.
inline constexpr int64_t kAlignment = 64;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Python's `//` and `%`, for a divisor other than zero. The one quotient that overflows wraps.
constexpr int64_t floor_div(int64_t a, int64_t b) {
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr int64_t floor_mod(int64_t a, int64_t b) {
  if (b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

/// An integer that remembers overflow, for arithmetic on numbers that come from a file.
class Checked {
 public:
  constexpr Checked(int64_t value) : value_(value) {}  // NOLINT(google-explicit-constructor)

  constexpr bool ok() const { return ok_; }
  constexpr int64_t value() const { return value_; }
  constexpr bool within(int64_t low, int64_t high) const { return ok_ && low <= value_ && value_ <= high; }

  friend constexpr Checked operator+(Checked a, Checked b) {
    a.ok_ = !__builtin_add_overflow(a.value_, b.value_, &a.value_) && a.ok_ && b.ok_;
    return a;
  }
  friend constexpr Checked operator-(Checked a, Checked b) {
    a.ok_ = !__builtin_sub_overflow(a.value_, b.value_, &a.value_) && a.ok_ && b.ok_;
    return a;
  }
  friend constexpr Checked operator*(Checked a, Checked b) {
    a.ok_ = !__builtin_mul_overflow(a.value_, b.value_, &a.value_) && a.ok_ && b.ok_;
    return a;
  }

 private:
  int64_t value_;
  bool ok_ = true;
};

/// No size, element count or byte count may pass this, so sums of a few of them cannot overflow.
inline constexpr int64_t kMaxCount = int64_t{1} << 48;

/// Whether no size is negative and no product of sizes passes `kMaxCount`.
constexpr bool is_valid_shape(std::span<const int64_t> sizes) {
  Checked count = 1;
  for (int64_t size : sizes) {
    if (size < 0) return false;
    if (size > 0) count = count * size;
  }
  return count.within(0, kMaxCount);
}

/// Whether every element of a strided view lies in [0, `limit`). The shape must be valid.
constexpr bool lies_within(std::span<const int64_t> sizes, std::span<const int64_t> strides, int64_t offset,
                           int64_t limit) {
  Checked lowest = offset;
  Checked highest = offset;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return true;
    Checked& end = strides[axis] < 0 ? lowest : highest;
    end = end + Checked(sizes[axis] - 1) * strides[axis];
  }
  return lowest.within(0, limit - 1) && highest.within(0, limit - 1);
}

}  // namespace rushlight
