#include "tasks/encoders/framer.h"

#include <algorithm>

namespace rushlight::tasks {

Framer::Framer(const language::Tokenizer& table, const Value& settings)
    : tokenizer_(table),
      longest_(setting(settings, "longest", 1, INT32_MAX)),
      cuts_start_(settings["cuts_start"].is_true()),
      trims_offsets_(settings["trims_offsets"].is_true()),
      single_(read_frame(settings["single"], 1)),
      pair_(read_frame(settings["pair"], 2)) {}

Framer::Frame Framer::read_frame(const Value& slots, size_t texts) const {
  Frame frame;
  Tokens places;
  for (const Value& slot : slots.list("a frame")) {
    frame.push_back({static_cast<int32_t>(setting(slot, "token", -2, INT32_MAX)), token_in(slot["type"])});
    if (frame.back().token < 0) places.push_back(frame.back().token);
  }
  if (places != (texts == 1 ? Tokens{-1} : Tokens{-1, -2}) || frame.size() > longest_)
    fail(ErrorKind::kInput, "a frame has no room for its texts");
  return frame;
}

size_t Framer::room_in(const Frame& frame) const {
  return longest_ - std::ranges::count_if(frame, [](const Slot& slot) { return slot.token >= 0; });
}

size_t Framer::lead() const { return std::ranges::find(single_, -1, &Slot::token) - single_.begin(); }

Encoding Framer::tokens_of(std::string_view text, bool with_offsets) const {
  text::expect_utf8(text, "a text");
  Encoding encoding;
  std::vector<text::Span> spans;
  if (with_offsets) {
    encoding.tokens = tokenizer_.encode(text, spans);
  } else {
    tokenizer_.encode({text, text::Mark::kPlain}, true, encoding.tokens);
  }
  for (auto [begin, end] : spans) {
    while (trims_offsets_ && begin < end && text[begin] == ' ') ++begin;
    encoding.offsets.emplace_back(begin, end);
  }
  return encoding;
}

Encoding part_of(const Encoding& whole, size_t first, size_t count) {
  Encoding part{{whole.tokens.data() + first, whole.tokens.data() + first + count}};
  if (!whole.offsets.empty())
    part.offsets.assign(whole.offsets.data() + first, whole.offsets.data() + first + count);
  return part;
}

Encoding Framer::framed(const Encoding& first, const Encoding* second) const {
  const Frame& frame = second != nullptr ? pair_ : single_;
  const size_t room = room_in(frame);
  std::array kept{first.tokens.size(), second != nullptr ? second->tokens.size() : 0};
  if (kept[0] + kept[1] > room) {
    // The shorter keeps up to half of the room.
    const size_t shorter = kept[0] > kept[1] ? 1 : 0;
    kept[shorter] = std::min(kept[shorter], room / 2);
    kept[1 - shorter] = room - kept[shorter];
  }
  Encoding all;
  for (const Slot& slot : frame) {
    Encoding part{{slot.token}};
    if (const Encoding* text = slot.token == -1 ? &first : slot.token == -2 ? second : nullptr) {
      const size_t count = kept[-1 - slot.token];
      part = part_of(*text, cuts_start_ ? text->tokens.size() - count : 0, count);
    }
    if (slot.token == -2) all.second_start = all.tokens.size();
    all.tokens.insert(all.tokens.end(), part.tokens.begin(), part.tokens.end());
    all.offsets.insert(all.offsets.end(), part.offsets.begin(), part.offsets.end());
    all.offsets.resize(all.tokens.size());
    all.types.resize(all.tokens.size(), slot.type);
  }
  if (second == nullptr) all.second_start = all.tokens.size();
  return all;
}

}  // namespace rushlight::tasks
