#include "import/language.h"

#include "import/tokenizer/tokenizer.h"

namespace rushlight::import {
namespace {

using flatbuffers::Offset;

Bytes bytes_of(const flatbuffers::FlatBufferBuilder& builder) {
  return Bytes::holding(
      std::vector<uint8_t>(builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()));
}

Offset<language::ChatFormat> write_chat(flatbuffers::FlatBufferBuilder& builder, const ChatFormat& chat) {
  const auto opening = builder.CreateString(chat.opening);
  const auto before_system = chat.before_system ? builder.CreateString(*chat.before_system) : 0;
  const auto after_system = chat.before_system ? builder.CreateString(chat.after_system) : 0;
  const auto after_message = builder.CreateString(chat.after_message);
  return language::CreateChatFormat(builder, opening, before_system, after_system, after_message,
                                    builder.CreateString(chat.after_reply), chat.trims);
}

Offset<language::Generation> write_generation(flatbuffers::FlatBufferBuilder& builder,
                                              const Generation& own) {
  std::vector<Offset<language::Phrase>> banned;
  banned.reserve(own.banned.size());
  for (const std::vector<int32_t>& tokens : own.banned)
    banned.push_back(language::CreatePhrase(builder, builder.CreateVector(tokens)));
  return CreateGeneration(builder, own.temperature, own.top_k, own.top_p, own.repetition_penalty,
                          own.max_tokens, own.min_p, own.no_repeat_ngram_size, builder.CreateVector(banned),
                          own.min_tokens, own.first_token, own.last_token, own.num_beams, own.length_penalty,
                          own.early_stopping);
}

}  // namespace

Bytes convert_language(const Language& language, bool is_batched) {
  flatbuffers::FlatBufferBuilder builder;
  const auto tokenizer = write_tokenizer(builder, language.tokenizer, language.classes);
  const auto chat = language.chat ? write_chat(builder, *language.chat) : 0;
  const auto generation = write_generation(builder, language.generation);
  const auto prefix = builder.CreateVector(language.prefix);
  const auto chat_template =
      language.chat_template.empty() ? 0 : builder.CreateString(language.chat_template);
  const auto suffix = language.source_length != 0 ? builder.CreateVector(language.suffix) : 0;
  const auto start = language.source_length != 0 ? builder.CreateVector(language.start) : 0;
  builder.Finish(CreateLanguage(builder, tokenizer, chat, prefix, builder.CreateVector(language.stop_tokens),
                                language.context, language.chunk, language.has_fixed_chunks, generation,
                                chat_template, is_batched, language.is_recurrent, suffix, start,
                                language.source_length));
  return bytes_of(builder);
}

Bytes convert_task(const TaskDescription& task) {
  flatbuffers::FlatBufferBuilder builder;
  const auto tokenizer = task.tokenizer.empty() ? 0 : write_tokenizer(builder, task.tokenizer, task.classes);
  builder.Finish(language::CreateTask(builder, builder.CreateString(task.settings), tokenizer));
  return bytes_of(builder);
}

}  // namespace rushlight::import
