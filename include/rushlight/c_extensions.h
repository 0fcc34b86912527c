/* Custom kernels and delegates in C. They are those of rushlight/runtime.h and rushlight/delegate.h, which
 * say more. A callback that fails writes the cause to its `error`, which is never NULL. */

#pragma once

/* NOLINTBEGIN(modernize-use-using) */

#include "rushlight/c.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One call of a custom kernel. Its tensors are row-major. */
typedef struct {
  const rushlight_tensor* inputs;
  size_t input_count;
  const rushlight_tensor* outputs;
  size_t output_count;
  /* For the functions below. */
  const void* internal;
} rushlight_kernel_call;

/* The operator's other arguments. A single number is a list of one, and one that is absent has a count of 0.
 * No zero need follow the text. */
RUSHLIGHT_API const int64_t* rushlight_call_integers(const rushlight_kernel_call* call, const char* name,
                                                     size_t* count);
RUSHLIGHT_API const double* rushlight_call_reals(const rushlight_kernel_call* call, const char* name,
                                                 size_t* count);
RUSHLIGHT_API const char* rushlight_call_text(const rushlight_kernel_call* call, const char* name,
                                              size_t* count);

/* Shares [0, `count`) out among the model's threads. */
RUSHLIGHT_API void rushlight_call_parallel_for(const rushlight_kernel_call* call, int64_t count,
                                               void (*body)(void* context, int64_t begin, int64_t end),
                                               void* context);

typedef struct {
  /* As `custom_ops` gave it at compile time. */
  const char* name;
  rushlight_status (*run)(void* context, const rushlight_kernel_call* call, rushlight_error* error);
  void* context;
} rushlight_kernel;

/* One partition of one loaded model. */
typedef struct {
  /* Both last as long as the model. The payload is aligned to 64. */
  const void* payload;
  size_t payload_size;
  const char* options;
  /* Row-major, and of fixed shapes. They have data only during `run`. */
  const rushlight_tensor* inputs;
  size_t input_count;
  const rushlight_tensor* outputs;
  size_t output_count;
  /* For `init` to set. During `run`, `scratch` has that much working memory, aligned to 64. */
  void* handle;
  int64_t scratch_bytes;
  void* scratch;
} rushlight_partition;

/* `init` and `destroy` may be NULL. */
typedef struct {
  /* As files name it. */
  const char* name;
  rushlight_status (*init)(void* context, rushlight_partition* partition, rushlight_error* error);
  rushlight_status (*run)(void* context, const rushlight_partition* partition, rushlight_error* error);
  /* Once for each `init` that succeeded. */
  void (*destroy)(void* context, const rushlight_partition* partition);
  void* context;
} rushlight_delegate;

/* A load copies all of it. Each `context` must outlive the model. */
typedef struct rushlight_extensions {
  const rushlight_kernel* kernels;
  size_t kernel_count;
  const rushlight_delegate* delegates;
  size_t delegate_count;
} rushlight_extensions;

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using) */
