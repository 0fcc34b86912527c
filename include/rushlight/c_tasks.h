/* Speech, search, translation and vision from C. Link `rushlight::c_tasks` in place of `rushlight::c`, all of
 * which it has too. `rushlight/tasks.h` says more of what each part does. */

#pragma once

/* NOLINTBEGIN(modernize-use-using) */

#include "rushlight/c_text.h"

#ifdef __cplusplus
extern "C" {
#endif

/* They may be freed in any order. All text is UTF-8. */
typedef struct rushlight_task rushlight_task;
typedef struct rushlight_transcript rushlight_transcript;

typedef struct {
  /* Rows of pixels. If `channels` is 0, it is the content of a PNG or JPEG file instead. */
  const uint8_t* data;
  size_t size;
  int32_t height;
  int32_t width;
  /* Grey, grey and alpha, RGB or RGBA. */
  int32_t channels;
} rushlight_image;

/* Set one of the first three. What they point to is copied. */
typedef struct {
  /* Of a WAV, FLAC, Ogg or MP3 file. */
  const char* path;
  /* The `size` bytes of such a file. */
  const void* content;
  /* `size` numbers from -1 to 1, for each channel in turn. */
  const float* samples;
  size_t size;
  /* Of samples. 0 means the model's own rate, and one channel. */
  int32_t rate;
  int32_t channels;
} rushlight_audio;

typedef struct {
  /* In seconds. */
  double start;
  double end;
  /* It lasts until the next call of `rushlight_transcript_next`. */
  const char* text;
} rushlight_segment;

RUSHLIGHT_API rushlight_status rushlight_task_load(const char* path, const rushlight_options* options,
                                                   rushlight_task** task, rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_task_load_program(const rushlight_program* program,
                                                           const rushlight_options* options,
                                                           rushlight_task** task, rushlight_error* error);
/* For "embed", "rank", "classify", "transcribe" or "generate". */
RUSHLIGHT_API int rushlight_task_can(const rushlight_task* task, const char* ability);

/* Gives floats, as a row for each text. `prompt` is NULL, or the name of one of the model's own. */
RUSHLIGHT_API rushlight_status rushlight_embed(const rushlight_task* task, const char* const* texts,
                                               size_t count, const char* prompt, rushlight_buffer* rows,
                                               rushlight_error* error);
/* Gives a float for each text, in their own order. The higher, the better it fits. */
RUSHLIGHT_API rushlight_status rushlight_rank(const rushlight_task* task, const char* query,
                                              const char* const* texts, size_t count,
                                              rushlight_buffer* scores, rushlight_error* error);
/* Gives JSON: for each text a list of objects with a "label" and a "score". Those of a model that labels
 * tokens also have their "text", and its "start" and "end" in bytes. */
RUSHLIGHT_API rushlight_status rushlight_classify_texts(const rushlight_task* task, const char* const* texts,
                                                        size_t count, rushlight_buffer* json,
                                                        rushlight_error* error);
/* Gives one such list. */
RUSHLIGHT_API rushlight_status rushlight_classify_image(const rushlight_task* task,
                                                        const rushlight_image* image, rushlight_buffer* json,
                                                        rushlight_error* error);

/* Answers a prompt about any number of images. */
RUSHLIGHT_API rushlight_status rushlight_task_generate(const rushlight_task* task, const char* prompt,
                                                       const rushlight_image* images, size_t count,
                                                       const rushlight_sampling* sampling,
                                                       rushlight_reply** reply, rushlight_error* error);
/* For messages and chats, which may hold pictures as data: URLs. */
RUSHLIGHT_API rushlight_status rushlight_task_language(const rushlight_task* task,
                                                       rushlight_language_model** model,
                                                       rushlight_error* error);

/* `settings` is NULL, or a JSON object with any of "language", "translate", "prompt" and "timestamps". */
RUSHLIGHT_API rushlight_status rushlight_transcribe(const rushlight_task* task, const rushlight_audio* audio,
                                                    const char* settings, rushlight_transcript** transcript,
                                                    rushlight_error* error);
/* Hears up to half a minute more, which may add segments. `goes_on` is set to 0 once all has been heard. */
RUSHLIGHT_API rushlight_status rushlight_transcript_next(rushlight_transcript* transcript, int* goes_on,
                                                         rushlight_error* error);
/* Its text is NULL if there are not so many yet. */
RUSHLIGHT_API rushlight_segment rushlight_transcript_segment(const rushlight_transcript* transcript,
                                                             size_t index);
/* From 0 to 1. */
RUSHLIGHT_API double rushlight_transcript_progress(const rushlight_transcript* transcript);
/* Gives what has been heard so far, as "text", "json", "srt" or "vtt". */
RUSHLIGHT_API rushlight_status rushlight_transcript_format(const rushlight_transcript* transcript,
                                                           const char* format, rushlight_buffer* text,
                                                           rushlight_error* error);

/* These do nothing with NULL. */
RUSHLIGHT_API void rushlight_transcript_free(rushlight_transcript* transcript);
RUSHLIGHT_API void rushlight_task_free(rushlight_task* task);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using) */
