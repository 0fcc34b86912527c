#include "base/throw.h"
#include "text/conversation.h"

namespace rushlight {
namespace text {
namespace {

/// Whether the tokens give the text. They do not if another model made them, or if a part was taken out.
bool is_spelled(const Generated& reply, const Tokenizer& tokenizer) {
  std::string bytes;
  for (size_t i = 0; i < reply.tokens.size(); ++i) {
    const int32_t token = reply.tokens[i];
    if (token < 0 || token >= tokenizer.size()) return false;
    if (!tokenizer.is_special(token)) bytes += tokenizer.bytes_of(token, i == 0);
  }
  return take_characters(bytes, true) == reply.text && reply.tool_calls.empty() && reply.reasoning.empty();
}

List messages_from(const Conversation& chat, size_t first) {
  List messages;
  if (chat.options.system) messages.emplace_back(Dict{{"role", "system"}, {"content", *chat.options.system}});
  for (const Conversation::Turn& turn : std::span(chat.turns).subspan(first)) {
    const List sent = turn.is_json ? read_messages(Messages::from_json(turn.message))
                                   : List{Dict{{"role", "user"}, {"content", turn.message}}};
    messages.insert(messages.end(), sent.begin(), sent.end());
    const Generated& reply = *turn.reply;
    if (&turn != &chat.turns.back())
      messages.push_back(
          assistant_message(MarkedText(reply.text, Mark::kReply), reply.reasoning, reply.tool_calls));
  }
  return messages;
}

MarkedText render_from(const Conversation& chat, size_t first, const Sampling& sampling) {
  return chat.loaded->chat_template().render(messages_from(chat, first), sampling);
}

/// A reply that the template leaves whole keeps the tokens that it was made of, which the cache holds.
Prompt encode_from(const Conversation& chat, size_t first, const MarkedText& prompt) {
  const Tokenizer& tokenizer = chat.loaded->tokenizer;
  constexpr auto kReply = static_cast<char>(Mark::kReply);
  Tokens tokens;
  size_t done = 0;
  auto next = chat.turns.begin() + static_cast<ptrdiff_t>(first);
  for (size_t begin = 0, end = 0; (begin = prompt.marks.find(kReply, end)) != std::string::npos;) {
    end = std::min(prompt.marks.find_first_not_of(kReply, begin), prompt.size());
    const std::string_view said = std::string_view(prompt.text).substr(begin, end - begin);
    const auto turn = std::find_if(next, chat.turns.end(),
                                   [&](const Conversation::Turn& each) { return each.reply->text == said; });
    if (turn == chat.turns.end() || !is_spelled(*turn->reply, tokenizer)) continue;
    tokenizer.encode(prompt.part(done, begin), done == 0, tokens);
    tokens.insert(tokens.end(), turn->reply->tokens.begin(), turn->reply->tokens.end());
    done = end;
    next = turn + 1;
  }
  tokenizer.encode(prompt.part(done), done == 0, tokens);
  const Tokens& so_far = chat.turns.back().reply->tokens;
  Prompt whole = chat.loaded->with_pictures(std::move(tokens), messages_from(chat, first));
  whole.tokens.insert(whole.tokens.end(), so_far.begin(), so_far.end());
  return whole;
}

/// What the model is to see, which leaves room for another token. `prompt` is of all that it has not
/// dropped.
Prompt fit(Conversation& chat, Prompt prompt, const Sampling& sampling) {
  const int64_t context = chat.loaded->language.context();
  if (std::ssize(prompt.tokens) < context) return prompt;
  const auto prompt_from = [&](size_t first) {
    return encode_from(chat, first, render_from(chat, first, sampling));
  };
  // The results of tools make no sense without the turn that called them.
  const auto can_start = [&](size_t turn) {
    return turn == 0 || chat.turns[turn - 1].reply->tool_calls.empty();
  };
  size_t last = chat.turns.size() - 1;
  while (last > chat.dropped && !can_start(last)) --last;
  const Tokens least = prompt_from(last).tokens;
  if (chat.turns.back().reply->tokens.empty()) chat.loaded->check_prompt(least, 1);
  if (!chat.options.drop_oldest || std::ssize(least) >= context)
    fail(ErrorKind::kInput, "the context of {} tokens is full; {}, or compile with a larger context", context,
         std::ssize(least) >= context ? "ask for fewer with max_tokens"
                                      : "let the chat drop its oldest turns, start another");
  // Dropping a turn invalidates the KV cache, so free a quarter of the context at once.
  while (chat.dropped < last && std::ssize(prompt.tokens) > context - 1 - context / 4) {
    if (can_start(++chat.dropped)) prompt = prompt_from(chat.dropped);
  }
  return prompt;
}

Reply take_turn(const std::shared_ptr<Conversation>& conversation, std::string message, bool is_json,
                const Sampling& sampling) {
  Conversation& chat = *conversation;
  std::shared_ptr<Reply::State> state;
  Prompt fitted;
  chat.turns.push_back({std::move(message), is_json, std::make_shared<Generated>()});
  try {
    const MarkedText prompt = render_from(chat, chat.dropped, sampling);
    state = std::make_shared<Reply::State>(chat.loaded, sampling,
                                           chat.loaded->chat_template().expectation(prompt));
    fitted = fit(chat, encode_from(chat, chat.dropped, prompt), sampling);
    chat.loaded->check_prompt(fitted.tokens, 1);
    if (chat.job) chat.job->is_cancelled = true;
    chat.latest_cache();
  } catch (...) {
    chat.turns.pop_back();
    throw;
  }
  chat.job = state->job;
  state->generated = chat.turns.back().reply;
  state->make_room = [conversation, sampling] {
    Conversation& full = *conversation;
    return fit(full, encode_from(full, full.dropped, render_from(full, full.dropped, sampling)), sampling);
  };
  state->start(std::move(fitted));
  return Reply(std::move(state));
}

}  // namespace

void Conversation::check_system() const {
  if (!options.system) return;
  loaded->chat_template().expect_system_prompt();
  expect_utf8(*options.system, "the system prompt");
}

const std::shared_ptr<const Cache>& Conversation::latest_cache() {
  if (auto newer = job ? loaded->engine.cache_of(*job) : nullptr; newer && newer->size() > 0)
    cache = std::move(newer);
  return cache;
}

}  // namespace text

Chat::Chat(const LanguageModel& model, const ChatOptions& options)
    : conversation_(std::make_shared<text::Conversation>(text::Conversation{model.loaded_, options})) {
  model.loaded_->chat_template();
  conversation_->check_system();
}

Reply Chat::send(std::string_view message, const Sampling& sampling) {
  text::expect_utf8(message, "the message");
  return text::take_turn(conversation_, std::string(message), false, sampling);
}

Reply Chat::send(const Messages& messages, const Sampling& sampling) {
  return text::take_turn(conversation_, messages.json(), true, sampling);
}

const std::optional<std::string>& Chat::system() const { return conversation_->options.system; }
int64_t Chat::dropped() const { return static_cast<int64_t>(conversation_->dropped); }

std::vector<Chat::Turn> Chat::turns() const {
  std::vector<Turn> turns;
  for (const text::Conversation::Turn& turn : conversation_->turns)
    turns.push_back({turn.message, turn.reply->text});
  return turns;
}

}  // namespace rushlight
