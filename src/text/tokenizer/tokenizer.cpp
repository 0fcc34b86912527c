#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "base/throw.h"

namespace rushlight::text {
namespace {

constexpr size_t kMostSteps = 64;

bool are_special(std::string_view marks) {
  return marks.find_first_not_of(static_cast<char>(Mark::kSpecial)) == std::string_view::npos;
}

std::vector<TokenizerStep> read_steps(
    const flatbuffers::Vector<flatbuffers::Offset<language::Step>>& stored) {
  if (stored.size() > kMostSteps)
    unsupported("its tokenizer has {} steps, and may have {}", stored.size(), kMostSteps);
  std::vector<TokenizerStep> steps;
  for (const language::Step* step : stored) steps.emplace_back(*step);
  return steps;
}

}  // namespace

Tokenizer::Tokenizer(const language::Tokenizer& table)
    : table_(table),
      lexicon_(table),
      normalizers_(read_steps(*table.normalizers())),
      splitters_(read_steps(*table.splitters())),
      is_special_(size()),
      fallback_bytes_(size(), -1) {
  expect_sound_tokenizer(std::ranges::none_of(normalizers_, &TokenizerStep::splits));
  for (uint32_t byte = 0; byte < table.byte_tokens()->size(); ++byte) {
    if (const int32_t token = table.byte_tokens()->Get(byte); token >= 0)
      fallback_bytes_[token] = static_cast<uint8_t>(byte);
  }
  for (const language::Added& added : span_of(table.added())) {
    expect_sound_tokenizer(lexicon_.has(added.token()));
    is_special_[added.token()] = added.is_special();
    std::string content(lexicon_.spelling(added.token()));
    expect_utf8(content, "a text in the tokenizer");
    if (added.is_normalized()) content = normalized_[added.token()] = normalize({content}).text;
    if (!content.empty()) added_[static_cast<uint8_t>(content[0])].push_back({content, &added});
  }
  for (std::vector<Added>& list : added_)
    std::ranges::stable_sort(list, std::greater(), [](const Added& added) { return added.content.size(); });
}

void Tokenizer::Output::add(int32_t token, const Passage& passage, Span span) const {
  tokens.push_back(token);
  if (spans != nullptr) spans->push_back(passage.origin(span));
}

Passage Tokenizer::normalize(Passage passage) const {
  for (const TokenizerStep& step : normalizers_) passage = step.changed(std::move(passage), true);
  return passage;
}

void Tokenizer::encode(const MarkedText& text, bool is_start, Tokens& tokens) const {
  split_at_added({text.text}, text.marks, false, is_start, {tokens, nullptr});
}

Tokens Tokenizer::encode(std::string_view text, std::vector<Span>& spans) const {
  Passage passage{std::string(text)};
  for (Span letter; letter.end < text.size(); letter.begin = letter.end) {
    letter.end += character_bytes(text.substr(letter.begin));
    passage.origins.resize(letter.end, letter);
  }
  Tokens tokens;
  split_at_added(passage, MarkedText(text, Mark::kPlain).marks, false, true, {tokens, &spans});
  return tokens;
}

bool Tokenizer::continues_word(int32_t token) const {
  return table_.model() == language::Model::WordPiece && table_.continuation()->size() > 0 &&
         lexicon_.spelling(token).starts_with(view_of(table_.continuation()));
}

const Tokenizer::Added* Tokenizer::added_at(std::string_view text, std::string_view marks, size_t at,
                                            bool is_normalized) const {
  for (const Added& added : added_[static_cast<uint8_t>(text[at])]) {
    if (added.stored->is_normalized() != is_normalized || !text.substr(at).starts_with(added.content))
      continue;
    if (!added.stored->is_special() || are_special(marks.substr(at, added.content.size()))) return &added;
  }
  return nullptr;
}

std::string Tokenizer::with_tags(std::string_view text) const {
  const MarkedText marked(text, Mark::kSpecial);
  std::string tagged;
  for (size_t at = 0; at < text.size();) {
    const Added* added = added_at(text, marked.marks, at, false);
    if (added == nullptr) added = added_at(text, marked.marks, at, true);
    const bool is_tag = added != nullptr && added->stored->is_special();
    tagged += is_tag ? tag_of(added->stored->token()) : std::string(1, text[at]);
    at += is_tag ? added->content.size() : 1;
  }
  return tagged;
}

/// Added tokens are looked for twice: some before the text is normalized, and the others after.
void Tokenizer::split_at_added(const Passage& passage, std::string_view marks, bool is_normalized,
                               bool is_start, const Output& output) const {
  const auto encode_between = [&](Span span) {
    if (span.begin >= span.end) return;
    if (is_normalized) return split(passage.part(span), splitters_, is_start && span.begin == 0, output);
    const Passage normal = normalize(passage.part(span));
    std::string own(marks.substr(span.begin, span.end - span.begin));
    if (normal.text != passage.view(span))
      own.assign(normal.text.size(), static_cast<char>(are_special(own) ? Mark::kSpecial : Mark::kPlain));
    split_at_added(normal, own, true, is_start && span.begin == 0, output);
  };
  const std::string_view all = passage.text;
  size_t done = 0;
  for (size_t at = 0; at < all.size(); ++at) {
    const Added* added = added_at(all, marks, at, is_normalized);
    if (added == nullptr) continue;
    encode_between({done, added->stored->takes_space_before() ? trim_back(all.substr(0, at)).size() : at});
    done = at + added->content.size();
    output.add(added->stored->token(), passage, {at, done});
    at = done - 1;
    if (added->stored->takes_space_after()) done = all.size() - trim_front(all.substr(done)).size();
  }
  encode_between({done, all.size()});
}

void Tokenizer::split(Passage piece, std::span<const TokenizerStep> steps, bool is_start,
                      const Output& output) const {
  if (piece.text.empty()) return;
  if (steps.empty()) {
    for (const Lexicon::Part& part : lexicon_.parts_of(piece.text)) output.add(part.token, piece, part.span);
  } else if (steps[0].splits()) {
    for (const Span span : steps[0].pieces(piece.text))
      split(piece.part(span), steps.subspan(1), is_start && span.begin == 0, output);
  } else {
    split(steps[0].changed(std::move(piece), is_start), steps.subspan(1), is_start, output);
  }
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
  std::string bytes;
  for (size_t i = 0; i < tokens.size(); ++i) bytes += bytes_of(tokens[i], i == 0);
  return take_characters(bytes, true);
}

std::string Tokenizer::bytes_of(int32_t token, bool is_start) const {
  if (token < 0 || token >= size())
    fail(ErrorKind::kInput, "there is no token {}; the vocabulary has {}", token, size());
  std::string bytes = fallback_bytes_[token] >= 0 ? std::string(1, static_cast<char>(fallback_bytes_[token]))
                      : normalized_.contains(token) ? normalized_.at(token)
                                                    : std::string(lexicon_.spelling(token));
  if (table_.model() == language::Model::WordPiece)
    bytes = continues_word(token)
                ? std::string(lexicon_.spelling(token).substr(table_.continuation()->size()))
                : " " + bytes;
  const std::string_view space = view_of(table_.space());
  for (size_t at = 0; !space.empty() && (at = bytes.find(space, at)) != std::string::npos; ++at)
    bytes.replace(at, space.size(), 1, ' ');
  if (is_start && table_.drops_first_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return bytes;
}

}  // namespace rushlight::text
