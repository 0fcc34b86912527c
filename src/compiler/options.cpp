#include "compiler/options.h"

#include <charconv>

#include "base/nearest.h"
#include "base/text.h"

namespace rushlight::compiler {

std::optional<std::string> Options::text(const std::string& name) {
  known_.push_back(name);
  return given_.contains(name) ? std::optional(given_.at(name)) : std::nullopt;
}

std::optional<int64_t> Options::count(const std::string& name) {
  const std::optional<std::string> given = text(name);
  if (!given) return std::nullopt;
  int64_t number = 0;
  const char* end = given->data() + given->size();
  if (std::from_chars(given->data(), end, number).ptr != end || number < 1)
    fail(ErrorKind::kInput, "the option {} of {} is '{}', but must be a whole number from 1", name, target_,
         *given);
  return number;
}

bool Options::flag(const std::string& name) {
  const std::string given = text(name).value_or("false");
  if (given != "true" && given != "false")
    fail(ErrorKind::kInput, "the option {} of {} is '{}', but must be true or false", name, target_, given);
  return given == "true";
}

std::map<std::string, std::string> Options::with_prefix(const std::string& prefix) {
  known_.push_back(prefix + "NAME");
  std::map<std::string, std::string> found;
  for (const auto& [name, value] : given_) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = *text(name);
  }
  return found;
}

void Options::refuse_others() const {
  for (const auto& [name, value] : given_) {
    if (!known_.contains(name))
      fail(ErrorKind::kInput, "{} has no option '{}'; it has {}{}", target_, name,
           known_.empty() ? "none" : join(known_), did_you_mean(name, known_));
  }
}

DType precision_type(std::string_view name) {
  if (name == "float32" || name == "fp32") return DType::kFloat32;
  if (name == "float16" || name == "fp16") return DType::kFloat16;
  if (name == "bfloat16" || name == "bf16") return DType::kBfloat16;
  fail(ErrorKind::kInput, "{}", no_such("precision", name, {"fp32", "fp16", "bf16"}));
}

DType cache_type(std::string_view name) {
  if (name == "float32" || name == "fp32") return DType::kFloat32;
  if (name == "float16" || name == "fp16") return DType::kFloat16;
  if (name == "int8") return DType::kUint8;
  fail(ErrorKind::kInput, "{}", no_such("cache", name, {"float32", "float16", "int8"}));
}

}  // namespace rushlight::compiler
