/* Does what the tests ask with the files of the current folder, and prints lines for them to check. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "rushlight/c_text.h"

#ifdef _WIN32
#define fileno _fileno
#endif

enum { kMostPorts = 64 };
static const char* const kChat = "模型 chät.pte";
static const char* const kSettings = "{\"max_tokens\": 9, \"temperature\": 1, \"seed\": 3}";
static rushlight_error error;

static void must(rushlight_status status) {
  if (status == RUSHLIGHT_OK) return;
  fprintf(stderr, "%s\n", error.message);
  abort();
}

static void show(rushlight_status status) {
  static const char* const kKinds[] = {"none", "FAILURE", "UNSUPPORTED", "FORMAT", "INPUT"};
  printf("%s %s\n", kKinds[status], status == RUSHLIGHT_OK ? "" : error.message);
}

/* Its memory is NULL if there is no such file. */
static rushlight_source read_whole(const char* name, const char* ending) {
  char path[1100];
  snprintf(path, sizeof path, "%s%s", name, ending);
  rushlight_source source = {0};
  FILE* file = fopen(path, "rb");
  if (file == NULL) return source;
  fseek(file, 0, SEEK_END);
  source.size = ftell(file);
  fseek(file, 0, SEEK_SET);
  void* memory = malloc(source.size + 1);
  source.size = (int64_t)fread(memory, 1, source.size, file);
  source.memory = memory;
  fclose(file);
  return source;
}

static void print_tensor(const rushlight_tensor* tensor) {
  printf("%d;[", tensor->dtype);
  for (int axis = 0; axis < tensor->rank; ++axis)
    printf("%s%lld", axis > 0 ? "," : "", (long long)tensor->sizes[axis]);
  printf("];");
  for (size_t at = 0; at < rushlight_byte_count(tensor); ++at)
    printf("%02x", ((unsigned char*)tensor->data)[at]);
  printf("\n");
}

/* `rest` has a semicolon and then the sizes for each input. */
static void run_twice(rushlight_model* model, const char* name, char* rest) {
  rushlight_tensor inputs[kMostPorts];
  size_t input_count = 0;
  size_t output_count = 0;
  must(rushlight_count_ports(model, NULL, &input_count, &output_count, &error));
  for (size_t index = 0; index < input_count; ++index) {
    rushlight_port port;
    must(rushlight_input(model, NULL, index, &port, &error));
    ++rest;
    for (int axis = 0; axis < port.tensor.rank; ++axis) port.tensor.sizes[axis] = strtoll(rest, &rest, 10);
    char number[24];
    snprintf(number, sizeof number, "%d", (int)index);
    inputs[index] = rushlight_contiguous((void*)read_whole(name, number).memory, port.tensor.dtype,
                                         port.tensor.rank, port.tensor.sizes);
  }
  for (int run = 0; run < 2; ++run) {
    rushlight_tensor outputs[kMostPorts] = {{0}};
    must(rushlight_run(model, NULL, inputs, input_count, outputs, output_count, &error));
    for (size_t index = 0; index < output_count; ++index) print_tensor(&outputs[index]);
  }
  for (size_t index = 0; index < input_count; ++index) free(inputs[index].data);
}

/* The sources take turns. */
static void results(void) {
  FILE* cases = fopen("cases.txt", "r");
  char line[1024];
  for (int turn = 0; fgets(line, sizeof line, cases) != NULL; ++turn) {
    const size_t length = strcspn(line, ";\n");
    line[length] = 0;
    char path[1100];
    snprintf(path, sizeof path, "%s.pte", line);
    FILE* file = fopen(path, "rb");
    const rushlight_source memory = read_whole(line, ".pte");
    const rushlight_source data = read_whole(line, ".ptd");
    const rushlight_source sources[] = {
        {.path = path}, memory, {.descriptor = fileno(file), .size = memory.size}};
    rushlight_program* program = NULL;
    rushlight_model* model = NULL;
    must(rushlight_open(&sources[turn % 3], &data, data.memory != NULL, &program, &error));
    fclose(file);
    must(rushlight_load_program(program, NULL, &model, &error));
    rushlight_program_free(program);
    run_twice(model, line, line + length);
    rushlight_free(model);
    free((void*)memory.memory);
    free((void*)data.memory);
  }
  fclose(cases);
}

static void print_json(rushlight_status status, rushlight_buffer* json) {
  must(status);
  puts(json->data);
  rushlight_buffer_free(json);
}

static void finish(rushlight_reply* reply) {
  for (const char* piece = ""; piece != NULL;) must(rushlight_reply_next(reply, &piece, NULL, &error));
}

static void replies(void) {
  const rushlight_sampling sampling = {.json = kSettings};
  rushlight_language_model* model = NULL;
  rushlight_chat* chats[2];
  rushlight_reply* all[5];
  rushlight_buffer tokens;
  rushlight_buffer json;
  must(rushlight_language_load(kChat, NULL, &model, &error));
  must(rushlight_encode(model, "a🎈", 6, 0, &tokens, &error));
  must(rushlight_chat_start(model, "Größe 🎈", 0, &chats[0], &error));
  must(rushlight_chat_start(model, NULL, 0, &chats[1], &error));
  must(rushlight_generate(model, "🎈", &sampling, &all[0], &error));
  must(rushlight_generate_messages(model, "[{\"role\": \"user\", \"content\": \"🎈\"}]", &sampling, &all[1],
                                   &error));
  must(rushlight_complete(model, "🎈", &sampling, &all[2], &error));
  must(rushlight_complete_tokens(model, tokens.data, tokens.count, &sampling, &all[3], &error));
  must(rushlight_chat_send(chats[0], "🎈", &sampling, &all[4], &error));
  for (int index = 0; index < 5; ++index) {
    finish(all[index]);
    print_json(rushlight_reply_json(all[index], &json, &error), &json);
    rushlight_reply_free(all[index]);
  }
  for (int round = 0; round < 2; ++round) {
    must(rushlight_chat_save_with_cache(chats[round], "Ελληνικά", &error));
    must(rushlight_chat_restore(chats[1], "Ελληνικά", &error));
  }
  print_json(rushlight_chat_json(chats[1], &json, &error), &json);
}

static void faults(void) {
  float numbers[2] = {1, 1};
  const int64_t sizes[] = {1, 2};
  const rushlight_tensor inputs[] = {rushlight_contiguous(numbers, RUSHLIGHT_INT64, 1, &sizes[0]),
                                     rushlight_contiguous(numbers, RUSHLIGHT_FLOAT32, 1, &sizes[1])};
  rushlight_tensor output = {0};
  rushlight_model* model = NULL;
  show(rushlight_load("cut.pte", NULL, &model, &error));
  show(rushlight_load("不在.pte", NULL, &model, &error));
  show(rushlight_load(".", NULL, &model, &error));
  show(rushlight_load_descriptor(99, 0, 1, NULL, &model, &error));
  must(rushlight_load("counter.pte", NULL, &model, &error));
  show(rushlight_run(model, NULL, &inputs[0], 1, &output, 1, &error));
  show(rushlight_run(model, NULL, &inputs[1], 1, &output, 1, &error));
}

/* After each round it waits for a line, so that its memory can be read. The file is large enough to be
 * mapped. */
static void leaks(void) {
  static float numbers[512];
  const int64_t size = 512;
  const rushlight_tensor input = rushlight_contiguous(numbers, RUSHLIGHT_FLOAT32, 1, &size);
  for (char line[16]; fgets(line, sizeof line, stdin) != NULL; puts("done"), fflush(stdout)) {
    for (long left = strtol(line, NULL, 10); left > 0; --left) {
      const rushlight_options options = {.threads = left % 50 == 0 ? 2 : 1};
      rushlight_tensor output = {0};
      rushlight_model* model = NULL;
      must(rushlight_load("mapped.pte", &options, &model, &error));
      must(rushlight_run(model, NULL, &input, 1, &output, 1, &error));
      rushlight_free(model);
    }
  }
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  if (strcmp(argv[1], "results") == 0) results();
  if (strcmp(argv[1], "replies") == 0) replies();
  if (strcmp(argv[1], "faults") == 0) faults();
  if (strcmp(argv[1], "leaks") == 0) leaks();
  return 0;
}
