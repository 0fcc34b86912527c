/* Prints a line of JSON for each use of a task that tests/bindings/test_tasks.py lists. */

#include <rushlight/c_tasks.h>
#include <stdio.h>
#include <stdlib.h>

static rushlight_error error;
static rushlight_task* task;
static rushlight_buffer result;

static _Noreturn void fail(const char* message) {
  puts(message);
  exit(1); /* NOLINT(concurrency-mt-unsafe): it has one thread. */
}

static void check(rushlight_status status) {
  if (status != RUSHLIGHT_OK) fail(error.message);
}

static void load(const char* path) {
  rushlight_task_free(task);
  check(rushlight_task_load(path, NULL, &task, &error));
}

static void print_text(rushlight_status status) {
  check(status);
  puts(result.data);
  rushlight_buffer_free(&result);
}

static void print_floats(rushlight_status status) {
  check(status);
  for (size_t i = 0; i < result.count; ++i)
    printf("%s%.7f", i == 0 ? "[" : ", ", ((const float*)result.data)[i]);
  puts("]");
  rushlight_buffer_free(&result);
}

static size_t read_file(const char* path, void* items, size_t size, size_t most) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) fail(path);
  const size_t count = fread(items, size, most, file);
  if (fclose(file) != 0) fail(path);
  return count;
}

int main(void) {
  static float samples[100000];
  static uint8_t pixels[30 * 40 * 4];
  const char* texts[] = {"Größe 🎈 of the list", "A name is bound."};
  const rushlight_image image = {pixels, read_file("pixels", pixels, 1, sizeof pixels), 30, 40, 4};
  const rushlight_audio audio = {.samples = samples,
                                 .size = read_file("samples", samples, sizeof(float), 100000)};

  load("embedder.pte");
  print_floats(rushlight_embed(task, texts, 2, "query", &result, &error));
  print_floats(rushlight_rank(task, "name", texts, 2, &result, &error));
  load("token_classifier.pte");
  print_text(rushlight_classify_texts(task, texts, 1, &result, &error));
  load("image_classifier.pte");
  print_text(rushlight_classify_image(task, &image, &result, &error));

  load("ctc.pte");
  rushlight_transcript* transcript = NULL;
  check(rushlight_transcribe(task, &audio, "{\"timestamps\": true}", &transcript, &error));
  load("vision_language.pte");
  for (int goes_on = 1; goes_on;) check(rushlight_transcript_next(transcript, &goes_on, &error));
  const rushlight_segment first = rushlight_transcript_segment(transcript, 0);
  printf("[%f, %f, \"%s\", %f]\n", first.start, first.end, first.text,
         rushlight_transcript_progress(transcript));
  rushlight_transcript_free(transcript);

  const rushlight_sampling sampling = {.json = "{\"max_tokens\": 6}"};
  rushlight_reply* reply = NULL;
  check(rushlight_task_generate(task, "What?", &image, 1, &sampling, &reply, &error));
  for (const char* piece = ""; piece != NULL;) check(rushlight_reply_next(reply, &piece, NULL, &error));
  print_text(rushlight_reply_json(reply, &result, &error));
  rushlight_reply_free(reply);

  const int is_refused = rushlight_embed(task, texts, 2, NULL, &result, &error) == RUSHLIGHT_UNSUPPORTED;
  printf("[%d, \"%s\"]\n", rushlight_task_can(task, "generate"), is_refused ? error.message : "");
  rushlight_task_free(task);
  return 0;
}
