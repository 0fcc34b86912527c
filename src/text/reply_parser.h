#pragma once

#include "text/reply_format.h"

namespace rushlight::text {

/// Splits a reply, as it comes, into reasoning, answer and tool calls. It holds back only what may yet turn
/// out to be a marker or a stop string.
class ReplyParser {
 public:
  /// Where the prompt has left off.
  enum class Start : uint8_t { kMayReason, kInReasoning, kInAnswer };

  struct Parts {
    std::string text;
    std::string reasoning;
    std::vector<ToolCall> calls;
  };

  /// Without tools, it looks for no calls.
  ReplyParser(ReplyFormat format, Start start, Tools tools, std::vector<std::string> stops);

  /// Takes whole characters and tags.
  Parts read(std::string_view more, bool is_last);
  bool has_stopped() const { return has_stopped_; }
  /// Whether what began with the marker of a call has stayed text.
  bool has_broken_call() const { return has_broken_call_; }

 private:
  enum class State : uint8_t { kStart, kReasoning, kOpening, kAnswer, kCalls };

  /// Each returns whether another state is to look at what is pending.
  bool read_start(bool is_last);
  bool read_reasoning(bool is_last);
  bool read_opening(bool is_last);
  bool read_header(size_t end);
  bool read_answer(bool is_last);
  bool read_calls(bool is_last);
  bool take_closing();
  /// Takes what is pending up to a marker. Unless that is all, the white space before the marker stays too.
  std::string take_before(std::string_view marker, bool is_last);
  void add_text(std::string_view text, bool is_last);

  ReplyFormat format_;
  /// In some formats a reply is several messages, each with a header that ends in this special token.
  std::string header_end_;
  Tools tools_;
  std::vector<std::string> stops_;
  State state_;
  std::string pending_;
  /// Of the answer, what may be the start of a stop string.
  std::string held_;
  bool has_reasoned_;
  bool has_reasoning_text_ = false;
  bool has_stopped_ = false;
  bool has_broken_call_ = false;
  Parts parts_;
};

}  // namespace rushlight::text
