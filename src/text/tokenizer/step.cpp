#include "text/tokenizer/step.h"

#include <algorithm>

#include "base/throw.h"

namespace rushlight::text {
namespace {

using language::Action;

constexpr size_t kLongestMapped = 5;

/// Each character stands for the one at its place in the span, and any further ones for the last.
void add_in_place_of(std::string_view text, const Passage& from, Span span, Passage& to) {
  for (size_t bytes = 0; !text.empty(); text.remove_prefix(bytes)) {
    bytes = character_bytes(text);
    to.add(text.substr(0, bytes), from, span.begin);
    span.begin = std::min(span.begin + character_bytes(from.view(span)), span.end - 1);
  }
}

}  // namespace

void expect_sound_tokenizer(bool is_sound) {
  if (!is_sound) malformed("its tokenizer is damaged");
}

TokenizerStep::TokenizerStep(const language::Step& stored) : stored_(&stored) {
  expect_sound_tokenizer(stored.action() <= Action::MAX);
  std::string_view own = view_of(stored.text());
  expect_utf8(own, "a text in the tokenizer");
  if (stored.action() == Action::Replace || splits() || stored.pattern()->size() > 0)
    pattern_.emplace(view_of(stored.pattern()));
  const auto take = [&] {
    const std::string_view item = own.substr(0, own.find('\0'));
    expect_sound_tokenizer(item.size() < own.size());
    own.remove_prefix(item.size() + 1);
    return item;
  };
  while (stored.action() == Action::Map && !own.empty()) {
    is_mapped_[static_cast<uint8_t>(own[0])] = true;
    const std::string_view key = take();
    map_[key] = take();
  }
}

bool TokenizerStep::splits() const {
  return Action::Isolate <= stored_->action() && stored_->action() <= Action::IsolateRuns;
}

std::vector<Pattern::Part> TokenizerStep::divide(std::string_view text) const {
  return pattern_ ? pattern_->divide(text)
                  : std::vector<Pattern::Part>{{0, text.size(), stored_->action() != Action::Map}};
}

std::vector<Span> TokenizerStep::pieces(std::string_view text) const {
  const Action action = stored_->action();
  std::vector<Pattern::Part> parts = divide(text);
  std::vector<Span> pieces;
  for (Pattern::Part& part : parts) part.matches ^= stored_->inverts();
  for (size_t i = 0; i < parts.size(); ++i) {
    const bool matches = parts[i].matches;
    const bool joins = i > 0 && (action == Action::IsolateRuns ? matches == parts[i - 1].matches
                                 : action == Action::JoinPrevious
                                     ? matches && !parts[i - 1].matches
                                     : action == Action::JoinNext && !matches && parts[i - 1].matches);
    if (joins) {
      pieces.back().end = parts[i].end;
    } else if (!matches || action != Action::Remove) {
      pieces.push_back({parts[i].begin, parts[i].end});
    }
  }
  std::erase_if(pieces, [](const Span& piece) { return piece.begin == piece.end; });
  return pieces;
}

Passage TokenizerStep::changed(Passage passage, bool is_start) const {
  const Action action = stored_->action();
  const std::string_view own = view_of(stored_->text());
  if (passage.text.empty()) return passage;
  Passage result;
  if (action < Action::Prepend || action > Action::PrependToFirst) {
    for (const Pattern::Part& part : divide(passage.text)) add_changed(passage, part, result);
    return result;
  }
  if (action != Action::Prepend &&
      (passage.text.starts_with(own) || !(is_start || action == Action::PrependIfAbsent)))
    return passage;
  result.add(own, passage, 0);
  result.copy(passage, {0, passage.text.size()});
  return result;
}

void TokenizerStep::add_changed(const Passage& from, const Pattern::Part& part, Passage& to) const {
  const Span span{part.begin, part.end};
  const size_t last = std::max<size_t>(span.end, 1) - 1;
  if (stored_->action() == Action::Map) return add_mapped(from, part, to);
  if (!part.matches) return to.copy(from, span);
  if (stored_->action() == Action::Normalize) return add_normalized(from, span, to);
  to.add(view_of(stored_->text()), from, last);
  if (stored_->action() != Action::Surround) return;
  to.copy(from, span);
  to.add(view_of(stored_->text()), from, last);
}

void TokenizerStep::add_mapped(const Passage& from, const Pattern::Part& part, Passage& to) const {
  // It gives up the span if that starts with a key.
  const auto replace = [&](Span span) {
    const std::string_view text = from.view(span);
    for (size_t length = 1; length <= text.size() && is_mapped_[static_cast<uint8_t>(text[0])]; ++length) {
      if (const auto found = map_.find(text.substr(0, length)); found != map_.end()) {
        add_in_place_of(found->second, from, span, to);
        return true;
      }
    }
    return false;
  };
  if (part.matches && part.end - part.begin <= kLongestMapped && replace({part.begin, part.end})) return;
  for (Span letter{part.begin, part.begin}; letter.end < part.end; letter.begin = letter.end) {
    letter.end += character_bytes(from.view({letter.begin, part.end}));
    if (!replace(letter)) to.copy(from, letter);
  }
}

void TokenizerStep::add_normalized(const Passage& from, Span span, Passage& to) const {
  const std::string_view form = view_of(stored_->text());
  const std::string whole = normalized(from.view(span), form);
  std::string_view rest = whole;
  // Each character gets as many of the result's as it adds to the one before it.
  for (size_t before = span.begin, at = span.begin; !from.origins.empty() && at < span.end;) {
    const size_t next = at + character_bytes(from.view({at, span.end}));
    const size_t both = character_count(normalized(from.view({before, next}), form));
    size_t count = character_count(normalized(from.view({before, at}), form));
    for (; count < both && !rest.empty(); ++count, rest.remove_prefix(character_bytes(rest)))
      to.add(rest.substr(0, character_bytes(rest)), from, at);
    before = at;
    at = next;
  }
  if (!rest.empty()) to.add(rest, from, span.end - 1);
}

}  // namespace rushlight::text
