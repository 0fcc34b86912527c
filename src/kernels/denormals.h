#pragma once

#include <cstdint>

namespace rushlight::kernels {

/// Treats subnormal floats as zero on this thread while it lives. On Intel cores each one costs over a
/// hundred cycles, which weights that have decayed to nothing would pay in every product. Only sums of
/// products run under it, where 1e-38 is far below the rounding error.
class FlushDenormals {
 public:
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

#ifdef __SSE__
  FlushDenormals() : saved_(__builtin_ia32_stmxcsr()) { __builtin_ia32_ldmxcsr(saved_ | kFlushBits); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  static constexpr uint32_t kFlushBits = 0x8040;
  uint32_t saved_;
#else
  FlushDenormals() {}  // Arm cores handle subnormals at full speed.
#endif
};

}  // namespace rushlight::kernels
