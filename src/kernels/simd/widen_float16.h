#pragma once

// For the wrappers whose instructions lack it.

namespace rushlight::kernels {
namespace {

/// As `Float16::widen`.
inline Vec load_float16(const void* from) {
  const Sums half = load_halves(from);
  const Sums size = half & 0x7fff;
  const Vec subnormal = __builtin_convertvector(reinterpret_cast<IntVec>(size), Vec) * 0x1p-24f;
  const Sums others = (size << 13) + (size >= 0x7c00 ? Sums{} + 0x70000000 : Sums{} + 0x38000000);
  return reinterpret_cast<Vec>((size < 0x400 ? reinterpret_cast<Sums>(subnormal) : others) | (half & 0x8000)
                                                                                                 << 16);
}

}  // namespace
}  // namespace rushlight::kernels
