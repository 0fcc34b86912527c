#include "tasks/encoders/labels.h"

#include <algorithm>
#include <cmath>

namespace rushlight::tasks {
namespace {

/// Some of a text's tokens, which run together. Those near a cut lack context, so a neighbour labels them.
struct Window {
  size_t text;
  size_t first;
  size_t count;
  size_t first_labelled;
  size_t end_labelled;
};

void add_windows(size_t text, size_t length, size_t room, std::vector<Window>& windows) {
  const size_t margin = room / 8;
  for (size_t done = 0; done < length; done = windows.back().end_labelled) {
    const size_t count = std::min(room, length);
    const size_t first = std::min(done - std::min(done, margin), length - count);
    windows.push_back({text, first, count, done, first + count == length ? length : first + count - margin});
  }
}

/// As the pipeline of transformers joins them. A word of WordPiece has the label of its first token.
std::vector<Label> joined(std::string_view text, const Encoding& tokens, std::span<const Ranked> best,
                          Names names, const text::Tokenizer& tokenizer) {
  std::vector<Label> found;
  float words = 0;
  for (size_t i = 0; i < best.size(); ++i) {
    if (found.empty() || !tokenizer.continues_word(tokens.tokens[i])) {
      const std::string& name = names[best[i].index];
      const std::string kind = name.substr(name.starts_with("B-") || name.starts_with("I-") ? 2 : 0);
      if (found.empty() || name.starts_with("B-") || kind != found.back().label) {
        found.push_back({kind, 0, tokens.offsets[i].first});
        words = 0;
      }
      found.back().score += (best[i].score - found.back().score) / ++words;
    }
    found.back().end = std::max(found.back().start, tokens.offsets[i].second);
  }
  for (Label& label : found)
    label.start = label.end - text::trim_front(text.substr(label.start, label.end - label.start)).size();
  std::erase_if(found, [](const Label& label) { return label.label == "O" || label.start == label.end; });
  return found;
}

}  // namespace

std::vector<Ranked> in_order(std::span<const float> scores) {
  std::vector<Ranked> all;
  for (const float score : scores) all.push_back({all.size(), score});
  std::ranges::stable_sort(all, std::greater(), [](const Ranked& each) {
    return std::isnan(each.score) ? -HUGE_VALF : each.score;
  });
  return all;
}

std::vector<Label> labels_in_order(std::span<const float> scores, Names names) {
  std::vector<Label> labels;
  for (const Ranked& each : in_order(scores)) labels.push_back({names[each.index], each.score});
  return labels;
}

std::vector<std::vector<Label>> classes_of(const TextEncoder& encoder, Names names,
                                           std::span<const std::string> texts) {
  const Framer& framer = encoder.framer();
  std::vector<std::vector<Label>> all(texts.size());
  encoder.run(
      texts.size(), [&](size_t i) { return framer.framed(framer.tokens_of(texts[i], false)); },
      [&](size_t i, const Encoding& /*read*/, std::span<const float> row) {
        all[i] = labels_in_order(row, names);
      });
  return all;
}

std::vector<std::vector<Label>> entities_in(const TextEncoder& encoder, Names names,
                                            std::span<const std::string> texts) {
  const Framer& framer = encoder.framer();
  std::vector<Encoding> tokens;
  std::vector<std::vector<Ranked>> best;
  std::vector<Window> windows;
  for (const std::string& text : texts) {
    const size_t length = tokens.emplace_back(framer.tokens_of(text, true)).tokens.size();
    add_windows(best.size(), length, framer.room(), windows);
    best.emplace_back(length);
  }
  encoder.run(
      windows.size(),
      [&](size_t i) {
        return framer.framed(part_of(tokens[windows[i].text], windows[i].first, windows[i].count));
      },
      [&](size_t i, const Encoding& /*read*/, std::span<const float> rows) {
        const Window& window = windows[i];
        for (size_t at = window.first_labelled; at < window.end_labelled; ++at)
          best[window.text][at] =
              in_order(rows.subspan((framer.lead() + at - window.first) * names.size(), names.size()))[0];
      });
  std::vector<std::vector<Label>> all(texts.size());
  for (size_t i = 0; i < texts.size(); ++i)
    all[i] = joined(texts[i], tokens[i], best[i], names, framer.tokenizer());
  return all;
}

}  // namespace rushlight::tasks
