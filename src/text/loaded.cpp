#include "text/loaded.h"

#include "base/paths.h"
#include "base/throw.h"
#include "os/files.h"

namespace rushlight::text {

Loaded::Loaded(Program program, const ModelOptions& options, std::optional<Program> draft)
    : engine(std::move(program), options, std::move(draft)),
      language(engine.decoder().language()),
      tokenizer(*language.tokenizer()),
      chat(ChatTemplate::of(language, tokenizer, engine.decoder().source_port() != nullptr)) {}

const ChatTemplate& Loaded::chat_template() const {
  if (!chat)
    unsupported(
        "this model has no chat format, so it can only continue a prompt; give it one text at a time");
  return *chat;
}

Prompt Loaded::with_pictures(Tokens tokens, const List& messages) const {
  std::vector<std::string_view> pictures;
  for (const Value& message : messages) {
    if (!message["content"].is(Value::Kind::kList)) continue;
    for (const Value& part : message["content"].list()) {
      if (is_picture(part))
        pictures.push_back(
            (part["type"] == "image" ? part : part["image_url"])["url"].text("a picture's url"));
    }
  }
  if (pictures.empty()) return {std::move(tokens)};
  if (!illustrate)
    unsupported("a message has a picture, and {}",
                engine.decoder().source_port() != nullptr
                    ? "the model reads those only if it is loaded as a task"
                    : "this model reads only text");
  return illustrate(tokens, pictures);
}

Prompt Loaded::plain_prompt(std::span<const int32_t> tokens) const {
  if (language.source_length() == 0) return {{tokens.begin(), tokens.end()}};
  if (engine.decoder().source_port()->dtype != DType::kInt64)
    unsupported("this model's input is not text; load it as a task, to transcribe speech or read a picture");
  if (tokens.empty() || std::ssize(tokens) > language.source_length())
    fail(ErrorKind::kInput,
         "the prompt has {} tokens, and the model's encoder takes from 1 to {}; give it in parts",
         tokens.size(), language.source_length());
  io::Array source = io::new_array("", DType::kInt64, std::array<int64_t, 2>{1, std::ssize(tokens)});
  std::ranges::copy(tokens, source.tensor.as<int64_t>());
  return with_source(std::move(source));
}

Prompt Loaded::with_source(io::Array source) const {
  return {{language.start()->begin(), language.start()->end()}, {{0, std::move(source)}}};
}

void Loaded::check_prompt(std::span<const int32_t> tokens, int64_t room) const {
  if (tokens.empty())
    fail(ErrorKind::kInput, "the prompt is empty, and the model needs a token to go on from");
  if (std::ssize(tokens) > language.context() - room)
    fail(ErrorKind::kInput,
         "the prompt has {} tokens, and the context holds {}, reply included; shorten it, or compile with a "
         "larger context",
         tokens.size(), language.context());
  const int64_t count = engine.decoder().logit_count();
  for (const int32_t token : tokens) {
    if (token < 0 || token >= count)
      fail(ErrorKind::kInput, "there is no token {}; the model has {}", token, count);
  }
}

const Vocabulary& Loaded::vocabulary() {
  const std::lock_guard lock(mutex_);
  return vocabulary_ ? *vocabulary_ : vocabulary_.emplace(tokenizer);
}

std::shared_ptr<const Adapter> Loaded::adapter(const std::filesystem::path& path) {
  constexpr size_t kMostOpen = 8;
  if (path.empty()) return nullptr;
  std::error_code reported_when_opened;
  if (is_directory(path, reported_when_opened))
    fail(ErrorKind::kInput,
         "the adapter {0} is a folder; make a file of it with: rushlight compile {0} -o NAME.lora",
         to_utf8(path));
  OpenAdapter wanted{absolute(path, reported_when_opened),
                     {last_write_time(path, reported_when_opened), file_size(path, reported_when_opened)}};
  const std::lock_guard lock(mutex_);
  std::erase_if(adapters_, [&](const OpenAdapter& open) {
    if (open.path == wanted.path && open.version == wanted.version) wanted.adapter = open.adapter;
    return open.path == wanted.path;
  });
  if (!wanted.adapter) {
    const Model::Instance& model = engine.decoder().model();
    const Bytes bytes = Bytes::holding(std::string(os::map_file(path).text()));
    wanted.adapter = std::make_shared<Adapter>(
        bytes, to_utf8(path), model.program.contents().container.plan(0), model.environment.microkernels);
  }
  if (adapters_.size() == kMostOpen) adapters_.erase(adapters_.begin());
  return adapters_.emplace_back(std::move(wanted)).adapter;
}

}  // namespace rushlight::text
