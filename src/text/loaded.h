#pragma once

#include <mutex>

#include "text/chat_template.h"
#include "text/engine/engine.h"

namespace rushlight::text {

struct Prompt {
  Tokens tokens;
  Sources sources;
};

/// What the copies of a `LanguageModel`, and its chats and replies, share. Any thread may use it.
struct Loaded {
  Loaded(Program program, const ModelOptions& options, std::optional<Program> draft);

  /// Throws if the model has none.
  const ChatTemplate& chat_template() const;
  /// For the tokens that the template has made of the messages, in which one token stands for each picture.
  Prompt with_pictures(Tokens tokens, const List& messages) const;
  /// For tokens in no format. An encoder-decoder takes them as its source.
  Prompt plain_prompt(std::span<const int32_t> tokens) const;
  /// For an encoder-decoder.
  Prompt with_source(io::Array source) const;
  /// Throws unless there are tokens, all are in the vocabulary, and they leave `room` in the context.
  void check_prompt(std::span<const int32_t> tokens, int64_t room) const;
  /// It is made when a reply is first constrained.
  const Vocabulary& vocabulary();
  /// A file is read once, and again if it changes. Without a path it is null.
  std::shared_ptr<const Adapter> adapter(const std::filesystem::path& path);

  Engine engine;
  const language::Language& language;
  const Tokenizer tokenizer;
  const std::optional<ChatTemplate> chat;
  /// A `Task` sets it. It takes the addresses of the pictures.
  std::function<Prompt(const Tokens&, const std::vector<std::string_view>&)> illustrate;

 private:
  struct OpenAdapter {
    std::filesystem::path path;
    std::pair<std::filesystem::file_time_type, uintmax_t> version;
    std::shared_ptr<const Adapter> adapter;
  };

  host::ModelMutex mutex_;
  std::optional<Vocabulary> vocabulary_;
  /// The latest is last.
  std::vector<OpenAdapter> adapters_;
};

}  // namespace rushlight::text
