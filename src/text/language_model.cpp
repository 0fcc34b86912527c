#include "text/reply.h"

namespace rushlight {
namespace {

using text::Mark;
using text::MarkedText;

text::Tokens tokens_of(const text::Loaded& loaded, const MarkedText& text) {
  text::Tokens tokens;
  loaded.tokenizer.encode(text, true, tokens);
  return tokens;
}

}  // namespace

LanguageModel::LanguageModel(Program program, const ModelOptions& options, std::optional<Program> draft)
    : loaded_(std::make_shared<text::Loaded>(std::move(program), options, std::move(draft))) {}

int64_t LanguageModel::context() const { return loaded_->language.context(); }
bool LanguageModel::has_chat_format() const { return loaded_->chat.has_value(); }

std::vector<int32_t> LanguageModel::encode(std::string_view text, bool special) const {
  text::expect_utf8(text, "the text");
  return tokens_of(*loaded_, {text, special ? Mark::kSpecial : Mark::kPlain});
}

std::string LanguageModel::decode(std::span<const int32_t> tokens) const {
  return loaded_->tokenizer.decode(tokens);
}
std::string LanguageModel::bytes_of(int32_t token) const { return loaded_->tokenizer.bytes_of(token, false); }

std::vector<int32_t> LanguageModel::prompt_of(const Messages& messages, const Sampling& sampling) const {
  const text::List all = text::read_messages(messages);
  return loaded_->with_pictures(tokens_of(*loaded_, loaded_->chat_template().render(all, sampling)), all)
      .tokens;
}

Reply LanguageModel::generate(const Messages& messages, const Sampling& sampling) const {
  const text::ChatTemplate& format = loaded_->chat_template();
  const text::List all = text::read_messages(messages);
  const MarkedText prompt = format.render(all, sampling);
  return start_reply(loaded_, loaded_->with_pictures(tokens_of(*loaded_, prompt), all), sampling,
                     format.expectation(prompt));
}

Reply LanguageModel::generate(std::string_view prompt, const Sampling& sampling) const {
  return has_chat_format() ? generate(Messages{{"user", std::string(prompt)}}, sampling)
                           : complete(prompt, sampling);
}

Reply LanguageModel::complete(std::string_view text, const Sampling& sampling) const {
  text::Tokens tokens = encode(text);
  tokens.insert(tokens.begin(), loaded_->language.prefix()->begin(), loaded_->language.prefix()->end());
  if (const auto* suffix = loaded_->language.suffix())
    tokens.insert(tokens.end(), suffix->begin(), suffix->end());
  return complete(tokens, sampling);
}

Reply LanguageModel::complete(std::span<const int32_t> tokens, const Sampling& sampling) const {
  return start_reply(loaded_, loaded_->plain_prompt(tokens), sampling,
                     {.starts_text = loaded_->language.source_length() > 0});
}

std::vector<float> LanguageModel::logits(std::span<const int32_t> tokens) const {
  text::Prompt prompt = loaded_->plain_prompt(tokens);
  loaded_->check_prompt(prompt.tokens, 0);
  const auto state = std::make_shared<Reply::State>(loaded_);
  state->start(std::move(prompt));
  Reply(state).finish();
  return std::move(state->job->logits);
}

}  // namespace rushlight
