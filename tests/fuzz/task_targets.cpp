// The targets for what a task reads.

#include <cmath>

#include "base/base64.h"
#include "base/text.h"
#include "fuzz/targets.h"
#include "import/tokenizer/charsmap.h"
#include "media/exif.h"
#include "serve/openai/openai.h"

namespace rushlight {
namespace {

Task sound_task(const std::string& name) {
  return Task(Program(RUSHLIGHT_RELEASED_FILES "/tasks/" + name + ".pte"), {.threads = 1});
}

Audio syllable() {
  std::vector<float> samples(6000);
  for (int i = 0; i < 1500; ++i) samples[2000 + i] = std::sin(static_cast<float>(i));
  return Audio::of(samples);
}

void fuzz_task(std::string_view content) {
  const Task task(Program(bytes_of(content)),
                  {.threads = 1, .loop_budget = 64, .memory_limit = 64 * kModelBytes});
  const std::vector<std::string> texts{"", "The naïve  café's 12 世界\n", std::string(70, ',')};
  const Image image(std::vector<uint8_t>(15, 9), 3, 5, 1);
  attempt([&] { task.tokenize(texts[1], texts[2]); });
  attempt([&] { task.rank("a", texts); });
  attempt([&] { task.classify(texts); });
  attempt([&] { task.classify(image); });
  attempt([&] { task.transcribe(syllable(), {.prompt = "a"}).finish(); });
  attempt([&] {
    task.generate("a", {&image, task.reads_images() ? 1U : 0U}, {.max_tokens = 3, .num_beams = 2}).finish();
  });
}

void fuzz_image(std::string_view content) {
  static const Task kTask = sound_task("image_classifier");
  media::orientation_of(content);
  kTask.classify(Image::decode(content));
}

/// The parts are a content type and a body.
void fuzz_form(std::string_view content) {
  static const serve::Offer kOffer{"model", sound_task("ctc")};
  auto parts = split(content, kMark);
  parts.resize(2);
  serve::Hearing hearing(kOffer, serve::read_form(parts[0], bytes_of(parts[1])), false);
  hearing.next();
  hearing.new_events();
  hearing.whole();
}

/// A request for embeddings, or messages with pictures.
void fuzz_task_request(std::string_view content) {
  static const serve::Offer kEmbedder{"model", sound_task("embedder")};
  static const serve::Offer kSeer{"model", sound_task("vision_language")};
  const text::Value request = text::parse_json(content, "it").dict();
  attempt([&] { serve::embeddings_for(kEmbedder, request); });
  serve::start_reply(kSeer, request, true).next();
}

void fuzz_charsmap(std::string_view content) {
  attempt([&] { from_base64(content, "it"); });
  import::read_charsmap(content);
}

}  // namespace

Targets task_targets() {
  return {{"task", fuzz_task},
          {"image", fuzz_image},
          {"form", fuzz_form},
          {"media_request", fuzz_task_request},
          {"charsmap", fuzz_charsmap}};
}

}  // namespace rushlight
