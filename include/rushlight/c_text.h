/* Generates text from C. Link `rushlight::c`, or the library that pkg-config names. `rushlight/text.h`
 * says more of what each part does. */

#pragma once

/* NOLINTBEGIN(modernize-use-using) */

#include "rushlight/c.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A zero, or NULL for all of it, leaves a setting as the model has it. Whatever the model has, a `top_k` of 1
 * takes the likeliest token, and INT64_MAX lifts the limit of `top_k` or `max_tokens`. */
typedef struct {
  double temperature;
  int64_t top_k;
  double top_p;
  double repetition_penalty;
  /* With 0, each reply draws differently. */
  uint64_t seed;
  int64_t max_tokens;
  /* Any other settings, as a JSON object with the names that they have in Python, such as
   * {"stop": ["\n"], "schema": {"type": "integer"}, "enable_thinking": false}. */
  const char* json;
  /* For later options. They must be zero. */
  int64_t reserved[5];
} rushlight_sampling;

typedef struct {
  int64_t prompt_tokens;
  int64_t tokens;
  double prompt_tokens_per_second;
  double tokens_per_second;
} rushlight_speed;

/* A result for `rushlight_buffer_free`. Text has a zero after it, which is not counted. */
typedef struct {
  void* data;
  /* Of elements. */
  size_t count;
} rushlight_buffer;

typedef enum {
  RUSHLIGHT_END_NOT_YET,
  RUSHLIGHT_END_STOP_TOKEN,
  RUSHLIGHT_END_MAX_TOKENS,
  RUSHLIGHT_END_CANCELLED,
  RUSHLIGHT_END_FAILED,
  RUSHLIGHT_END_STOP_STRING
} rushlight_end;

/* They may be freed in any order. All text is UTF-8. */
typedef struct rushlight_language_model rushlight_language_model;
typedef struct rushlight_chat rushlight_chat;
typedef struct rushlight_reply rushlight_reply;

RUSHLIGHT_API rushlight_status rushlight_language_load(const char* path, const rushlight_options* options,
                                                       rushlight_language_model** model,
                                                       rushlight_error* error);
/* Part of an open file, such as an app's asset, which may be closed afterwards. */
RUSHLIGHT_API rushlight_status rushlight_language_load_descriptor(int descriptor, int64_t offset,
                                                                  int64_t size,
                                                                  const rushlight_options* options,
                                                                  rushlight_language_model** model,
                                                                  rushlight_error* error);

/* `draft` may be NULL. It is a smaller model with the same tokenizer, which guesses tokens ahead. */
RUSHLIGHT_API rushlight_status rushlight_language_load_program(const rushlight_program* program,
                                                               const rushlight_program* draft,
                                                               const rushlight_options* options,
                                                               rushlight_language_model** model,
                                                               rushlight_error* error);

/* How many tokens a prompt and its reply can have together. */
RUSHLIGHT_API int64_t rushlight_language_context(const rushlight_language_model* model);
RUSHLIGHT_API int rushlight_language_has_chat_format(const rushlight_language_model* model);

/* Gives int32_t tokens. The spelling of a special token stays text unless `special`. */
RUSHLIGHT_API rushlight_status rushlight_encode(const rushlight_language_model* model, const char* text,
                                                size_t size, int special, rushlight_buffer* tokens,
                                                rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_decode(const rushlight_language_model* model, const int32_t* tokens,
                                                size_t count, rushlight_buffer* text, rushlight_error* error);
/* Gives the tokens that `rushlight_generate_messages` starts from. */
RUSHLIGHT_API rushlight_status rushlight_prompt_of(const rushlight_language_model* model,
                                                   const char* messages, const rushlight_sampling* sampling,
                                                   rushlight_buffer* tokens, rushlight_error* error);
/* Gives a float for each token of the vocabulary: its logit for coming after these. */
RUSHLIGHT_API rushlight_status rushlight_logits(const rushlight_language_model* model, const int32_t* tokens,
                                                size_t count, rushlight_buffer* logits,
                                                rushlight_error* error);

/* Answers one message in the model's chat format. A model that has none continues the text. */
RUSHLIGHT_API rushlight_status rushlight_generate(const rushlight_language_model* model, const char* prompt,
                                                  const rushlight_sampling* sampling, rushlight_reply** reply,
                                                  rushlight_error* error);

/* Gives the assistant's next message after these, which are a JSON list. */
RUSHLIGHT_API rushlight_status rushlight_generate_messages(const rushlight_language_model* model,
                                                           const char* messages,
                                                           const rushlight_sampling* sampling,
                                                           rushlight_reply** reply, rushlight_error* error);
/* Continues the text, in no format. */
RUSHLIGHT_API rushlight_status rushlight_complete(const rushlight_language_model* model, const char* text,
                                                  const rushlight_sampling* sampling, rushlight_reply** reply,
                                                  rushlight_error* error);

/* Continues exactly these tokens. */
RUSHLIGHT_API rushlight_status rushlight_complete_tokens(const rushlight_language_model* model,
                                                         const int32_t* tokens, size_t count,
                                                         const rushlight_sampling* sampling,
                                                         rushlight_reply** reply, rushlight_error* error);

/* `system` may be NULL, for the chat format's own. */
RUSHLIGHT_API rushlight_status rushlight_chat_start(const rushlight_language_model* model, const char* system,
                                                    int drop_oldest, rushlight_chat** chat,
                                                    rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_chat_send(rushlight_chat* chat, const char* message,
                                                   const rushlight_sampling* sampling,
                                                   rushlight_reply** reply, rushlight_error* error);
/* The same for a JSON list of messages, such as the results of tools. */
RUSHLIGHT_API rushlight_status rushlight_chat_send_messages(rushlight_chat* chat, const char* messages,
                                                            const rushlight_sampling* sampling,
                                                            rushlight_reply** reply, rushlight_error* error);
/* Gives a JSON object with the "system" prompt, the "turns" as pairs of a message and its reply, and how many
 * of those are "dropped". */
RUSHLIGHT_API rushlight_status rushlight_chat_json(const rushlight_chat* chat, rushlight_buffer* json,
                                                   rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_chat_save_with_cache(const rushlight_chat* chat, const char* path,
                                                              rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_chat_save(const rushlight_chat* chat, const char* path,
                                                   rushlight_error* error);
RUSHLIGHT_API rushlight_status rushlight_chat_restore(rushlight_chat* chat, const char* path,
                                                      rushlight_error* error);

/* Takes one token further. `text` is set to the whole characters that this adds to the answer, which may be
 * none and last until the next call; or to NULL once the reply has ended. `size`, which may be NULL, gets
 * their bytes. */
RUSHLIGHT_API rushlight_status rushlight_reply_next(rushlight_reply* reply, const char** text, size_t* size,
                                                    rushlight_error* error);
/* Gives the reply so far as a JSON object. It has the assistant's "message" with its reasoning and tool
 * calls, the "tokens", their "logprobs", and its "end". */
RUSHLIGHT_API rushlight_status rushlight_reply_json(const rushlight_reply* reply, rushlight_buffer* json,
                                                    rushlight_error* error);
/* So far. It lasts until the next call of `rushlight_reply_next`. `size` may be NULL. */
RUSHLIGHT_API const char* rushlight_reply_reasoning(const rushlight_reply* reply, size_t* size);
RUSHLIGHT_API rushlight_end rushlight_reply_end(const rushlight_reply* reply);
RUSHLIGHT_API rushlight_speed rushlight_reply_speed(const rushlight_reply* reply);

/* These do nothing with NULL. Any thread may cancel. */
RUSHLIGHT_API void rushlight_reply_cancel(rushlight_reply* reply);
RUSHLIGHT_API void rushlight_buffer_free(rushlight_buffer* buffer);
RUSHLIGHT_API void rushlight_reply_free(rushlight_reply* reply);
RUSHLIGHT_API void rushlight_chat_free(rushlight_chat* chat);
RUSHLIGHT_API void rushlight_language_free(rushlight_language_model* model);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using) */
