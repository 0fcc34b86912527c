#include "import/tokenizer/tokenizer.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"

namespace rushlight::import {
namespace {

using flatbuffers::Offset;
using language::Model;

constexpr int64_t kMostTokens = 1 << 24;
/// How far the score of a character without a token lies below the lowest.
constexpr double kUnknownPenalty = 10;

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

Model model_of(JsonElement model) {
  const std::string kind = text_of(model, "type", model["merges"].is_array() ? "BPE" : "unknown");
  if (kind == "WordPiece") return Model::WordPiece;
  if (kind == "Unigram") return Model::Unigram;
  if (kind != "BPE")
    unsupported("the tokenizer's model is {}, and only BPE, WordPiece and Unigram are supported", kind);
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_of(model, option).empty())
      unsupported("the tokenizer has a {}, which is not supported", option);
  }
  return Model::Bpe;
}

class TokenizerWriter {
 public:
  TokenizerWriter(flatbuffers::FlatBufferBuilder& builder, JsonElement root)
      : builder_(builder), root_(root), model_(root["model"]), kind_(model_of(model_)) {}

  Offset<language::Tokenizer> write(const Classes& classes) {
    const TokenizerSteps steps = write_steps(builder_, root_, classes);
    is_byte_level_ = steps.is_byte_level;
    if (is_byte_level_ && kind_ != Model::Bpe)
      unsupported("the tokenizer is byte-level, which only BPE may be");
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
    const auto merges = structs(kind_ == Model::Bpe ? read_merges() : std::vector<language::Merge>());
    const auto added = structs(added_);
    const auto byte_tokens = builder_.CreateVector(bytes);
    const auto space = builder_.CreateString(space_);
    const bool is_unigram = kind_ == Model::Unigram;
    const bool has_pieces = kind_ == Model::WordPiece;
    const double unknown_score = scores_.empty() ? 0 : std::ranges::min(scores_) - kUnknownPenalty;
    scores_.resize(spellings_.size());
    const auto scores = is_unigram ? builder_.CreateVector(scores_) : 0;
    const auto continuation =
        has_pieces ? builder_.CreateString(text_of(model_, "continuing_subword_prefix")) : 0;
    const int64_t unknown =
        is_unigram ? field<int64_t>(model_, "unk_id", -1) : token_of(text_of(model_, "unk_token"));
    if (kind_ != Model::Bpe && (unknown < 0 || unknown >= std::ssize(spellings_)))
      unsupported("the tokenizer has no token for what it does not know, which only BPE may lack");
    return CreateTokenizer(builder_, spellings, end_list, by_spelling, merges, added, steps.normalizers,
                           steps.splitters, is_byte_level_, field<bool>(model_, "ignore_merges", false),
                           byte_tokens, static_cast<int32_t>(unknown), field<bool>(model_, "fuse_unk", false),
                           space, drops_first_space_ || has_pieces, kind_, scores, unknown_score,
                           continuation,
                           static_cast<uint32_t>(field<uint64_t>(model_, "max_input_chars_per_word", 0)));
  }

 private:
  template <class T>
  Offset<flatbuffers::Vector<const T*>> structs(const std::vector<T>& items) {
    static const T kNone{};
    return builder_.CreateVectorOfStructs(items.empty() ? &kNone : items.data(), items.size());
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
    } else if (type != "ByteFallback" && type != "Fuse" && !(type == "ByteLevel" && is_byte_level_) &&
               !(type == "WordPiece" && kind_ == Model::WordPiece)) {
      unsupported("the tokenizer's decoder {} is not supported", simdjson::minify(part));
    }
  }

  int32_t spell(int64_t token, std::string spelling) {
    if (token < 0 || token >= kMostTokens) malformed("the tokenizer has a token numbered {}", token);
    spellings_.resize(std::max<size_t>(spellings_.size(), token + 1));
    spellings_[token] = std::move(spelling);
    return static_cast<int32_t>(token);
  }

  void add_token(std::string_view shown, int64_t number) {
    const std::optional<std::string> bytes = is_byte_level_ ? from_byte_level(shown) : std::string(shown);
    const int32_t token = tokens_[std::string(shown)] = spell(number, bytes.value_or(std::string(shown)));
    if (bytes) plain_.push_back(token);
  }

  void read_vocabulary() {
    if (kind_ == Model::Unigram) {
      for (const JsonElement entry : model_["vocab"].get_array()) {
        add_token(entry.at(0), std::ssize(scores_));
        scores_.push_back(entry.at(1));
      }
      // Of two with one spelling, the later counts.
      std::ranges::reverse(plain_);
    } else {
      for (const auto entry : model_["vocab"].get_object()) add_token(entry.key, entry.value);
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
  Model kind_;
  std::vector<double> scores_;
  std::vector<std::string> spellings_;
  std::unordered_map<std::string, int32_t> tokens_;
  std::vector<int32_t> plain_;
  std::vector<language::Added> added_;
  std::vector<bool> is_special_;
  std::string space_;
  bool is_byte_level_ = false;
  bool drops_first_space_ = false;
};

}  // namespace

Offset<language::Tokenizer> write_tokenizer(flatbuffers::FlatBufferBuilder& builder, const std::string& json,
                                            const Classes& classes) try {
  simdjson::dom::parser parser;
  return TokenizerWriter(builder, parser.parse(json)).write(classes);
} catch (const simdjson::simdjson_error& error) {
  malformed("the tokenizer is not a valid tokenizer.json: {}", error.what());
}

}  // namespace rushlight::import
