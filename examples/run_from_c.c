/* Runs a model with one float input, which it fills with a ramp, and prints its first output.
 *
 *   cc run_from_c.c $(pkg-config --cflags --libs rushlight) && ./a.out model.pte
 */

#include <rushlight/c.h>
#include <stdio.h>
#include <stdlib.h>

static size_t count_of(const rushlight_tensor* x) {
  size_t count = 1;
  for (int axis = 0; axis < x->rank; ++axis) count *= x->sizes[axis] > 0 ? (size_t)x->sizes[axis] : 0;
  return count;
}

static rushlight_status run(rushlight_model* model, rushlight_error* error) {
  rushlight_port port;
  rushlight_status status = rushlight_input(model, NULL, 0, &port, error);
  if (status != RUSHLIGHT_OK) return status;
  const size_t count = count_of(&port.tensor);
  float* numbers = malloc(count * sizeof(float));
  for (size_t i = 0; numbers != NULL && i < count; ++i) numbers[i] = (float)i / (float)count;

  const rushlight_tensor input =
      rushlight_contiguous(numbers, RUSHLIGHT_FLOAT32, port.tensor.rank, port.tensor.sizes);
  /* Without data, it comes to view the model's own memory. */
  rushlight_tensor output = {0};
  status = rushlight_run(model, NULL, &input, 1, &output, 1, error);
  for (size_t i = 0; status == RUSHLIGHT_OK && output.dtype == RUSHLIGHT_FLOAT32 && i < count_of(&output);
       ++i)
    printf("%.9g\n", ((const float*)output.data)[i]);
  free(numbers);
  return status;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: run_from_c model.pte\n", stderr);
    return 2;
  }
  rushlight_model* model = NULL;
  rushlight_error error;
  rushlight_status status = rushlight_load(argv[1], NULL, &model, &error);
  if (status == RUSHLIGHT_OK) status = run(model, &error);
  rushlight_free(model);
  if (status != RUSHLIGHT_OK) fprintf(stderr, "%s\n", error.message);
  return status != RUSHLIGHT_OK;
}
