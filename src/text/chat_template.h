#pragma once

#include "text/template/template.h"
#include "text/writer.h"

namespace rushlight::text {

/// Turns messages into a prompt, as transformers' `apply_chat_template` does.
class ChatTemplate {
 public:
  /// Nothing if the model has neither a template nor a fixed format. Throws if it has what we lack.
  static std::optional<ChatTemplate> of(const language::Language& language, const Tokenizer& tokenizer,
                                        bool reads_pictures);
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
  /// Whether the text of a first message in this role gets into the prompt.
  bool shows_text_of(std::string_view role) const;

  Value stored_;
  Template usual_;
  /// Some models have another for a prompt with tools.
  std::optional<Template> for_tools_;
  ReplyFormat format_;
  /// Some templates for pictures read only lists of parts, and would leave a plain text out.
  bool needs_parts_ = false;
};

/// Whether a part of a message is one, as transformers or OpenAI writes it.
inline bool is_picture(const Value& part) { return part["type"] == "image" || part["type"] == "image_url"; }

/// Checks that they are a list of messages.
List read_messages(const Messages& messages);

Value assistant_message(Value content, const std::string& reasoning, const std::vector<ToolCall>& calls);

}  // namespace rushlight::text
