/* Generates text from C. Link `rushlight::c`, or the library that pkg-config names. `rushlight/text.h`
 * says more of what each part does. */

#pragma once

/* NOLINTBEGIN(modernize-use-using) */

#include "rushlight/c.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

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

/* They may be freed in any order. All text is UTF-8. */
typedef struct rushlight_language_model rushlight_language_model;
typedef struct rushlight_chat rushlight_chat;
typedef struct rushlight_reply rushlight_reply;

rushlight_status rushlight_language_load(const char* path, const rushlight_options* options,
                                         rushlight_language_model** model, rushlight_error* error);
/* Part of an open file, such as an app's asset, which may be closed afterwards. */
rushlight_status rushlight_language_load_descriptor(int descriptor, int64_t offset, int64_t size,
                                                    const rushlight_options* options,
                                                    rushlight_language_model** model, rushlight_error* error);

/* `draft` is the file of a smaller model with the same tokenizer, which guesses tokens ahead. */
rushlight_status rushlight_language_load_with_draft(const char* path, const char* draft,
                                                    const rushlight_options* options,
                                                    rushlight_language_model** model, rushlight_error* error);

/* Answers one message in the model's chat format. A model that has none continues the text. */
rushlight_status rushlight_generate(const rushlight_language_model* model, const char* prompt,
                                    const rushlight_sampling* sampling, rushlight_reply** reply,
                                    rushlight_error* error);

/* Gives the assistant's next message after these, which are a JSON list. */
rushlight_status rushlight_generate_messages(const rushlight_language_model* model, const char* messages,
                                             const rushlight_sampling* sampling, rushlight_reply** reply,
                                             rushlight_error* error);
/* Continues the text, in no format. */
rushlight_status rushlight_complete(const rushlight_language_model* model, const char* text,
                                    const rushlight_sampling* sampling, rushlight_reply** reply,
                                    rushlight_error* error);

/* `system` may be NULL, for the chat format's own. */
rushlight_status rushlight_chat_start(const rushlight_language_model* model, const char* system,
                                      int drop_oldest, rushlight_chat** chat, rushlight_error* error);
rushlight_status rushlight_chat_send(rushlight_chat* chat, const char* message,
                                     const rushlight_sampling* sampling, rushlight_reply** reply,
                                     rushlight_error* error);
/* The same for a JSON list of messages, such as the results of tools. */
rushlight_status rushlight_chat_send_messages(rushlight_chat* chat, const char* messages,
                                              const rushlight_sampling* sampling, rushlight_reply** reply,
                                              rushlight_error* error);
rushlight_status rushlight_chat_save_with_cache(const rushlight_chat* chat, const char* path,
                                                rushlight_error* error);
rushlight_status rushlight_chat_save(const rushlight_chat* chat, const char* path, rushlight_error* error);
rushlight_status rushlight_chat_restore(rushlight_chat* chat, const char* path, rushlight_error* error);

/* Takes one token further. `text` is set to the whole characters that this adds to the answer, which may be
 * none and last until the next call; or to NULL once the reply has ended. `size`, which may be NULL, gets
 * their bytes. */
rushlight_status rushlight_reply_next(rushlight_reply* reply, const char** text, size_t* size,
                                      rushlight_error* error);
/* The reply so far, as a JSON object that lasts until the next call of this function. It has the assistant's
 * "message" with its reasoning and tool calls, the "tokens", their "logprobs", and why it has come to an
 * "end". */
rushlight_status rushlight_reply_json(rushlight_reply* reply, const char** json, rushlight_error* error);
rushlight_speed rushlight_reply_speed(const rushlight_reply* reply);

/* These do nothing with NULL. Any thread may cancel. */
void rushlight_reply_cancel(rushlight_reply* reply);
void rushlight_reply_free(rushlight_reply* reply);
void rushlight_chat_free(rushlight_chat* chat);
void rushlight_language_free(rushlight_language_model* model);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-use-using) */
