#include "text/language.h"

#include "base/throw.h"
#include "host/program.h"
#include "text/tokenizer/tokenizer.h"

namespace rushlight::text {

const language::Language& language_of(const Program& program) {
  const auto* stored = program.contents().container.plan(0).language();
  if (stored == nullptr)
    fail(ErrorKind::kInput,
         "this program has no tokenizer, so it cannot generate text; make one with rushlight.llm.compile");
  return open_language(std::as_bytes(std::span(stored->data(), stored->size())));
}

int64_t logit_count(const Program& program) {
  const std::vector<Signature>& methods = program.methods();
  const Signature& method = methods[0];
  const auto is = [](const Port& port, DType dtype, size_t rank) {
    // Larger sizes would overflow a count of bytes.
    return port.dtype == dtype && port.shape.size() == rank && std::ranges::max(port.shape) <= INT32_MAX;
  };
  if (methods.size() > 2 || method.inputs.size() != 1 + methods.size() || method.outputs.size() != 1 ||
      !is(method.inputs[0], DType::kInt64, 2) || !is(method.inputs[1], DType::kInt64, 1) ||
      !is(method.outputs[0], DType::kFloat32, 2) || method.outputs[0].shape[1] < 1)
    refuse_signature();
  const language::Language& language = language_of(program);
  const bool has_source = language.source_length() != 0;
  if (methods.size() == 1 && !has_source) return method.outputs[0].shape[1];
  const Signature& encoder = methods.back();
  const bool gives_rows = encoder.outputs.size() == 1 && is(encoder.outputs[0], DType::kFloat32, 2) &&
                          std::ranges::min(encoder.outputs[0].shape) > 0;
  constexpr int64_t kLongestSource = 1 << 20;
  const bool has_frame = language.suffix() != nullptr && language.start() != nullptr &&
                         language.source_length() > 0 && language.source_length() <= kLongestSource;
  if (encoder.inputs.size() != 1 || !(has_source ? has_frame : gives_rows))
    malformed("the encoder of its language model is not as rushlight/language.h says");
  return method.outputs[0].shape[1];
}

void refuse_signature() {
  malformed(
      "a language model has one method, from int64 [1, count] and int64 [1] to float32 [1, vocabulary]; or "
      "also an encoder, as rushlight/language.h says");
}

const language::Language& open_language(std::span<const std::byte> bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  if (reinterpret_cast<uintptr_t>(bytes.data()) % sizeof(int64_t) != 0 ||
      !language::VerifyLanguageBuffer(verifier))
    malformed("its tokenizer is damaged");
  const language::Language& opened = *language::GetLanguage(bytes.data());
  if (opened.context() < 2 || opened.context() > INT32_MAX || opened.chunk() < 1)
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

}  // namespace rushlight::text
