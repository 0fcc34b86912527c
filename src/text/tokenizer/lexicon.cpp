#include "text/tokenizer/lexicon.h"

#include <algorithm>
#include <queue>

namespace rushlight::text {

using language::Model;

Lexicon::Lexicon(const language::Tokenizer& table) : table_(table) {
  const auto expect = expect_sound_tokenizer;
  expect(size() > 0 && std::is_sorted(table.ends()->begin(), table.ends()->end()) &&
         table.ends()->Get(size() - 1) <= table.spellings()->size());
  for (const int32_t token : all()) expect(has(token));
  for (const language::Merge& merge : span_of(table.merges())) expect(has(merge.result()));
  expect((table.unknown() == -1 || has(table.unknown())) && table.byte_tokens()->size() % 256 == 0);
  for (const int32_t token : *table.byte_tokens()) expect(token == -1 || has(token));
  expect(table.model() <= Model::MAX && (table.model() == Model::Bpe || table.unknown() >= 0));
  expect(table.model() != Model::WordPiece || table.continuation() != nullptr);
  expect(table.model() != Model::Unigram ||
         (table.scores() != nullptr && table.scores()->size() == size() &&
          reinterpret_cast<uintptr_t>(table.scores()->Data()) % sizeof(double) == 0));
}

std::string_view Lexicon::spelling(int32_t token) const {
  const uint32_t begin = token > 0 ? table_.ends()->Get(token - 1) : 0;
  return {reinterpret_cast<const char*>(table_.spellings()->data()) + begin,
          table_.ends()->Get(token) - begin};
}

Lexicon::Candidates Lexicon::starting_with(std::string_view start, Candidates among) const {
  // Clang 14 cannot compile the subrange that equal_range returns.
  const auto head = [&](int32_t token) { return spelling(token).substr(0, start.size()); };
  return {std::ranges::lower_bound(among, start, {}, head), std::ranges::upper_bound(among, start, {}, head)};
}

int32_t Lexicon::find(std::string_view wanted) const {
  const Candidates sorted = all();
  const auto found =
      std::ranges::lower_bound(sorted, wanted, {}, [&](int32_t token) { return spelling(token); });
  return found != sorted.end() && spelling(*found) == wanted ? *found : -1;
}

bool Lexicon::add_bytes(std::string_view word, Span span, Parts& parts) const {
  const std::string_view bytes = word.substr(span.begin, span.end - span.begin);
  const auto token_of = [&](uint8_t byte) { return table_.byte_tokens()->Get(byte); };
  if (table_.byte_tokens()->size() == 0 || token_of(std::ranges::min(bytes, {}, token_of)) < 0) return false;
  for (const char byte : bytes) parts.push_back({token_of(byte), span});
  return true;
}

Lexicon::Parts Lexicon::parts_of(std::string_view word) const {
  return table_.model() == Model::WordPiece ? by_longest_pieces(word)
         : table_.model() == Model::Unigram ? by_likeliest_path(word)
                                            : by_merging(word);
}

const language::Merge* Lexicon::find_merge(int32_t left, int32_t right) const {
  const auto pair_of = [](const language::Merge& merge) { return std::pair(merge.left(), merge.right()); };
  const std::span<const language::Merge> merges = span_of(table_.merges());
  const auto found = std::ranges::lower_bound(merges, std::pair(left, right), {}, pair_of);
  return found != merges.end() && pair_of(*found) == std::pair(left, right) ? &*found : nullptr;
}

Lexicon::Parts Lexicon::letters_of(std::string_view word) const {
  Parts letters;
  // As in the library, an unknown token waits for the next letter that has a token of its own.
  std::optional<Span> unknown;
  for (Span span; span.end < word.size(); span.begin = span.end) {
    span.end += table_.is_byte_level() ? 1 : character_bytes(word.substr(span.begin));
    const int32_t token = find(word.substr(span.begin, span.end - span.begin));
    if (token < 0 && add_bytes(word, span, letters)) continue;
    if (unknown && (token >= 0 || !table_.fuses_unknown())) {
      letters.push_back({table_.unknown(), *unknown});
      unknown.reset();
    }
    if (token >= 0) letters.push_back({token, span});
    if (token < 0 && table_.unknown() >= 0) unknown = Span{unknown.value_or(span).begin, span.end};
  }
  if (unknown) letters.push_back({table_.unknown(), *unknown});
  return letters;
}

Lexicon::Parts Lexicon::by_merging(std::string_view word) const {
  if (const int32_t whole = table_.takes_whole_words() ? find(word) : -1; whole >= 0)
    return {{whole, {0, word.size()}}};
  // A linked list, in which what was merged away has the token -1.
  Parts symbols = letters_of(word);
  const int64_t count = std::ssize(symbols);
  std::vector<int64_t> next(count);
  std::vector<int64_t> previous(count);
  using Candidate = std::pair<int32_t, int64_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int64_t i) {
    return i >= 0 && symbols[i].token >= 0 && next[i] < count
               ? find_merge(symbols[i].token, symbols[next[i]].token)
               : nullptr;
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
    symbols[i] = {found->result(),
                  {symbols[i].span.begin, std::max(symbols[i].span.end, symbols[next[i]].span.end)}};
    symbols[next[i]].token = -1;
    next[i] = next[next[i]];
    if (next[i] < count) previous[next[i]] = i;
    offer(previous[i]);
    offer(i);
  }
  std::erase_if(symbols, [](const Part& symbol) { return symbol.token < 0; });
  return symbols;
}

Lexicon::Parts Lexicon::by_longest_pieces(std::string_view word) const {
  const Part unknown{table_.unknown(), {0, word.size()}};
  if (character_count(word) > table_.longest_word()) return {unknown};
  if (const int32_t whole = find(word); whole >= 0) return {{whole, unknown.span}};
  Parts parts;
  for (size_t begin = 0; begin < word.size(); begin = parts.back().span.end) {
    std::string start(begin > 0 ? view_of(table_.continuation()) : "");
    Candidates among = all();
    Part longest{-1};
    for (size_t end = begin; end < word.size() && !among.empty();) {
      among = starting_with(start += word[end++], among);
      if (!among.empty() && spelling(among[0]) == start) longest = {among[0], {begin, end}};
    }
    if (longest.token < 0) return {unknown};
    parts.push_back(longest);
  }
  return parts;
}

/// Viterbi's algorithm.
Lexicon::Parts Lexicon::by_likeliest_path(std::string_view word) const {
  struct Arrival {
    double score = 0;
    int32_t token = -1;
    size_t from = 0;
  };
  std::vector<Arrival> best(word.size() + 1);
  for (size_t begin = 0, letter = 0; begin < word.size(); begin += letter) {
    letter = character_bytes(word.substr(begin));
    const auto offer = [&](int32_t token, size_t length, double score) {
      Arrival& there = best[begin + length];
      if (there.token < 0 || best[begin].score + score > there.score)
        there = {best[begin].score + score, token, begin};
    };
    bool is_known = false;
    Candidates among = all();
    for (size_t length = 0; begin + length < word.size() && !among.empty();) {
      length += character_bytes(word.substr(begin + length));
      among = starting_with(word.substr(begin, length), among);
      if (among.empty() || spelling(among[0]).size() != length) continue;
      offer(among[0], length, table_.scores()->Get(among[0]));
      is_known |= length == letter;
    }
    if (!is_known) offer(table_.unknown(), letter, table_.unknown_score());
  }
  Parts backwards;
  for (size_t end = word.size(); end > 0; end = best[end].from) {
    const int32_t token = best[end].token;
    if (token != table_.unknown() || backwards.empty() || backwards.back().token != token)
      backwards.push_back({token, {0, end}});
    backwards.back().span.begin = best[end].from;
  }
  Parts parts;
  for (; !backwards.empty(); backwards.pop_back()) {
    const Part& part = backwards.back();
    if (part.token != table_.unknown() || !add_bytes(word, part.span, parts)) parts.push_back(part);
  }
  return parts;
}

}  // namespace rushlight::text
