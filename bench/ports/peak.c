/* The most multiply-adds that an engine can do: twelve chains that touch no memory. */

#include <wasm_simd128.h>

__attribute__((export_name("multiply"))) float multiply(int rounds, float x) {
  const v128_t factor = wasm_f32x4_splat(x);
  v128_t sums[12];
  for (int i = 0; i < 12; ++i) sums[i] = wasm_f32x4_splat(x + (float)i);
  while (rounds-- > 0) {
    for (int i = 0; i < 12; ++i) sums[i] = wasm_f32x4_relaxed_madd(factor, factor, sums[i]);
  }
  for (int i = 1; i < 12; ++i) sums[0] = wasm_f32x4_add(sums[0], sums[i]);
  return wasm_f32x4_extract_lane(sums[0], 0) + wasm_f32x4_extract_lane(sums[0], 1);
}
