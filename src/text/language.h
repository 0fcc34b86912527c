#pragma once

#include "format/text_generated.h"
#include "rushlight/runtime.h"

namespace rushlight::text {

/// Checks the bytes, which must outlive what refers to them.
const language::Language& open_language(std::span<const std::byte> bytes);

/// Throws if the program is no language model.
const language::Language& language_of(const Program& program);

/// How many logits each token has.
int64_t logit_count(const Program& program);

[[noreturn]] void refuse_signature();

}  // namespace rushlight::text
