#pragma once

// A box is a piece of a tensor with up to three axes, small enough for the first-level cache.

#include <cstring>

#include "kernels/strided_span.h"

namespace rushlight::kernels {

inline constexpr int kBoxLevels = 3;
/// Sizes or strides, innermost first.
using BoxSizes = std::array<int64_t, kBoxLevels>;

inline int64_t count_of(const BoxSizes& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

struct Box {
  std::byte* data;
  DType dtype;
  BoxSizes strides;

  static Box at(const void* data, DType dtype, const BoxSizes& strides) {
    return {static_cast<std::byte*>(const_cast<void*>(data)), dtype, strides};
  }
  static Box dense(const void* data, DType dtype, const BoxSizes& sizes) {
    return at(data, dtype, {1, sizes[0], sizes[0] * sizes[1]});
  }

  bool is_dense(const BoxSizes& sizes) const {
    return (sizes[0] == 1 || strides[0] == 1) && (sizes[1] == 1 || strides[1] == sizes[0]) &&
           (sizes[2] == 1 || strides[2] == sizes[0] * sizes[1]);
  }
};

/// Converts as `copy_span` does. Short rows, broadcasts and transposes all move in vectors.
void copy_box(Box from, Box to, BoxSizes sizes);

/// `memmove` for ranges that are apart or the same, without the cost of a call where they are short.
inline void move_bytes(const std::byte* from, std::byte* to, int64_t count) {
  const auto both_ends = [&]<int64_t kBytes>(std::integral_constant<int64_t, kBytes>) {
    std::array<std::byte, kBytes> part;
    for (const int64_t at : {int64_t{0}, count - kBytes}) {
      std::memcpy(&part, from + at, kBytes);
      std::memcpy(to + at, &part, kBytes);
    }
  };
  if (count > 128) return void(std::memmove(to, from, count));
  if (count > 64) return both_ends(std::integral_constant<int64_t, 64>());
  if (count > 32) return both_ends(std::integral_constant<int64_t, 32>());
  if (count >= 16) return both_ends(std::integral_constant<int64_t, 16>());
  if (count >= 8) return both_ends(std::integral_constant<int64_t, 8>());
  if (count >= 4) return both_ends(std::integral_constant<int64_t, 4>());
  if (count >= 2) return both_ends(std::integral_constant<int64_t, 2>());
  if (count == 1) *to = *from;
}

}  // namespace rushlight::kernels
