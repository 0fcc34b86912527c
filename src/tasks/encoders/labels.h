#pragma once

#include "tasks/encoders/text_encoder.h"

namespace rushlight::tasks {

using Names = std::span<const std::string>;

/// The best is first, and NaN last.
std::vector<Ranked> in_order(std::span<const float> scores);
std::vector<Label> labels_in_order(std::span<const float> scores, Names names);

/// There is a name for each number of the encoder's rows.
std::vector<std::vector<Label>> classes_of(const TextEncoder& encoder, Names names,
                                           std::span<const std::string> texts);
std::vector<std::vector<Label>> entities_in(const TextEncoder& encoder, Names names,
                                            std::span<const std::string> texts);

}  // namespace rushlight::tasks
