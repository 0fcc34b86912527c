// Turns the normalizers and pre-tokenizers of `tokenizer.json` into our few kinds of step.

#include "import/tokenizer/steps.h"

#include <algorithm>

#include "base/base64.h"
#include "import/tokenizer/charsmap.h"

namespace rushlight::import {
namespace {

using language::Action;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::string literal_pattern(std::string_view text) {
  std::string pattern;
  for (const char letter : text)
    pattern +=
        letter > 0 && std::isalnum(letter) == 0 ? fmt::format("\\x{:02x}", +letter) : std::string(1, letter);
  return pattern;
}

/// The escape, POSIX bracket, opening bracket or byte that a pattern starts with.
std::string_view first_item(std::string_view regex, bool is_in_brackets) {
  // Brackets cannot be empty, so these open some that hold a bracket.
  if (regex.starts_with("[]") || regex.starts_with("[^]")) return regex.substr(0, regex.find(']') + 1);
  const std::string_view closer = regex.starts_with("\\p{") || regex.starts_with("\\P{") ? "}"
                                  : is_in_brackets && regex.starts_with("[:")            ? ":]"
                                                                                         : "";
  const size_t end = closer.empty() ? std::string_view::npos : regex.find(closer);
  return regex.substr(0, end != std::string_view::npos ? end + closer.size() : regex[0] == '\\' ? 2 : 1);
}

class StepWriter {
 public:
  StepWriter(flatbuffers::FlatBufferBuilder& builder, const Classes& classes)
      : builder_(builder), classes_(classes) {}

  TokenizerSteps write(JsonElement root) {
    for (const JsonElement part : parts_of(root["normalizer"], "normalizers")) read_normalizer(part);
    const auto normalizers = builder_.CreateVector(steps_);
    steps_.clear();
    for (const JsonElement part : parts_of(root["pre_tokenizer"], "pretokenizers")) read_splitter(part);
    return {normalizers, builder_.CreateVector(steps_), is_byte_level_};
  }

 private:
  void add_step(Action action, const std::string& pattern, const std::string& text = "",
                bool inverts = false) {
    const auto stored = builder_.CreateString(pattern);
    steps_.push_back(CreateStep(builder_, action, stored, builder_.CreateString(text), inverts));
  }

  std::string class_of(const std::string& name, const std::string& otherwise) const {
    const auto found = classes_.find(name);
    return found != classes_.end() ? found->second : otherwise;
  }

  const std::string& needed(const std::string& name) const {
    const auto found = classes_.find(name);
    if (found == classes_.end()) fail(ErrorKind::kInput, "this tokenizer needs the class '{}' listed", name);
    return found->second;
  }

  /// With a list in place of each class that has one.
  std::string spelled_out(std::string_view regex) const {
    std::string pattern;
    for (int depth = 0; !regex.empty();) {
      const std::string item(first_item(regex, depth > 0));
      const std::string listed = class_of(item, item);
      // Oniguruma ignores case in brackets, but not in a class that stands alone.
      pattern += depth > 0        ? class_of("[" + item + "]", listed)
                 : listed == item ? item
                                  : "(?-i:" + listed + ")";
      regex.remove_prefix(item.size());
      depth += item[0] == '[' && !item.starts_with("[:") ? 1 : item == "]" && depth > 0 ? -1 : 0;
    }
    return pattern;
  }

  std::string pattern_of(JsonElement part) const {
    const JsonElement pattern = part["pattern"];
    return pattern["Regex"].is_string() ? spelled_out(text_of(pattern, "Regex"))
                                        : literal_pattern(text_of(pattern, "String"));
  }

  void read_bert_normalizer(JsonElement part) {
    const bool lowers = field<bool>(part, "lowercase", true);
    if (field<bool>(part, "clean_text", true)) {
      add_step(Action::Replace, needed("Controls"));
      add_step(Action::Replace, R"([^\S ])", " ");
    }
    if (field<bool>(part, "handle_chinese_chars", true)) add_step(Action::Surround, needed("Chinese"), " ");
    if (field<bool>(part, "strip_accents", lowers)) {
      add_step(Action::Normalize, needed("Normalized"), "NFD");
      add_step(Action::Replace, needed("Accents"));
    }
    if (lowers) add_step(Action::Map, "", needed("Lowercase"));
  }

  void read_normalizer(JsonElement part) {
    const std::string type = text_of(part, "type");
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
      return add_step(Action::Normalize, class_of("Normalized", ""), type);
    if (type == "Prepend") return add_step(Action::Prepend, "", text_of(part, "prepend"));
    if (type == "Replace") return add_step(Action::Replace, pattern_of(part), text_of(part, "content"));
    if (type == "BertNormalizer") return read_bert_normalizer(part);
    if (type == "Lowercase") return add_step(Action::Map, "", needed("Lowercase"));
    if (type == "StripAccents") return add_step(Action::Replace, needed("Marks"));
    if (type == "Precompiled")
      return add_step(
          Action::Map, needed("Clusters"),
          read_charsmap(from_base64(text_of(part, "precompiled_charsmap"), "precompiled_charsmap")));
    if (type == "Strip") {
      if (field<bool>(part, "strip_left")) add_step(Action::Replace, R"(\A\s+)");
      if (field<bool>(part, "strip_right")) add_step(Action::Replace, R"((?<!\s)\s++\z)");
      return;
    }
    unsupported(
        "the tokenizer's normalizer {} is not supported; those that are: BertNormalizer, Lowercase, NFC, "
        "NFD, NFKC, NFKD, Precompiled, Prepend, "
        "Replace, Strip, StripAccents",
        type);
  }

  static Action split_action(const std::string& behavior) {
    constexpr std::array kBehaviors{"Isolated", "Removed", "MergedWithPrevious", "MergedWithNext",
                                    "Contiguous"};
    const auto* found = std::ranges::find(kBehaviors, behavior);
    if (found == kBehaviors.end())
      unsupported("the tokenizer splits as {}, which is not supported", behavior);
    return static_cast<Action>(static_cast<int>(Action::Isolate) + (found - kBehaviors.begin()));
  }

  void read_splitter(JsonElement part) {
    const std::string type = text_of(part, "type");
    if (is_byte_level_)
      unsupported("the tokenizer's pre-tokenizer has {} after ByteLevel, which is not supported", type);
    if (type == "Split")
      return add_step(split_action(text_of(part, "behavior")), pattern_of(part), "",
                      field<bool>(part, "invert", false));
    if (type == "Digits")
      return add_step(field<bool>(part, "individual_digits", false) ? Action::Isolate : Action::IsolateRuns,
                      class_of("Digits", "\\p{N}"));
    if (type == "Punctuation")
      return add_step(split_action(text_of(part, "behavior", "Isolated")), needed("Punctuation"));
    if (type == "Whitespace")
      return add_step(Action::Remove, fmt::format(R"({0}+|[^{0}\s]+)", needed("Word")), "", true);
    if (type == "WhitespaceSplit") return add_step(Action::Remove, R"(\s+)");
    if (type == "BertPreTokenizer")
      return add_step(Action::Remove, fmt::format(R"([^{0}\s]+|{0})", needed("Punctuation")), "", true);
    if (type == "ByteLevel") {
      is_byte_level_ = true;
      if (field<bool>(part, "add_prefix_space", true)) add_step(Action::PrependIfAbsent, "", " ");
      if (field<bool>(part, "use_regex", true)) add_step(Action::Isolate, spelled_out(kGpt2Words));
    } else if (type == "Metaspace") {
      const std::string space = text_of(part, "replacement");
      add_step(Action::Replace, " ", space);
      if (const std::string scheme = prepend_scheme(part); scheme != "never")
        add_step(scheme == "first" ? Action::PrependToFirst : Action::PrependIfAbsent, "", space);
      if (field<bool>(part, "split", true)) add_step(Action::JoinNext, literal_pattern(space));
    } else {
      unsupported(
          "the tokenizer's pre-tokenizer {} is not supported; those that are: BertPreTokenizer, ByteLevel, "
          "Digits, Metaspace, "
          "Punctuation, Split, Whitespace, WhitespaceSplit",
          type);
    }
  }

  flatbuffers::FlatBufferBuilder& builder_;
  const Classes& classes_;
  std::vector<flatbuffers::Offset<language::Step>> steps_;
  bool is_byte_level_ = false;
};

}  // namespace

std::vector<JsonElement> parts_of(simdjson::simdjson_result<JsonElement> stage, std::string_view list) {
  if (stage.error() != simdjson::SUCCESS || stage.is_null()) return {};
  if (text_of(stage.value(), "type") != "Sequence") return {stage.value()};
  std::vector<JsonElement> parts;
  for (JsonElement inner : stage[list].get_array())
    std::ranges::copy(parts_of(simdjson::simdjson_result<JsonElement>(JsonElement(inner)), list),
                      std::back_inserter(parts));
  return parts;
}

std::string prepend_scheme(JsonElement metaspace) {
  return text_of(metaspace, "prepend_scheme",
                 field<bool>(metaspace, "add_prefix_space", true) ? "always" : "never");
}

TokenizerSteps write_steps(flatbuffers::FlatBufferBuilder& builder, JsonElement root,
                           const Classes& classes) {
  return StepWriter(builder, classes).write(root);
}

}  // namespace rushlight::import
