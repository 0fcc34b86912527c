#include "text/reply_parser.h"

#include <algorithm>
#include <utility>

namespace rushlight::text {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

void drop_leading_blanks(std::string& text) { text.erase(0, text.find_first_not_of(kBlanks)); }

}  // namespace

ReplyParser::ReplyParser(ReplyFormat format, Start start, Tools tools, std::vector<std::string> stops)
    : format_(std::move(format)),
      tools_(std::move(tools)),
      stops_(std::move(stops)),
      state_(start == Start::kMayReason     ? State::kStart
             : start == Start::kInReasoning ? State::kReasoning
                                            : State::kOpening),
      has_reasoned_(start == Start::kInReasoning) {
  if (tools_.empty()) format_.calls.reset();
  const std::string& answer = format_.reasoning.answer;
  if (const size_t last = answer.rfind(Tokenizer::kTagStart);
      answer.ends_with(Tokenizer::kTagEnd) && last > 0 && last != std::string::npos)
    header_end_ = answer.substr(last);
}

ReplyParser::Parts ReplyParser::read(std::string_view more, bool is_last) {
  constexpr std::array kReaders{&ReplyParser::read_start, &ReplyParser::read_reasoning,
                                &ReplyParser::read_opening, &ReplyParser::read_answer,
                                &ReplyParser::read_calls};
  pending_ += more;
  while (!has_stopped_ && (this->*kReaders[static_cast<size_t>(state_)])(is_last)) {
  }
  if (is_last) add_text("", true);
  return std::exchange(parts_, {});
}

bool ReplyParser::read_start(bool is_last) {
  const MarkerMatch match = match_marker(format_.reasoning.open, pending_);
  if (match.may_follow && !is_last) return false;
  pending_.erase(0, match.length);
  has_reasoned_ = match.length > 0;
  state_ = has_reasoned_ ? State::kReasoning : State::kOpening;
  return true;
}

std::string ReplyParser::take_before(std::string_view marker, bool is_last) {
  size_t end = find_marker(marker, pending_, is_last);
  if (end < pending_.size() || !is_last)
    end = std::string_view(pending_).substr(0, end).find_last_not_of(kBlanks) + 1;
  const std::string taken = without_tags(std::string_view(pending_).substr(0, end));
  pending_.erase(0, end);
  return taken;
}

bool ReplyParser::read_reasoning(bool is_last) {
  if (!has_reasoning_text_) drop_leading_blanks(pending_);
  const std::string text = take_before(format_.reasoning.close, is_last);
  has_reasoning_text_ |= !text.empty();
  parts_.reasoning += text;
  return take_closing();
}

bool ReplyParser::take_closing() {
  const size_t length = match_marker(format_.reasoning.close, pending_).length;
  if (length == 0) return false;
  pending_.erase(0, length);
  state_ = State::kOpening;
  return true;
}

bool ReplyParser::read_opening(bool is_last) {
  if (has_reasoned_) drop_leading_blanks(pending_);
  if (!header_end_.empty()) {
    constexpr size_t kLongestHeader = 200;
    const size_t end = pending_.find(header_end_);
    if (end != std::string::npos) return read_header(end + header_end_.size());
    if (!is_last && pending_.size() < kLongestHeader) return false;
  }
  const MarkerMatch answer = match_marker(format_.reasoning.answer, pending_);
  const MarkerMatch bare_call =
      format_.calls && format_.calls->first.empty() ? match_marker("{", pending_) : MarkerMatch();
  if (!is_last && (answer.may_follow || bare_call.may_follow || pending_.empty())) return false;
  pending_.erase(0, answer.length);
  state_ = bare_call.length > 0 ? State::kCalls : State::kAnswer;
  return true;
}

bool ReplyParser::read_header(size_t end) {
  const std::string_view header = std::string_view(pending_).substr(0, end);
  const size_t call = format_.calls ? find_marker(format_.calls->first, header, true) : end;
  state_ = call < end                                                ? State::kCalls
           : match_marker(format_.reasoning.open, header).length > 0 ? State::kReasoning
                                                                     : State::kAnswer;
  pending_.erase(0, call);
  return true;
}

bool ReplyParser::read_answer(bool is_last) {
  if (!header_end_.empty()) {
    add_text(take_before(format_.reasoning.close, is_last), false);
    return take_closing();
  }
  if (!format_.calls || format_.calls->first.empty()) {
    add_text(without_tags(std::exchange(pending_, {})), false);
    return false;
  }
  add_text(take_before(format_.calls->first, is_last), false);
  if (match_marker(format_.calls->first, pending_).length == 0) return false;
  state_ = State::kCalls;
  return true;
}

bool ReplyParser::read_calls(bool is_last) {
  if (!is_last || !format_.calls) return false;
  std::string_view rest = pending_;
  const std::vector<ToolCall> calls = take_calls(rest, *format_.calls, tools_);
  parts_.calls.insert(parts_.calls.end(), calls.begin(), calls.end());
  // What is no call is text.
  const size_t marker = calls.empty() ? match_marker(format_.calls->first, rest).length : 0;
  has_broken_call_ |= marker > 0;
  add_text(without_tags(rest.substr(0, marker)), false);
  const bool is_blank = without_tags(rest).find_first_not_of(kBlanks) == std::string::npos;
  pending_ = is_blank ? "" : std::string(rest.substr(marker));
  state_ = State::kAnswer;
  return true;
}

void ReplyParser::add_text(std::string_view text, bool is_last) {
  if (has_stopped_) return;
  held_ += text;
  size_t end = held_.size();
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  has_stopped_ = end < held_.size();
  const auto may_start_stop = [&](size_t at) {
    return std::ranges::any_of(stops_, [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(at));
    });
  };
  for (size_t at = 0; !has_stopped_ && !is_last && at < end; ++at) {
    if (may_start_stop(at)) end = at;
  }
  parts_.text.append(held_, 0, end);
  held_.erase(0, end);
}

}  // namespace rushlight::text
