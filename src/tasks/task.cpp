#include "base/text.h"
#include "host/program.h"
#include "tasks/encoders/labels.h"
#include "tasks/encoders/search.h"
#include "tasks/pictures.h"
#include "tasks/speech/recogniser.h"
#include "text/reply.h"

namespace rushlight {
namespace tasks {

/// It has the parts that its abilities need.
struct Loaded {
  void read(const language::Task& stored, const std::shared_ptr<text::Loaded>& generator);
  void expect(std::string_view ability) const;

  std::vector<std::string> abilities;
  std::optional<LanguageModel> language;
  std::shared_ptr<Model> model;
  std::optional<TextEncoder> encoder;
  std::optional<Prompts> prompts;
  std::vector<std::string> labels;
  std::optional<Sizer> sizer;
  std::optional<Illustrator> illustrator;
  std::shared_ptr<const Recogniser> recogniser;
};

namespace {

const language::Task& open_task(const flatbuffers::Vector<uint8_t>& bytes) {
  if (reinterpret_cast<uintptr_t>(bytes.data()) % sizeof(int64_t) != 0 ||
      !flatbuffers::Verifier(bytes.data(), bytes.size()).VerifyBuffer<language::Task>())
    malformed("its task is damaged");
  return *flatbuffers::GetRoot<language::Task>(bytes.data());
}

std::vector<std::string> abilities_of(const std::string& kind) {
  if (kind == "embedder") return {"embed", "rank"};
  if (kind == "ranker") return {"rank", "classify"};
  if (kind == "text_classifier" || kind == "token_classifier" || kind == "image_classifier")
    return {"classify"};
  if (kind == "speech_decoder" || kind == "ctc") return {"transcribe"};
  if (kind == "image_decoder" || kind == "vision_language") return {"generate"};
  unsupported("its task is '{:.80}', which this release lacks; upgrade Rushlight", kind);
}

}  // namespace

void Loaded::read(const language::Task& stored, const std::shared_ptr<text::Loaded>& generator) {
  const Value settings = text::parse_json(text::view_of(stored.settings()), "it");
  const std::string& kind = settings["kind"].text("its kind");
  const auto need = [&](bool is_there) {
    if (!is_there) fail(ErrorKind::kInput, "the program is not that of a {}", kind);
  };
  abilities = abilities_of(kind);
  need((generator != nullptr) == (abilities[0] == "generate" || kind == "speech_decoder"));
  if (abilities.back() == "classify") labels = texts_in(settings["labels"]);
  if (kind == "ctc") {
    recogniser = ctc_recogniser(settings, model);
  } else if (kind == "speech_decoder") {
    recogniser = decoding_recogniser(settings, generator);
  } else if (kind == "vision_language") {
    const text::Decoder& decoder = generator->engine.decoder();
    need(decoder.source_port() != nullptr && generator->language.source_length() == 0);
    illustrator.emplace(settings, decoder.model().program.methods()[1].outputs[0].shape[0],
                        generator->language.context());
    generator->illustrate = [own = *illustrator](const Tokens& tokens,
                                                 const std::vector<std::string_view>& urls) {
      return own.prompt_of(tokens, urls.size(), [&](size_t i) { return image_at(urls[i]); });
    };
  } else if (kind.starts_with("image_")) {
    need(generator == nullptr || generator->language.source_length() > 0);
    sizer.emplace(settings);
  } else {
    need(stored.tokenizer() != nullptr);
    encoder.emplace(*stored.tokenizer(), settings, model->method());
    need(encoder->is_by_token() == (kind == "token_classifier") &&
         (kind == "embedder" || labels.size() == encoder->width()));
    if (kind == "embedder") prompts.emplace(settings);
  }
}

void Loaded::expect(std::string_view ability) const {
  if (std::ranges::count(abilities, ability) == 0)
    unsupported("this model cannot {}; it can {}", ability, join(abilities, " and "));
}

}  // namespace tasks

Task::Task(Program program, const ModelOptions& options, std::optional<Program> draft)
    : loaded_(std::make_shared<tasks::Loaded>()) {
  const plan::Plan& plan = program.contents().container.plan(0);
  if (plan.language() == nullptr && plan.task() == nullptr)
    fail(ErrorKind::kInput,
         "this program has no tokenizer or task, and takes only tensors; make one that has with: rushlight "
         "compile NAME");
  if (plan.language() != nullptr) {
    loaded_->language.emplace(std::move(program), options, std::move(draft));
    loaded_->abilities = {"generate"};
  } else {
    loaded_->model = std::make_shared<Model>(std::move(program), options);
  }
  try {
    if (plan.task() != nullptr)
      loaded_->read(tasks::open_task(*plan.task()), loaded_->language ? loaded_->language->loaded_ : nullptr);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInput) throw;
    malformed("its task is damaged: {}", error.what());
  }
}

const std::vector<std::string>& Task::abilities() const { return loaded_->abilities; }
bool Task::can(std::string_view ability) const { return std::ranges::count(abilities(), ability) > 0; }
bool Task::reads_images() const { return loaded_->sizer || loaded_->illustrator; }

Encoding Task::tokenize(std::string_view text, std::optional<std::string_view> second) const {
  if (!loaded_->encoder) unsupported("this model is no text encoder; it can {}", join(abilities(), " and "));
  const tasks::Framer& framer = loaded_->encoder->framer();
  const Encoding other = framer.tokens_of(second.value_or(""), true);
  return framer.framed(framer.tokens_of(text, true), second ? &other : nullptr);
}

Embeddings Task::embed(std::span<const std::string> texts, std::string_view prompt) const {
  loaded_->expect("embed");
  const tasks::Prompts& prompts = loaded_->prompts.value();
  return tasks::embed(loaded_->encoder.value(), texts, prompts.named(prompt), prompts.are_pooled);
}

std::vector<Ranked> Task::rank(std::string_view query, std::span<const std::string> texts) const {
  loaded_->expect("rank");
  const tasks::TextEncoder& encoder = loaded_->encoder.value();
  return tasks::in_order(loaded_->prompts ? cosines(encoder, *loaded_->prompts, query, texts)
                                          : pair_scores(encoder, query, texts));
}

std::vector<std::vector<Label>> Task::classify(std::span<const std::string> texts) const {
  loaded_->expect("classify");
  if (!loaded_->encoder) fail(ErrorKind::kInput, "this model classifies images, and not text");
  return (loaded_->encoder->is_by_token() ? tasks::entities_in : tasks::classes_of)(*loaded_->encoder,
                                                                                    loaded_->labels, texts);
}

std::vector<Label> Task::classify(const Image& image) const {
  loaded_->expect("classify");
  if (!loaded_->sizer) fail(ErrorKind::kInput, "this model classifies text, and not images");
  std::vector<float> scores(loaded_->labels.size());
  loaded_->model->method().run(std::array{loaded_->sizer->tiles_of(image).tiles.back().tensor},
                               std::array{Tensor::contiguous(scores.data(), DType::kFloat32,
                                                             std::array<int64_t, 1>{std::ssize(scores)})});
  return tasks::labels_in_order(scores, loaded_->labels);
}

Transcript Task::transcribe(Audio audio, const Transcription& options) const {
  loaded_->expect("transcribe");
  return start_transcript(loaded_->recogniser, std::move(audio), options);
}

const LanguageModel& Task::language_model() const {
  loaded_->expect("generate");
  return loaded_->language.value();
}

Reply Task::generate(std::string_view prompt, std::span<const Image> images, const Sampling& sampling) const {
  const LanguageModel& model = language_model();
  if (loaded_->sizer) {
    if (images.size() != 1 || !prompt.empty())
      fail(ErrorKind::kInput, "this model takes one image, and no prompt");
    return start_reply(model.loaded_,
                       model.loaded_->with_source(loaded_->sizer->tiles_of(images[0]).tiles.back()), sampling,
                       {.starts_text = true});
  }
  if (images.empty()) return model.generate(prompt, sampling);
  text::expect_utf8(prompt, "the prompt");
  text::List parts(images.size(), text::Dict{{"type", "image"}});
  parts.emplace_back(text::Dict{{"type", "text"}, {"text", prompt}});
  return generate(Messages::from_json(to_json(text::List{text::Dict{{"role", "user"}, {"content", parts}}})),
                  images, sampling);
}

Reply Task::generate(const Messages& messages, std::span<const Image> images,
                     const Sampling& sampling) const {
  const LanguageModel& model = language_model();
  if (images.empty()) return model.generate(messages, sampling);
  if (!loaded_->illustrator) unsupported("this model's messages cannot hold images");
  const text::ChatTemplate& format = model.loaded_->chat_template();
  const text::MarkedText prompt = format.render(text::read_messages(messages), sampling);
  text::Tokens tokens;
  model.loaded_->tokenizer.encode(prompt, true, tokens);
  return start_reply(
      model.loaded_,
      loaded_->illustrator->prompt_of(tokens, images.size(), [&](size_t i) { return images[i]; }), sampling,
      format.expectation(prompt));
}

}  // namespace rushlight
