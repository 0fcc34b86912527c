// A chat is only text and tokens. The engine finds out how much of it the KV cache holds.

#include "base/throw.h"
#include "format/identify.h"
#include "os/files.h"
#include "os/heap.h"
#include "text/reply.h"

namespace rushlight {
namespace text {

struct Conversation {
  struct Turn {
    std::string message;
    std::shared_ptr<Generated> reply;
  };

  const language::ChatFormat& format() const { return *engine->language().chat(); }
  int64_t context() const { return engine->language().context(); }

  void check_system(const std::optional<std::string>& prompt) const {
    if (!prompt) return;
    if (format().before_system() == nullptr)
      unsupported("this model's chat format has no system prompt; put it in the first message");
    expect_utf8(*prompt, "the system prompt");
  }

  void add_turn(const Turn& turn, bool is_first, Tokens& tokens) const {
    const auto trimmed = [&](std::string_view text) {
      return format().trims() ? trim_front(trim_back(text)) : text;
    };
    MarkedText text;
    if (is_first && options.system) {
      text.add(view_of(format().before_system()), true).add(trimmed(*options.system), false);
      text.add(view_of(format().after_system()), true);
    } else {
      text.add(view_of(is_first ? format().opening() : format().after_reply()), true);
    }
    engine->tokenizer().encode(
        text.add(trimmed(turn.message), false).add(view_of(format().after_message()), true), is_first,
        tokens);
    tokens.insert(tokens.end(), turn.reply->tokens.begin(), turn.reply->tokens.end());
  }

  Tokens tokens_from(size_t first) const {
    Tokens tokens;
    for (size_t i = first; i < turns.size(); ++i) add_turn(turns[i], i == first, tokens);
    return tokens;
  }

  /// What the model is to see, which leaves room for another token.
  Tokens fit() {
    Tokens tokens = tokens_from(dropped);
    if (std::ssize(tokens) < context()) return tokens;
    const Tokens alone = tokens_from(turns.size() - 1);
    if (turns.back().reply->tokens.empty()) engine->check_prompt(alone, 1);
    if (!options.drop_oldest || std::ssize(alone) >= context())
      fail(ErrorKind::kInput, "the context of {} tokens is full; {}, or compile with a larger context",
           context(),
           std::ssize(alone) >= context() ? "ask for fewer with max_tokens"
                                          : "let the chat drop its oldest turns, start another");
    // Dropping a turn invalidates the KV cache, so free a quarter of the context at once.
    while (dropped + 1 < turns.size() && std::ssize(tokens) > context() - 1 - context() / 4)
      tokens = tokens_from(++dropped);
    return tokens;
  }

  void cancel_reply() const {
    if (!turns.empty()) turns.back().reply->is_cancelled = true;
  }

  std::shared_ptr<Engine> engine;
  ChatOptions options;
  std::vector<Turn> turns;
  size_t dropped = 0;
  /// The file that it was last restored from or saved to, and what that held.
  std::filesystem::path file;
  std::string filed;
};

}  // namespace text
namespace {

constexpr const char* kChatIdentifier = "RLch";

std::filesystem::path resolved(const std::filesystem::path& path) {
  std::error_code reported_when_opened;
  return weakly_canonical(absolute(path, reported_when_opened), reported_when_opened);
}

/// Its own tokens if they spell its text here too, as they do with the model that made them.
text::Tokens tokens_of(const language::Turn& turn, const text::Tokenizer& tokenizer) {
  text::Tokens tokens(turn.tokens()->begin(), turn.tokens()->end());
  std::string bytes;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const bool is_known = tokens[i] >= 0 && tokens[i] < tokenizer.size();
    bytes += !is_known                         ? "\xff"
             : tokenizer.is_special(tokens[i]) ? ""
                                               : tokenizer.bytes_of(tokens[i], i == 0);
    if (!is_known) tokens.clear();
  }
  if (!tokens.empty() && text::take_characters(bytes, true) == text::view_of(turn.reply())) return tokens;
  tokens.clear();
  tokenizer.encode(text::MarkedText().add(text::view_of(turn.reply()), false), false, tokens);
  return tokens;
}

}  // namespace

Chat::Chat(const LanguageModel& model, const ChatOptions& options)
    : conversation_(std::make_shared<text::Conversation>(text::Conversation{model.engine_, options})) {
  if (!model.has_chat_format())
    unsupported("this model has no chat format, so it can only continue a prompt");
  conversation_->check_system(options.system);
}

Reply Chat::send(std::string_view message, const Sampling& sampling) {
  text::expect_utf8(message, "the message");
  text::Conversation& chat = *conversation_;
  auto state = std::make_shared<Reply::State>(chat.engine, sampling);
  chat.turns.push_back({std::string(message), state->generated});
  try {
    state->sequence = chat.fit();
  } catch (...) {
    chat.turns.pop_back();
    throw;
  }
  if (chat.turns.size() > 1) chat.turns.end()[-2].reply->is_cancelled = true;
  state->starts_text = true;
  state->make_room = [conversation = conversation_] { return conversation->fit(); };
  return Reply(std::move(state));
}

const std::optional<std::string>& Chat::system() const { return conversation_->options.system; }
int64_t Chat::dropped() const { return static_cast<int64_t>(conversation_->dropped); }

std::vector<Chat::Turn> Chat::turns() const {
  std::vector<Turn> turns;
  for (const text::Conversation::Turn& turn : conversation_->turns)
    turns.push_back({turn.message, turn.reply->text});
  return turns;
}

void Chat::save(const std::filesystem::path& path) const {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<language::Turn>> turns;
  for (const text::Conversation::Turn& turn : conversation_->turns) {
    const auto message = builder.CreateString(turn.message);
    const auto reply = builder.CreateString(turn.reply->text);
    turns.push_back(language::CreateTurn(builder, message, reply, builder.CreateVector(turn.reply->tokens)));
  }
  const auto prompt = system() ? builder.CreateString(*system()) : 0;
  builder.Finish(CreateSavedChat(builder, prompt, builder.CreateVector(turns), conversation_->dropped),
                 kChatIdentifier);
  const std::string_view content(reinterpret_cast<const char*>(builder.GetBufferPointer()),
                                 builder.GetSize());
  text::Conversation& chat = *conversation_;
  os::while_locked(path, [&] {
    std::error_code absent;
    const Bytes old = is_regular_file(path, absent) ? os::map_file(path) : Bytes{};
    if (format::identify(old.text()).kind == format::FileKind::kPte)
      fail(ErrorKind::kInput, "{} is a model; name another file for the chat", path.string());
    if (resolved(path) == chat.file && old.size() > 0 && old.text() != chat.filed)
      fail(ErrorKind::kFailure,
           "{} has changed since this chat last restored or saved it, and saving would lose that; restore it "
           "first, or name another file",
           path.string());
    os::write_file(path, content);
  });
  chat.file = resolved(path);
  chat.filed = content;
}

void Chat::restore(const std::filesystem::path& path) {
  const Bytes file = os::aligned(os::map_file(path));
  if (file.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      !flatbuffers::Verifier(reinterpret_cast<const uint8_t*>(file.data()), file.size())
           .VerifyBuffer<language::SavedChat>(kChatIdentifier))
    malformed("{} is not a saved chat, or it is damaged", path.string());
  const language::SavedChat& saved = *flatbuffers::GetRoot<language::SavedChat>(file.data());
  text::Conversation chat{conversation_->engine, {std::nullopt, conversation_->options.drop_oldest}};
  if (saved.system() != nullptr) chat.options.system = saved.system()->str();
  chat.check_system(chat.options.system);
  for (const language::Turn* turn : *saved.turns()) {
    for (const auto* part : {turn->message(), turn->reply()})
      text::expect_utf8(text::view_of(part), "a turn of the saved chat");
    chat.turns.push_back({turn->message()->str(), std::make_shared<text::Generated>()});
    chat.turns.back().reply->text = turn->reply()->str();
    chat.turns.back().reply->tokens = tokens_of(*turn, chat.engine->tokenizer());
  }
  chat.dropped = std::min<size_t>(saved.dropped(), chat.turns.size());
  chat.file = resolved(path);
  chat.filed = file.text();
  conversation_->cancel_reply();
  *conversation_ = std::move(chat);
}

}  // namespace rushlight
