#pragma once

#include "text/template/template.h"
#include "text/writer.h"

namespace rushlight::text {

/// Turns messages into a prompt, as transformers' `apply_chat_template` does.
class ChatTemplate {
 public:
  /// Nothing if the model has neither a template nor a fixed format. Throws if it has what we lack.
  static std::optional<ChatTemplate> of(const language::Language& language, const Tokenizer& tokenizer);
  /// `stored` is the JSON that docs/format.md describes.
  ChatTemplate(const Value& stored, const Tokenizer& tokenizer);

  bool reads(std::string_view variable) const;
  const ReplyFormat& format() const { return format_; }

  MarkedText render(const List& messages, const Sampling& sampling) const;
  Expectation expectation(const MarkedText& prompt) const;
  /// Throws unless the model would be shown one.
  void expect_system_prompt() const;

 private:
  Value prepared(const Value& message) const;

  Value stored_;
  Template usual_;
  /// Some models have another for a prompt with tools.
  std::optional<Template> for_tools_;
  ReplyFormat format_;
};

/// Whether a part of a message is one, as transformers or OpenAI writes it.
inline bool is_picture(const Value& part) { return part["type"] == "image" || part["type"] == "image_url"; }

/// Checks that they are a list of messages.
List read_messages(const Messages& messages);

Value assistant_message(Value content, const std::string& reasoning, const std::vector<ToolCall>& calls);

}  // namespace rushlight::text
