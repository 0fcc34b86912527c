#include "tasks/encoders/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/nearest.h"
#include "base/text.h"

namespace rushlight::tasks {

Prompts::Prompts(const Value& settings)
    : are_pooled(!settings["skips_prompt"].is_true()), by_name_{{"", ""}} {
  if (!settings["prompts"].is_given()) return;
  for (const auto& [name, prompt] : settings["prompts"].dict("prompts"))
    by_name_[name.text()] = prompt.text("a prompt");
}

std::string_view Prompts::named(std::string_view name) const {
  const auto found = by_name_.find(name);
  if (found != by_name_.end()) return found->second;
  const std::vector<std::string> names = names_in(by_name_, [](const auto& entry) { return entry.first; });
  fail(ErrorKind::kInput, "this model has no prompt named '{:.80}'; {}put your own before each text", name,
       names.size() > 1 ? "choose from " + join(std::span(names).subspan(1)) + ", or " : "");
}

std::string_view Prompts::first_of(std::initializer_list<std::string_view> names) const {
  const auto* found =
      std::ranges::find_if(names, [&](std::string_view name) { return by_name_.contains(name); });
  return named(found != names.end() ? *found : "");
}

Embeddings embed(const TextEncoder& encoder, std::span<const std::string> texts, std::string_view prompt,
                 bool pools_prompt) {
  const Framer& framer = encoder.framer();
  Embeddings all{std::vector<float>(texts.size() * encoder.width()), encoder.width()};
  encoder.run(
      texts.size(),
      [&](size_t i) { return framer.framed(framer.tokens_of(std::string(prompt) + texts[i], false)); },
      [&](size_t i, const Encoding& read, std::span<const float> row) {
        std::ranges::copy(row, &all.numbers[i * all.width]);
        all.tokens += std::ssize(read.tokens);
      },
      pools_prompt || prompt.empty() ? 0 : framer.lead() + framer.tokens_of(prompt, false).tokens.size());
  return all;
}

std::vector<float> cosines(const TextEncoder& encoder, const Prompts& prompts, std::string_view query,
                           std::span<const std::string> texts) {
  const Embeddings asked =
      embed(encoder, std::array{std::string(query)}, prompts.first_of({"query"}), prompts.are_pooled);
  const Embeddings found =
      embed(encoder, texts, prompts.first_of({"document", "passage", "corpus"}), prompts.are_pooled);
  const auto dot = [](std::span<const float> a, std::span<const float> b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  };
  std::vector<float> scores;
  for (size_t i = 0; i < texts.size(); ++i) {
    const double lengths = std::sqrt(dot(asked.numbers, asked.numbers) * dot(found.row(i), found.row(i)));
    scores.push_back(lengths > 0 ? static_cast<float>(dot(asked.numbers, found.row(i)) / lengths) : 0);
  }
  return scores;
}

std::vector<float> pair_scores(const TextEncoder& encoder, std::string_view query,
                               std::span<const std::string> texts) {
  const Framer& framer = encoder.framer();
  const Encoding asked = framer.tokens_of(query, false);
  std::vector<float> scores(texts.size());
  encoder.run(
      texts.size(),
      [&](size_t i) {
        const Encoding text = framer.tokens_of(texts[i], false);
        return framer.framed(asked, &text);
      },
      [&](size_t i, const Encoding& /*read*/, std::span<const float> row) { scores[i] = row[0]; });
  return scores;
}

}  // namespace rushlight::tasks
