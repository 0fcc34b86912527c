// Reads `tokenizer.json`, so that a device needs no JSON and builds no tables.

#include "import/language.h"

#include <algorithm>
#include <unordered_map>

#include "base/json_fields.h"
#include "base/text.h"
#include "format/text_generated.h"

namespace rushlight::import {
namespace {

using flatbuffers::Offset;
using language::Action;

constexpr int64_t kMostTokens = 1 << 24;
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::string text_of(JsonElement object, std::string_view name, std::string_view otherwise = "") {
  return std::string(field<std::string_view>(object, name, otherwise));
}

/// The parts of a stage, with sequences spread out.
std::vector<JsonElement> parts_of(simdjson::simdjson_result<JsonElement> stage, std::string_view list) {
  if (stage.error() != simdjson::SUCCESS || stage.is_null()) return {};
  if (text_of(stage.value(), "type") != "Sequence") return {stage.value()};
  std::vector<JsonElement> parts;
  for (JsonElement inner : stage[list].get_array())
    std::ranges::copy(parts_of(simdjson::simdjson_result<JsonElement>(JsonElement(inner)), list),
                      std::back_inserter(parts));
  return parts;
}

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

/// A byte-level vocabulary shows the bytes that do not print as the characters from 256 on.
std::optional<std::string> from_byte_level(std::string_view shown) {
  const auto prints = [](int byte) {
    return (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad && byte < 256);
  };
  std::string bytes;
  while (!shown.empty()) {
    const auto character = static_cast<int>(take_character(shown));
    int byte = prints(character) ? character : 0;
    for (int next = 256; !prints(character) && byte < 256 && (prints(byte) || next++ != character);) ++byte;
    if (byte == 256) return std::nullopt;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

class TokenizerWriter {
 public:
  TokenizerWriter(flatbuffers::FlatBufferBuilder& builder, JsonElement root,
                  const std::map<std::string, std::string>& classes)
      : builder_(builder), root_(root), model_(root["model"]), classes_(classes) {}

  Offset<language::Tokenizer> write() {
    const std::string kind = text_of(model_, "type", model_["merges"].is_array() ? "BPE" : "unknown");
    if (kind != "BPE") unsupported("the tokenizer's model is {}, and only BPE is supported", kind);
    for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!text_of(model_, option).empty())
        unsupported("the tokenizer has a {}, which is not supported", option);
    }
    for (const JsonElement part : parts_of(root_["normalizer"], "normalizers")) read_normalizer(part);
    const auto normalizers = builder_.CreateVector(steps_);
    steps_.clear();
    for (const JsonElement part : parts_of(root_["pre_tokenizer"], "pretokenizers")) read_splitter(part);
    const auto splitters = builder_.CreateVector(steps_);
    for (const JsonElement part : parts_of(root_["decoder"], "decoders")) read_decoder(part);
    read_vocabulary();

    std::vector<uint8_t> all;
    std::vector<uint32_t> ends;
    for (const std::string& spelling : spellings_) {
      all.insert(all.end(), spelling.begin(), spelling.end());
      ends.push_back(static_cast<uint32_t>(all.size()));
    }
    std::vector<int32_t> bytes;
    if (field<bool>(model_, "byte_fallback", false)) {
      for (int byte = 0; byte < 256; ++byte) bytes.push_back(token_of(fmt::format("<0x{:02X}>", byte)));
    }
    const auto spellings = builder_.CreateVector(all);
    const auto end_list = builder_.CreateVector(ends);
    const auto by_spelling = builder_.CreateVector(plain_);
    const auto merges = structs(read_merges());
    const auto added = structs(added_);
    const auto byte_tokens = builder_.CreateVector(bytes);
    const auto space = builder_.CreateString(space_);
    return CreateTokenizer(builder_, spellings, end_list, by_spelling, merges, added, normalizers, splitters,
                           is_byte_level_, field<bool>(model_, "ignore_merges", false), byte_tokens,
                           token_of(text_of(model_, "unk_token")), field<bool>(model_, "fuse_unk", false),
                           space, drops_first_space_);
  }

 private:
  template <class T>
  Offset<flatbuffers::Vector<const T*>> structs(const std::vector<T>& items) {
    static const T kNone{};
    return builder_.CreateVectorOfStructs(items.empty() ? &kNone : items.data(), items.size());
  }

  void add_step(Action action, const std::string& pattern, const std::string& text = "",
                bool inverts = false) {
    const auto stored = builder_.CreateString(pattern);
    steps_.push_back(CreateStep(builder_, action, stored, builder_.CreateString(text), inverts));
  }

  std::string class_of(const std::string& name, const std::string& otherwise) const {
    const auto found = classes_.find(name);
    return found != classes_.end() ? found->second : otherwise;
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

  void read_normalizer(JsonElement part) {
    const std::string type = text_of(part, "type");
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD")
      return add_step(Action::Normalize, class_of("Normalized", ""), type);
    if (type == "Prepend") return add_step(Action::Prepend, "", text_of(part, "prepend"));
    if (type == "Replace") return add_step(Action::Replace, pattern_of(part), text_of(part, "content"));
    unsupported(
        "the tokenizer's normalizer {} is not supported; those that are: NFC, NFD, NFKC, NFKD, Prepend, "
        "Replace",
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

  static std::string prepend_scheme(JsonElement part) {
    return text_of(part, "prepend_scheme", field<bool>(part, "add_prefix_space", true) ? "always" : "never");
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
          "the tokenizer's pre-tokenizer {} is not supported; those that are: ByteLevel, Digits, Metaspace, "
          "Split",
          type);
    }
  }

  void read_decoder(JsonElement part) {
    const std::string type = text_of(part, "type");
    if (type == "Metaspace") {
      space_ = text_of(part, "replacement");
      drops_first_space_ = prepend_scheme(part) != "never";
    } else if (type == "Replace" && text_of(part, "content") == " " &&
               part["pattern"]["String"].is_string()) {
      space_ = text_of(part["pattern"], "String");
    } else if (type == "Strip" && text_of(part, "content") == " " && field<int64_t>(part, "stop", 0) == 0 &&
               field<int64_t>(part, "start", 0) <= 1) {
      drops_first_space_ = field<int64_t>(part, "start", 0) == 1;
    } else if (type != "ByteFallback" && type != "Fuse" && !(type == "ByteLevel" && is_byte_level_)) {
      unsupported("the tokenizer's decoder {} is not supported", simdjson::minify(part));
    }
  }

  int32_t spell(int64_t token, std::string spelling) {
    if (token < 0 || token >= kMostTokens) malformed("the tokenizer has a token numbered {}", token);
    spellings_.resize(std::max<size_t>(spellings_.size(), token + 1));
    spellings_[token] = std::move(spelling);
    return static_cast<int32_t>(token);
  }

  void read_vocabulary() {
    for (const auto entry : model_["vocab"].get_object()) {
      const std::optional<std::string> bytes =
          is_byte_level_ ? from_byte_level(entry.key) : std::string(entry.key);
      const int32_t token = tokens_[std::string(entry.key)] =
          spell(entry.value, bytes.value_or(std::string(entry.key)));
      if (bytes) plain_.push_back(token);
    }
    for (const JsonElement entry : root_["added_tokens"].get_array()) {
      const std::string content = text_of(entry, "content");
      if (field<bool>(entry, "single_word", false))
        unsupported("the tokenizer's added token '{}' is single_word, which is not supported", content);
      added_.emplace_back(spell(entry["id"], content), field<bool>(entry, "special", false),
                          field<bool>(entry, "normalized", false), field<bool>(entry, "lstrip", false),
                          field<bool>(entry, "rstrip", false));
    }
    // Neither a word nor a merge may give a special token, or a user's text could become one.
    is_special_.resize(spellings_.size());
    for (const language::Added& added : added_) is_special_[added.token()] = added.is_special();
    std::erase_if(plain_, [&](int32_t token) { return is_special_[token]; });
    std::ranges::stable_sort(plain_, {},
                             [&](int32_t token) -> const std::string& { return spellings_[token]; });
  }

  int32_t token_of(const std::string& shown) const {
    const auto found = tokens_.find(shown);
    return found != tokens_.end() ? found->second : -1;
  }

  std::vector<language::Merge> read_merges() const {
    std::vector<language::Merge> merges;
    for (int32_t rank = 0; const JsonElement entry : model_["merges"].get_array()) {
      const std::string_view both = entry.is_string() ? std::string_view(entry) : "";
      const std::string left(entry.is_string() ? both.substr(0, both.find(' '))
                                               : std::string_view(entry.at(0)));
      const std::string right(entry.is_string() ? both.substr(both.find(' ') + 1)
                                                : std::string_view(entry.at(1)));
      const language::Merge merge(token_of(left), token_of(right), rank++, token_of(left + right));
      if (std::min({merge.left(), merge.right(), merge.result()}) < 0)
        malformed("the tokenizer merges '{}' and '{}', but its vocabulary lacks one of them or the result",
                  left, right);
      if (!is_special_[merge.result()]) merges.push_back(merge);
    }
    // Of two for one pair, the later counts.
    std::ranges::sort(merges, {}, [](const language::Merge& merge) {
      return std::tuple(merge.left(), merge.right(), -merge.rank());
    });
    return merges;
  }

  flatbuffers::FlatBufferBuilder& builder_;
  JsonElement root_;
  JsonElement model_;
  const std::map<std::string, std::string>& classes_;
  std::vector<Offset<language::Step>> steps_;
  std::vector<std::string> spellings_;
  std::unordered_map<std::string, int32_t> tokens_;
  std::vector<int32_t> plain_;
  std::vector<language::Added> added_;
  std::vector<bool> is_special_;
  std::string space_;
  bool is_byte_level_ = false;
  bool drops_first_space_ = false;
};

Offset<language::ChatFormat> write_chat(flatbuffers::FlatBufferBuilder& builder, const ChatFormat& chat) {
  const auto opening = builder.CreateString(chat.opening);
  const auto before_system = chat.before_system ? builder.CreateString(*chat.before_system) : 0;
  const auto after_system = chat.before_system ? builder.CreateString(chat.after_system) : 0;
  const auto after_message = builder.CreateString(chat.after_message);
  return language::CreateChatFormat(builder, opening, before_system, after_system, after_message,
                                    builder.CreateString(chat.after_reply), chat.trims);
}

Offset<language::Generation> write_generation(flatbuffers::FlatBufferBuilder& builder,
                                              const Generation& own) {
  std::vector<Offset<language::Phrase>> banned;
  banned.reserve(own.banned.size());
  for (const std::vector<int32_t>& tokens : own.banned)
    banned.push_back(language::CreatePhrase(builder, builder.CreateVector(tokens)));
  return CreateGeneration(builder, own.temperature, own.top_k, own.top_p, own.repetition_penalty,
                          own.max_tokens, own.min_p, own.no_repeat_ngram_size, builder.CreateVector(banned));
}

}  // namespace

Bytes convert_language(const Language& language, bool is_batched) try {
  flatbuffers::FlatBufferBuilder builder;
  simdjson::dom::parser parser;
  const auto tokenizer = TokenizerWriter(builder, parser.parse(language.tokenizer), language.classes).write();
  const auto chat = language.chat ? write_chat(builder, *language.chat) : 0;
  const auto generation = write_generation(builder, language.generation);
  const auto prefix = builder.CreateVector(language.prefix);
  const auto chat_template =
      language.chat_template.empty() ? 0 : builder.CreateString(language.chat_template);
  builder.Finish(CreateLanguage(builder, tokenizer, chat, prefix, builder.CreateVector(language.stop_tokens),
                                language.context, language.chunk, language.has_fixed_chunks, generation,
                                chat_template, is_batched, language.is_recurrent));
  return Bytes::holding(
      std::vector<uint8_t>(builder.GetBufferPointer(), builder.GetBufferPointer() + builder.GetSize()));
} catch (const simdjson::simdjson_error& error) {
  malformed("the tokenizer is not a valid tokenizer.json: {}", error.what());
}

}  // namespace rushlight::import
