#include "tasks/speech/timestamps.h"

#include <cmath>

namespace rushlight::tasks {

void Timestamps::constrain(std::span<float> logits, std::span<const int32_t> written) const {
  const int64_t count = std::ssize(logits);
  const auto forbid = [&](int64_t begin, int64_t end) {
    std::fill(logits.begin() + std::min(begin, count), logits.begin() + std::min(end, count), -HUGE_VALF);
  };
  // That one asks for no timestamps.
  forbid(first - 1, first);
  if (written.empty()) {
    forbid(0, first);
    return forbid(first + latest_start + 1, count);
  }
  const bool closes = has(written.back()) && written.size() > 1 && !has(written[written.size() - 2]);
  if (has(written.back())) closes ? forbid(0, stop) : forbid(first, count);
  // Timestamps never fall, so the largest token is the last of them. A segment may start where the last
  // ended.
  if (const int32_t latest = std::ranges::max(written); has(latest)) forbid(first, latest + (closes ? 0 : 1));
  // The odds of a timestamp are spread over many tokens.
  if (text::log_sum_exp(logits.subspan(first)) > text::largest_of(logits.first(first))) forbid(0, first);
}

Heard Timestamps::divide(std::span<const int32_t> written, int64_t samples,
                         const text::Tokenizer& tokenizer) const {
  const auto text_of = [&](std::span<const int32_t> tokens) {
    std::string bytes;
    for (const int32_t token : tokens) bytes += token < stop ? tokenizer.bytes_of(token, false) : "";
    return text::take_characters(bytes, true);
  };
  Heard heard{{}, samples};
  size_t begin = 0;
  for (size_t i = 1; i < written.size() && has(written[0]); ++i) {
    const bool is_end = i + 1 == written.size();
    if (!has(written[i]) || (is_end ? begin == 0 || has(written[i - 1]) : !has(written[i + 1]))) continue;
    heard.segments.push_back(
        {sample_of(written[begin]), sample_of(written[i]), text_of(written.subspan(begin, i - begin))});
    heard.length = is_end ? samples : sample_of(written[i]);
    begin = i + 1;
  }
  if (begin > 0 || written.empty()) return heard;
  const int32_t latest = std::ranges::max(written);
  return {{{0, latest > first && latest != written[0] ? sample_of(latest) : samples, text_of(written)}},
          samples};
}

}  // namespace rushlight::tasks
