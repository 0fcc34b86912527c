#pragma once

#include <string>

namespace rushlight::import {

/// Turns SentencePiece's precompiled rules for normalizing into the text of a `Map` step.
std::string read_charsmap(std::string_view bytes);

}  // namespace rushlight::import
