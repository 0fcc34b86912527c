/* Runs the model where it lies in flash, and prints the bytes of its output. */

#include <rushlight/c.h>

#include "board.h"

#define IN_FLASH(name, path)                                                                \
  __asm__(".pushsection .files, \"a\"\n.balign 64\n" #name ": .incbin \"" path "\"\n" #name \
          "_end:\n.popsection");                                                            \
  extern const char name[], name##_end[]

IN_FLASH(program, MODEL);
IN_FLASH(features, INPUT);

static _Alignas(64) char arena[ARENA_BYTES];
static _Alignas(8) unsigned char results[1024];

static size_t bytes_of(const rushlight_tensor* x) {
  size_t bytes = x->dtype <= RUSHLIGHT_INT8 ? 1 : x->dtype == RUSHLIGHT_FLOAT32 ? 4 : 0;
  for (int axis = 0; axis < x->rank; ++axis) bytes *= (size_t)x->sizes[axis];
  return bytes;
}

static int fail(const char* message) {
  print(message);
  print("\n");
  return 1;
}

int main(void) {
  rushlight_model* model = NULL;
  rushlight_error error;
  rushlight_port in;
  rushlight_port out;
  if (rushlight_load_static(program, program_end - program, arena, sizeof arena, &model, &error) ||
      rushlight_input(model, NULL, 0, &in, &error) || rushlight_output(model, NULL, 0, &out, &error))
    return fail(error.message);
  const size_t count = bytes_of(&out.tensor);
  if (count == 0 || count > sizeof results)
    return fail("the output must be bytes or float32, and fit `results`");
  if (bytes_of(&in.tensor) != (size_t)(features_end - features))
    return fail("INPUT must hold just the input's bytes or float32, without a header such as a .npy file's");

  in.tensor.data = (void*)features;
  out.tensor.data = results;
  if (rushlight_run(model, NULL, &in.tensor, 1, &out.tensor, 1, &error)) return fail(error.message);
  for (size_t i = 0; i < count; ++i) {
    const char* digits = "0123456789abcdef";
    print((char[]){digits[results[i] >> 4], digits[results[i] & 15], 0});
  }
  print("\n");
  return 0;
}
