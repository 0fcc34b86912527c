/* Loads and runs compiled programs from C. Link `rushlight::c`, the library that pkg-config names, or
 * on a microcontroller a target of `rushlight_add_runtime`. */

#pragma once

/* NOLINTBEGIN(modernize-use-using, modernize-use-nullptr) */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On Windows, define RUSHLIGHT_STATIC if you link a static library. */
#if !defined(_WIN32)
#define RUSHLIGHT_API __attribute__((visibility("default")))
#elif defined(RUSHLIGHT_EXPORTS)
#define RUSHLIGHT_API __declspec(dllexport)
#elif defined(RUSHLIGHT_STATIC)
#define RUSHLIGHT_API
#else
#define RUSHLIGHT_API __declspec(dllimport)
#endif

/* That of the library in use, such as "0.1.0". */
RUSHLIGHT_API const char* rushlight_version(void);

typedef enum {
  RUSHLIGHT_OK,
  RUSHLIGHT_FAILURE,      /* Anything that fits none of the others. */
  RUSHLIGHT_UNSUPPORTED,  /* A valid file that needs something this build lacks. */
  RUSHLIGHT_FORMAT_ERROR, /* A damaged file, or one of another kind. */
  RUSHLIGHT_INPUT_ERROR   /* Arguments that the model does not accept. */
} rushlight_status;

/* A function that fails writes the cause here, unless it was given NULL. */
typedef struct {
  char message[512];
} rushlight_error;

enum {
  RUSHLIGHT_UINT8 = 0,
  RUSHLIGHT_INT8 = 1,
  RUSHLIGHT_INT16 = 2,
  RUSHLIGHT_INT32 = 3,
  RUSHLIGHT_INT64 = 4,
  RUSHLIGHT_FLOAT16 = 5,
  RUSHLIGHT_FLOAT32 = 6,
  RUSHLIGHT_FLOAT64 = 7,
  RUSHLIGHT_COMPLEX64 = 9,
  RUSHLIGHT_BOOL = 11,
  RUSHLIGHT_BFLOAT16 = 15,
  RUSHLIGHT_UINT16 = 27
};

enum { RUSHLIGHT_MAX_RANK = 12 };

/* A view of memory. Strides count elements. */
typedef struct {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t sizes[RUSHLIGHT_MAX_RANK];
  int64_t strides[RUSHLIGHT_MAX_RANK];
} rushlight_tensor;

/* An input or output of a method. */
typedef struct {
  const char* name;
  /* Row-major, and without data. A size that varies between calls is -1, and then the strides are 0. */
  rushlight_tensor tensor;
  /* Of a quantized port, whose integer q stands for (q - zero_point) * scale. Any other has a scale of 0. */
  float scale;
  int32_t zero_point;
  /* Whether it is an input that the method writes to. */
  int32_t mutated;
  /* For later facts. */
  int32_t reserved[5];
} rushlight_port;

/* Zeros, or NULL for all of it, give the defaults. */
typedef struct {
  /* By default one for each fast core that this process may use, up to 8. */
  int32_t threads;
  /* The .ptd file with the program's weights, if they were saved apart. */
  const char* data;
  /* The most bytes of state and working memory that the model may take. By default the machine's memory. */
  int64_t memory_limit;
  /* How many times one run may go round its loops, all counted together. By default ten million. */
  int64_t loop_budget;
  /* Custom kernels and delegates, as rushlight/c_extensions.h describes them. */
  const struct rushlight_extensions* extensions;
  /* Which GPU runs a program for the target vulkan. They count from 0, with the best first. */
  int64_t gpu;
  /* For later options. They must be zero. */
  int64_t reserved[4];
} rushlight_options;

/* A program with its own working memory and state. */
typedef struct rushlight_model rushlight_model;

/* All but `rushlight_load_static` need an operating system. Calls of such a model from several threads take
 * turns. */

RUSHLIGHT_API rushlight_status rushlight_load(const char* path, const rushlight_options* options,
                                              rushlight_model** model, rushlight_error* error);
/* The bytes must outlive the model. They are copied if they are not aligned to 64. */
RUSHLIGHT_API rushlight_status rushlight_load_memory(const void* program, size_t size,
                                                     const rushlight_options* options,
                                                     rushlight_model** model, rushlight_error* error);
/* Part of an open file, such as an app's asset, which may be closed afterwards. */
RUSHLIGHT_API rushlight_status rushlight_load_descriptor(int descriptor, int64_t offset, int64_t size,
                                                         const rushlight_options* options,
                                                         rushlight_model** model, rushlight_error* error);

/* Where a file is: at the `path` if that is set, else in `memory`, else in an open file. Memory must outlive
 * all that is loaded from it, and a descriptor may be closed at once. */
typedef struct {
  const char* path;
  const void* memory;
  int32_t descriptor;
  /* Within the open file. */
  int64_t offset;
  /* Of the memory, or of the part of the open file. */
  int64_t size;
} rushlight_source;

/* A checked file, which any number of models and threads may share. It may be freed before those. */
typedef struct rushlight_program rushlight_program;

/* `data` are the .ptd files to look in, if its weights were saved apart. */
RUSHLIGHT_API rushlight_status rushlight_open(const rushlight_source* file, const rushlight_source* data,
                                              size_t data_count, rushlight_program** program,
                                              rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_load_program(const rushlight_program* program,
                                                      const rushlight_options* options,
                                                      rushlight_model** model, rushlight_error* error);
RUSHLIGHT_API void rushlight_program_free(rushlight_program* program);

/* For a microcontroller: the program is read where it is, and must be aligned to 64. All memory comes from
 * the arena, whose size `rushlight inspect` gives. Such a model takes only row-major tensors that do not
 * overlap, and one call at a time. */
RUSHLIGHT_API rushlight_status rushlight_load_static(const void* program, size_t size, void* arena,
                                                     size_t arena_size, rushlight_model** model,
                                                     rushlight_error* error);

/* This, `rushlight_reset`, `rushlight_seed` and `rushlight_cancel` do nothing with NULL. */
RUSHLIGHT_API void rushlight_free(rushlight_model* model);

/* The name of a method, which lasts as long as the model; or NULL beyond the last. */
RUSHLIGHT_API const char* rushlight_method_name(const rushlight_model* model, size_t index);

/* In these, a `method` of NULL means "forward", or else the only one. */

RUSHLIGHT_API rushlight_status rushlight_count_ports(const rushlight_model* model, const char* method,
                                                     size_t* inputs, size_t* outputs, rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_input(const rushlight_model* model, const char* method, size_t index,
                                               rushlight_port* port, rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_output(const rushlight_model* model, const char* method,
                                                size_t index, rushlight_port* port, rushlight_error* error);

/* Writes the results to `outputs`, which have their types and shapes. One whose data is NULL is instead set
 * to view memory of the model's, which lasts until its next run; a static model has that only for a result
 * whose shape depends on data. After a failure the model is still usable. */
RUSHLIGHT_API rushlight_status rushlight_run(rushlight_model* model, const char* method,
                                             const rushlight_tensor* inputs, size_t input_count,
                                             rushlight_tensor* outputs, size_t output_count,
                                             rushlight_error* error);

/* Puts the state back to its exported values, and starts the random numbers again from their seed. */
RUSHLIGHT_API void rushlight_reset(rushlight_model* model);

/* Starts the model's random numbers from this seed. No run may be in progress. Until then, a static model has
 * the seed 0, and any other one a seed of its own. */
RUSHLIGHT_API void rushlight_seed(rushlight_model* model, uint64_t seed);

/* Makes the run in progress, on another thread or under an interrupt, fail before its next step. */
RUSHLIGHT_API void rushlight_cancel(rushlight_model* model);

/* Where and how to record the time of each step, for `rushlight profile --recording`. */
typedef struct {
  /* It never goes back. */
  uint64_t (*clock)(void);
  uint64_t ticks_per_second;
  /* Aligned to 8. It takes 128 bytes, and 24 more for each run and each step of it. */
  void* memory;
  size_t size;
} rushlight_recorder;

/* Records each later run that fits. Neither of these two may be called during a run. */
RUSHLIGHT_API rushlight_status rushlight_start_recording(rushlight_model* model,
                                                         const rushlight_recorder* recorder,
                                                         rushlight_error* error);
/* Returns how many bytes, from the start of the memory, are the recording. */
RUSHLIGHT_API size_t rushlight_stop_recording(rushlight_model* model);

/* Of its elements, if they lie without gaps. It is 0 if the type or the shape is not valid. */
RUSHLIGHT_API size_t rushlight_byte_count(const rushlight_tensor* tensor);

/* A row-major view. */
RUSHLIGHT_API rushlight_tensor rushlight_contiguous(void* data, int32_t dtype, int32_t rank,
                                                    const int64_t* sizes);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using, modernize-use-nullptr) */
