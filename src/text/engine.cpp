#include "text/engine.h"

#include <cmath>

#include "base/throw.h"
#include "host/program.h"

namespace rushlight::text {
namespace {

const language::Language& language_of(const Program& program) {
  const auto* stored = program.contents().container.plan(0).language();
  if (stored == nullptr)
    fail(ErrorKind::kInput,
         "this program has no tokenizer, so it cannot generate text; make one with rushlight.llm.compile");
  return open_language(std::as_bytes(std::span(stored->data(), stored->size())));
}

int64_t vocabulary_of(const Program& program) {
  const Signature& method = program.methods()[0];
  const auto is = [](const Port& port, DType dtype, size_t rank) {
    return port.dtype == dtype && port.shape.size() == rank;
  };
  if (program.methods().size() != 1 || method.inputs.size() != 2 || method.outputs.size() != 1 ||
      !is(method.inputs[0], DType::kInt64, 2) || !is(method.inputs[1], DType::kInt64, 1) ||
      !is(method.outputs[0], DType::kFloat32, 2) || method.outputs[0].shape[0] != 1 ||
      method.outputs[0].shape[1] < 1)
    malformed(
        "a language model has one method, from int64 [1, count] and int64 [1] to float32 [1, vocabulary]");
  return method.outputs[0].shape[1];
}

}  // namespace

const language::Language& open_language(std::span<const std::byte> bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  if (reinterpret_cast<uintptr_t>(bytes.data()) % sizeof(int64_t) != 0 ||
      !language::VerifyLanguageBuffer(verifier))
    malformed("its tokenizer is damaged");
  const language::Language& opened = *language::GetLanguage(bytes.data());
  if (opened.context() < 2 || opened.chunk() < 1)
    malformed("a language model's context is at least 2 and its chunk at least 1, not {} and {}",
              opened.context(), opened.chunk());
  if (const language::ChatFormat* chat = opened.chat()) {
    if ((chat->before_system() == nullptr) != (chat->after_system() == nullptr))
      malformed("its chat format is damaged");
    for (const auto* text : {chat->opening(), chat->before_system(), chat->after_system(),
                             chat->after_message(), chat->after_reply()})
      expect_utf8(text != nullptr ? view_of(text) : "", "the chat format");
  }
  return opened;
}

Engine::Engine(Program program, const ModelOptions& options)
    : language_(language_of(program)),
      tokenizer_(*language_.tokenizer()),
      model_(std::move(program), options),
      vocabulary_(vocabulary_of(model_.program())) {}

void Engine::check_prompt(std::span<const int32_t> tokens, int64_t room) const {
  if (tokens.empty())
    fail(ErrorKind::kInput, "the prompt is empty, and the model needs a token to go on from");
  if (std::ssize(tokens) > language_.context() - room)
    fail(ErrorKind::kInput,
         "the prompt has {} tokens, and the context holds {}, reply included; shorten it, or compile with a "
         "larger context",
         tokens.size(), language_.context());
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocabulary_)
      fail(ErrorKind::kInput, "there is no token {}; the model has {}", token, vocabulary_);
  }
}

int64_t Engine::advance(std::span<const int32_t> tokens, std::vector<float>& logits) {
  const std::lock_guard lock(mutex_);
  // The last token runs even if it is cached, for its logits.
  const auto stale = std::mismatch(cached_.begin(), cached_.end(), tokens.begin(), tokens.end() - 1).first;
  if (stale != cached_.end() && may_hold_nan_) {
    // A mask does not hide a NaN, so it would pass from the last prompt into this one.
    model_.reset();
    cached_.clear();
    may_hold_nan_ = false;
  } else {
    cached_.erase(stale, cached_.end());
  }
  int64_t position = std::ssize(cached_);
  int64_t count = std::min(std::ssize(tokens) - position, language_.chunk());
  int64_t length = count;
  if (language_.has_fixed_chunks() && count > 1 && count < language_.chunk()) {
    // Padding harms only later positions of the KV cache, and the chunk's logits. So the last token is left
    // for a call of its own.
    const bool has_room = position + language_.chunk() <= language_.context();
    count = has_room ? count - 1 : 1;
    length = count > 1 ? language_.chunk() : 1;
  }
  const std::span<const int32_t> fresh = tokens.subspan(position, count);
  chunk_.assign(fresh.begin(), fresh.end());
  chunk_.resize(length, fresh.back());
  logits.resize(vocabulary_);
  const std::array inputs{Tensor::contiguous(chunk_.data(), DType::kInt64, std::array<int64_t, 2>{1, length}),
                          Tensor::contiguous(&position, DType::kInt64, std::array<int64_t, 1>{1})};
  const std::array outputs{
      Tensor::contiguous(logits.data(), DType::kFloat32, std::array<int64_t, 2>{1, vocabulary_})};
  model_.method().run(inputs, outputs);
  may_hold_nan_ |= std::isnan(logits[0]);
  cached_.insert(cached_.end(), fresh.begin(), fresh.end());
  if (cached_.size() < tokens.size()) logits.clear();
  return count;
}

}  // namespace rushlight::text
