#pragma once

#include <map>

#include "base/function_ref.h"
#include "rushlight/runtime.h"

namespace rushlight {

using Targets = std::map<std::string_view, void (*)(std::string_view)>;

/// Small, so that whatever a model can make of it is quick even under the sanitizers.
inline constexpr int64_t kModelBytes = 256 << 10;
/// It stands between the parts of an input.
inline constexpr std::string_view kMark = "\n=====";

Bytes bytes_of(std::string_view content);
/// The path of the one file in memory.
std::string file_with(std::string_view content);
/// A refusal of one use leaves the others to try.
void attempt(FunctionRef<void()> use);

/// It does nothing with other programs.
void use_language_model(const Program& program);
Targets text_targets();
Targets task_targets();

}  // namespace rushlight
