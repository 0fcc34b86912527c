#include "text/reply.h"

namespace rushlight {

LanguageModel::LanguageModel(Program program, const ModelOptions& options)
    : engine_(std::make_shared<text::Engine>(std::move(program), options)) {}

int64_t LanguageModel::context() const { return engine_->language().context(); }
bool LanguageModel::has_chat_format() const { return engine_->language().chat() != nullptr; }

std::vector<int32_t> LanguageModel::encode(std::string_view text, bool special) const {
  text::expect_utf8(text, "the text");
  text::Tokens tokens;
  engine_->tokenizer().encode(text::MarkedText().add(text, special), true, tokens);
  return tokens;
}

std::string LanguageModel::decode(std::span<const int32_t> tokens) const {
  return engine_->tokenizer().decode(tokens);
}

Reply LanguageModel::generate(std::string_view prompt, const Sampling& sampling) const {
  return has_chat_format() ? Chat(*this).send(prompt, sampling) : complete(prompt, sampling);
}

Reply LanguageModel::complete(std::string_view text, const Sampling& sampling) const {
  text::Tokens tokens = encode(text);
  tokens.insert(tokens.begin(), engine_->language().prefix()->begin(), engine_->language().prefix()->end());
  return complete(tokens, sampling);
}

Reply LanguageModel::complete(std::span<const int32_t> tokens, const Sampling& sampling) const {
  engine_->check_prompt(tokens, 1);
  auto state = std::make_shared<Reply::State>(engine_, sampling);
  state->sequence.assign(tokens.begin(), tokens.end());
  return Reply(std::move(state));
}

std::vector<float> LanguageModel::logits(std::span<const int32_t> tokens) const {
  engine_->check_prompt(tokens, 0);
  std::vector<float> logits;
  while (logits.empty()) engine_->advance(tokens, logits);
  return logits;
}

}  // namespace rushlight
