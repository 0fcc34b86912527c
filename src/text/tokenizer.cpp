#include "text/tokenizer.h"

#include <algorithm>
#include <queue>

#include "base/function_ref.h"
#include "base/throw.h"

namespace rushlight::text {
namespace {

using language::Action;

constexpr size_t kMostSteps = 64;

void expect(bool is_sound) {
  if (!is_sound) malformed("its tokenizer is damaged");
}

template <class T>
std::span<const T> span_of(const flatbuffers::Vector<const T*>* structs) {
  return {reinterpret_cast<const T*>(structs->Data()), structs->size()};
}

std::string replaced(std::string_view text, const Pattern& pattern,
                     FunctionRef<std::string(std::string_view)> replacement) {
  std::string result;
  for (const Pattern::Part& part : pattern.divide(text)) {
    const std::string_view piece = text.substr(part.begin, part.end - part.begin);
    result += part.matches ? replacement(piece) : piece;
  }
  return result;
}

std::vector<Pattern::Part> pieces_of(std::vector<Pattern::Part> parts, const language::Step& step) {
  std::vector<Pattern::Part> pieces;
  for (Pattern::Part& part : parts) part.matches ^= step.inverts();
  for (size_t i = 0; i < parts.size(); ++i) {
    const bool matches = parts[i].matches;
    const bool joins = i > 0 && (step.action() == Action::IsolateRuns ? matches == parts[i - 1].matches
                                 : step.action() == Action::JoinPrevious
                                     ? matches && !parts[i - 1].matches
                                     : step.action() == Action::JoinNext && !matches && parts[i - 1].matches);
    if (joins) {
      pieces.back().end = parts[i].end;
    } else if (!matches || step.action() != Action::Remove) {
      pieces.push_back(parts[i]);
    }
  }
  std::erase_if(pieces, [](const Pattern::Part& piece) { return piece.begin == piece.end; });
  return pieces;
}

/// For a step that does not split.
std::string changed(std::string text, const language::Step& step, const std::optional<Pattern>& pattern,
                    bool is_start) {
  const std::string_view own = view_of(step.text());
  const auto normalize = [&](std::string_view part) { return normalized(part, own); };
  if (step.action() == Action::Normalize)
    return pattern ? replaced(text, *pattern, normalize) : normalize(text);
  if (step.action() == Action::Replace)
    return replaced(text, *pattern, [&](std::string_view /*match*/) { return std::string(own); });
  const bool prepends = step.action() == Action::Prepend ||
                        (!text.starts_with(own) && (is_start || step.action() == Action::PrependIfAbsent));
  if (prepends && !text.empty()) text.insert(0, own);
  return text;
}

}  // namespace

Tokenizer::Tokenizer(const language::Tokenizer& table)
    : table_(table), is_special_(size()), fallback_bytes_(size(), -1) {
  const auto is_token = [&](int32_t token) { return 0 <= token && token < size(); };
  expect(size() > 0 && std::is_sorted(table.ends()->begin(), table.ends()->end()) &&
         table.ends()->Get(size() - 1) <= table.spellings()->size());
  expect(std::all_of(table.by_spelling()->begin(), table.by_spelling()->end(), is_token));
  for (const language::Merge& merge : span_of(table.merges())) expect(is_token(merge.result()));
  expect((table.unknown() == -1 || is_token(table.unknown())) && table.byte_tokens()->size() % 256 == 0);
  for (uint32_t byte = 0; byte < table.byte_tokens()->size(); ++byte) {
    const int32_t token = table.byte_tokens()->Get(byte);
    expect(token == -1 || is_token(token));
    if (token >= 0) fallback_bytes_[token] = static_cast<uint8_t>(byte);
  }
  const auto read_steps = [](const auto& stored, Action last, std::vector<Step>& steps) {
    expect(stored.size() <= kMostSteps);
    for (const language::Step* step : stored) {
      expect(step->action() <= last);
      expect_utf8(view_of(step->text()), "a text in the tokenizer");
      steps.push_back({step, std::nullopt});
      if (step->action() == Action::Replace || step->action() >= Action::Isolate ||
          step->pattern()->size() > 0)
        steps.back().pattern.emplace(view_of(step->pattern()));
    }
  };
  read_steps(*table.normalizers(), Action::Prepend, normalizers_);
  read_steps(*table.splitters(), Action::MAX, splitters_);
  for (const language::Added& added : span_of(table.added())) {
    expect(is_token(added.token()));
    is_special_[added.token()] = added.is_special();
    std::string content(spelling(added.token()));
    expect_utf8(content, "a text in the tokenizer");
    if (added.is_normalized()) content = normalized_[added.token()] = normalize(content);
    if (!content.empty()) added_[static_cast<uint8_t>(content[0])].push_back({content, &added});
  }
  for (std::vector<Added>& list : added_)
    std::ranges::stable_sort(list, std::greater(), [](const Added& added) { return added.content.size(); });
}

std::string_view Tokenizer::spelling(int32_t token) const {
  const uint32_t begin = token > 0 ? table_.ends()->Get(token - 1) : 0;
  return {reinterpret_cast<const char*>(table_.spellings()->data()) + begin,
          table_.ends()->Get(token) - begin};
}

int32_t Tokenizer::find(std::string_view wanted) const {
  const std::span<const int32_t> sorted(table_.by_spelling()->data(), table_.by_spelling()->size());
  const auto found =
      std::ranges::lower_bound(sorted, wanted, {}, [&](int32_t token) { return spelling(token); });
  return found != sorted.end() && spelling(*found) == wanted ? *found : -1;
}

const language::Merge* Tokenizer::find_merge(int32_t left, int32_t right) const {
  const auto pair_of = [](const language::Merge& merge) { return std::pair(merge.left(), merge.right()); };
  const std::span<const language::Merge> merges = span_of(table_.merges());
  const auto found = std::ranges::lower_bound(merges, std::pair(left, right), {}, pair_of);
  return found != merges.end() && pair_of(*found) == std::pair(left, right) ? &*found : nullptr;
}

std::string Tokenizer::normalize(std::string text) const {
  for (const Step& step : normalizers_) text = changed(std::move(text), *step.stored, step.pattern, true);
  return text;
}

void Tokenizer::encode(const MarkedText& text, bool is_start, Tokens& tokens) const {
  split_at_added(text, false, is_start, tokens);
}

const Tokenizer::Added* Tokenizer::added_at(const MarkedText& text, size_t at, bool is_normalized) const {
  for (const Added& added : added_[static_cast<uint8_t>(text.text[at])]) {
    if (added.stored->is_normalized() != is_normalized ||
        text.text.compare(at, added.content.size(), added.content) != 0)
      continue;
    if (!added.stored->is_special() || text.part(at, at + added.content.size()).is_all(Mark::kSpecial))
      return &added;
  }
  return nullptr;
}

std::string Tokenizer::with_tags(std::string_view text) const {
  const MarkedText marked(text, Mark::kSpecial);
  std::string tagged;
  for (size_t at = 0; at < text.size();) {
    const Added* added = added_at(marked, at, false);
    if (added == nullptr) added = added_at(marked, at, true);
    const bool is_tag = added != nullptr && added->stored->is_special();
    tagged += is_tag ? tag_of(added->stored->token()) : std::string(1, text[at]);
    at += is_tag ? added->content.size() : 1;
  }
  return tagged;
}

/// Added tokens are looked for twice: some before the text is normalized, and the others after.
void Tokenizer::split_at_added(const MarkedText& text, bool is_normalized, bool is_start,
                               Tokens& tokens) const {
  const auto encode_between = [&](size_t begin, size_t end) {
    if (begin >= end) return;
    MarkedText piece = text.part(begin, end);
    if (is_normalized) return split(std::move(piece.text), splitters_, is_start && begin == 0, tokens);
    if (const std::string normal = normalize(piece.text); normal != piece.text)
      piece = MarkedText(normal, piece.is_all(Mark::kSpecial) ? Mark::kSpecial : Mark::kPlain);
    split_at_added(piece, true, is_start && begin == 0, tokens);
  };
  const std::string_view all = text.text;
  size_t done = 0;
  for (size_t at = 0; at < all.size(); ++at) {
    const Added* added = added_at(text, at, is_normalized);
    if (added == nullptr) continue;
    encode_between(done, added->stored->takes_space_before() ? trim_back(all.substr(0, at)).size() : at);
    tokens.push_back(added->stored->token());
    done = at + added->content.size();
    at = done - 1;
    if (added->stored->takes_space_after()) done = all.size() - trim_front(all.substr(done)).size();
  }
  encode_between(done, all.size());
}

void Tokenizer::split(std::string piece, std::span<const Step> steps, bool is_start, Tokens& tokens) const {
  if (steps.empty()) return merge(piece, tokens);
  const Step& step = steps[0];
  if (step.stored->action() < Action::Isolate)
    return split(changed(std::move(piece), *step.stored, step.pattern, is_start), steps.subspan(1), is_start,
                 tokens);
  for (const Pattern::Part& part : pieces_of(step.pattern->divide(piece), *step.stored))
    split(piece.substr(part.begin, part.end - part.begin), steps.subspan(1), is_start && part.begin == 0,
          tokens);
}

Tokens Tokenizer::letters_of(std::string_view word) const {
  Tokens letters;
  // As in the library, an unknown token waits for the next letter that has a token of its own.
  bool has_unknown = false;
  while (!word.empty()) {
    const std::string_view letter = word.substr(0, table_.is_byte_level() ? 1 : character_bytes(word));
    word.remove_prefix(letter.size());
    const int32_t token = find(letter);
    Tokens bytes;
    if (token < 0 && table_.byte_tokens()->size() != 0) {
      for (const char byte : letter) bytes.push_back(table_.byte_tokens()->Get(static_cast<uint8_t>(byte)));
    }
    if (!bytes.empty() && std::ranges::min(bytes) >= 0) {
      letters.insert(letters.end(), bytes.begin(), bytes.end());
      continue;
    }
    if (has_unknown && (token >= 0 || !table_.fuses_unknown())) letters.push_back(table_.unknown());
    has_unknown = token < 0 && table_.unknown() >= 0;
    if (token >= 0) letters.push_back(token);
  }
  if (has_unknown) letters.push_back(table_.unknown());
  return letters;
}

void Tokenizer::merge(std::string_view word, Tokens& tokens) const {
  if (const int32_t whole = table_.takes_whole_words() && !word.empty() ? find(word) : -1; whole >= 0)
    return tokens.push_back(whole);
  // A linked list, in which what was merged away is -1.
  Tokens symbols = letters_of(word);
  const int64_t count = std::ssize(symbols);
  std::vector<int64_t> next(count);
  std::vector<int64_t> previous(count);
  using Candidate = std::pair<int32_t, int64_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int64_t i) {
    return i >= 0 && symbols[i] >= 0 && next[i] < count ? find_merge(symbols[i], symbols[next[i]]) : nullptr;
  };
  const auto offer = [&](int64_t i) {
    if (const language::Merge* found = merge_at(i)) queue.emplace(found->rank(), i);
  };
  for (int64_t i = 0; i < count; ++i) {
    next[i] = i + 1;
    previous[i] = i - 1;
    offer(i);
  }
  while (!queue.empty()) {
    const auto [rank, i] = queue.top();
    queue.pop();
    const language::Merge* found = merge_at(i);
    if (found == nullptr || found->rank() != rank) continue;
    symbols[i] = found->result();
    symbols[next[i]] = -1;
    next[i] = next[next[i]];
    if (next[i] < count) previous[next[i]] = i;
    offer(previous[i]);
    offer(i);
  }
  std::ranges::copy_if(symbols, std::back_inserter(tokens), [](int32_t token) { return token >= 0; });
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
                                                    : std::string(spelling(token));
  const std::string_view space = view_of(table_.space());
  for (size_t at = 0; !space.empty() && (at = bytes.find(space, at)) != std::string::npos; ++at)
    bytes.replace(at, space.size(), 1, ' ');
  if (is_start && table_.drops_first_space() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return bytes;
}

}  // namespace rushlight::text
