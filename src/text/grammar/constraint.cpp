#include "text/grammar/constraint.h"

#include <algorithm>
#include <cmath>

namespace rushlight::text {

Vocabulary::Vocabulary(const Tokenizer& tokenizer) : places_(tokenizer.size(), -1) {
  constexpr std::array kTags{Tokenizer::kTagStart, Tokenizer::kTagEnd};
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const bool is_special = tokenizer.is_special(token);
    std::string bytes = is_special ? tokenizer.tag_of(token) : tokenizer.bytes_of(token, false);
    if (!bytes.empty() && (is_special || std::ranges::find_first_of(bytes, kTags) == bytes.end()))
      entries_.push_back({std::move(bytes), token});
  }
  std::ranges::sort(entries_, {}, &Entry::bytes);
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    places_[entry.token] = static_cast<int32_t>(i);
    if (i > 0)
      entry.shared = std::ranges::mismatch(entry.bytes, entries_[i - 1].bytes).in1 - entry.bytes.begin();
  }
  for (size_t i = entries_.size(); i-- > 0;) {
    uint32_t next = i + 1;
    while (next < entries_.size() && entries_[next].shared >= entries_[i].shared)
      next = entries_[next].next_branch;
    entries_[i].next_branch = next;
  }
}

bool Constraint::allows(int32_t token) {
  if (std::ranges::count(stop_tokens_, token) > 0) return grammar_.has_empty(rest_);
  const std::string_view bytes = vocabulary_.bytes_of(token);
  return !bytes.empty() && grammar_.after(rest_, bytes) != Grammar::kNothing;
}

const std::vector<uint8_t>& Constraint::allowed_tokens(size_t count) {
  if (masked_ == rest_ && is_allowed_.size() == count) return is_allowed_;
  is_allowed_.assign(count, 0);
  const auto allow = [&](int32_t token, bool is_allowed) {
    if (token >= 0 && token < std::ssize(is_allowed_)) is_allowed_[token] = is_allowed ? 1 : 0;
  };
  const std::vector<Vocabulary::Entry>& entries = vocabulary_.entries();
  // What is left after each byte of the latest entry.
  std::vector<Grammar::Id> rests{rest_};
  for (size_t i = 0; i < entries.size();) {
    const Vocabulary::Entry& entry = entries[i++];
    rests.resize(entry.shared + 1);
    while (rests.size() <= entry.bytes.size() && rests.back() != Grammar::kNothing)
      rests.push_back(grammar_.after(rests.back(), static_cast<uint8_t>(entry.bytes[rests.size() - 1])));
    if (rests.back() != Grammar::kNothing) {
      allow(entry.token, true);
      continue;
    }
    while (i < entries.size() && entries[i].shared + 1 >= rests.size()) i = entries[i].next_branch;
  }
  for (const int32_t token : stop_tokens_) allow(token, grammar_.has_empty(rest_));
  masked_ = rest_;
  return is_allowed_;
}

bool Constraint::mask(std::span<float> logits) {
  const std::vector<uint8_t>& is_allowed = allowed_tokens(logits.size());
  for (size_t token = 0; token < logits.size(); ++token)
    logits[token] = is_allowed[token] != 0 ? logits[token] : -HUGE_VALF;
  return std::ranges::find(is_allowed, 1) != is_allowed.end();
}

}  // namespace rushlight::text
