/* Chats with a language model: each argument after the first is a message.
 *
 *   cc chat_from_c.c $(pkg-config --cflags --libs rushlight) && ./a.out model.pte "Hello" "Tell me more"
 */

#include <rushlight/c_text.h>
#include <stdio.h>

static rushlight_status answer(rushlight_chat* chat, const char* message, rushlight_error* error) {
  const rushlight_sampling sampling = {.max_tokens = 24};
  rushlight_reply* reply = NULL;
  rushlight_status status = rushlight_chat_send(chat, message, &sampling, &reply, error);
  for (const char* text = ""; status == RUSHLIGHT_OK && text != NULL;) {
    size_t size = 0;
    status = rushlight_reply_next(reply, &text, &size, error);
    if (size > 0 && (fwrite(text, 1, size, stdout) != size || fflush(stdout) != 0))
      rushlight_reply_cancel(reply);
  }
  printf("\n");
  rushlight_reply_free(reply);
  return status;
}

int main(int argc, char** argv) {
  rushlight_error error;
  rushlight_language_model* model = NULL;
  rushlight_chat* chat = NULL;
  rushlight_status status = rushlight_language_load(argc > 1 ? argv[1] : NULL, NULL, &model, &error);
  if (status == RUSHLIGHT_OK) status = rushlight_chat_start(model, NULL, 1, &chat, &error);
  for (int i = 2; i < argc && status == RUSHLIGHT_OK; ++i) status = answer(chat, argv[i], &error);
  if (status != RUSHLIGHT_OK) (void)fprintf(stderr, "%s\n", error.message);
  rushlight_chat_free(chat);
  rushlight_language_free(model);
  return status != RUSHLIGHT_OK;
}
