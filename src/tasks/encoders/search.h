#pragma once

#include "tasks/encoders/text_encoder.h"

namespace rushlight::tasks {

/// The texts that a model wants before what it embeds.
class Prompts {
 public:
  explicit Prompts(const Value& settings);

  /// Without a name it is the default, which may be empty.
  std::string_view named(std::string_view name) const;
  /// The first of these that the model has, or else the default.
  std::string_view first_of(std::initializer_list<std::string_view> names) const;

  bool are_pooled;

 private:
  std::map<std::string, std::string, std::less<>> by_name_;
};

Embeddings embed(const TextEncoder& encoder, std::span<const std::string> texts, std::string_view prompt,
                 bool pools_prompt);

// Each gives a score for each text.
std::vector<float> cosines(const TextEncoder& encoder, const Prompts& prompts, std::string_view query,
                           std::span<const std::string> texts);
std::vector<float> pair_scores(const TextEncoder& encoder, std::string_view query,
                               std::span<const std::string> texts);

}  // namespace rushlight::tasks
