#pragma once

#include "rushlight/tensor.h"

namespace rushlight::kernels {

/// Evenly spaced elements of any type. Kernels that work on spans need no copy of their loops per type.
struct StridedSpan {
  std::byte* data = nullptr;
  int64_t stride = 1;
  DType dtype = DType::kFloat32;
  int element_bytes = 4;

  StridedSpan() = default;
  StridedSpan(const void* data, DType dtype, int64_t stride = 1)
      : data(static_cast<std::byte*>(const_cast<void*>(data))),
        stride(stride),
        dtype(dtype),
        element_bytes(size_of(dtype)) {}
  StridedSpan(const Tensor& tensor, int64_t stride) : StridedSpan(tensor.data, tensor.dtype, stride) {}

  /// The span that starts `offset` elements further on in memory.
  StridedSpan at(int64_t offset) const {
    StridedSpan moved = *this;
    moved.data += offset * element_bytes;
    return moved;
  }
  StridedSpan skip(int64_t steps) const { return at(steps * stride); }
};

/// Copies `count` elements, converting as PyTorch's `to` does. Complex numbers are only ever copied.
void copy_span(StridedSpan from, StridedSpan to, int64_t count);

/// Calls `body` with an unsigned integer of this many bytes, for code that moves elements unread.
template <class Body>
void with_word(int bytes, Body body) {
  switch (bytes) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    default: return body(uint64_t{});
  }
}

}  // namespace rushlight::kernels
