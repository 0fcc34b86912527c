// The rules are a count of bytes, a double-array trie of that size, and replacements that each end in a zero.
// The `tokenizers` library applies only the shortest key that matches, and only to under six bytes.

#include "import/tokenizer/charsmap.h"

#include <cstring>

#include "base/throw.h"

namespace rushlight::import {
namespace {

constexpr size_t kLongestKey = 5;
constexpr int64_t kMostNodes = 1 << 18;
constexpr size_t kMostBytes = 4 << 20;

class Charsmap {
 public:
  explicit Charsmap(std::string_view bytes) {
    expect(bytes.size() >= 4);
    const size_t trie_bytes = word_at(bytes, 0);
    expect(trie_bytes <= bytes.size() - 4);
    trie_ = bytes.substr(4, trie_bytes);
    replacements_ = bytes.substr(4 + trie_bytes);
    add_below(0, "");
  }

  std::string listed;

 private:
  static void expect(bool is_sound) {
    if (!is_sound) malformed("the tokenizer's precompiled_charsmap is damaged");
  }
  static uint32_t word_at(std::string_view bytes, size_t index) {
    uint32_t word = 0;
    if (index < bytes.size() / 4) std::memcpy(&word, bytes.data() + 4 * index, sizeof word);
    return word;
  }

  /// A unit has its byte in bits 0 to 7, and in bit 8 whether a key ends there. Its children lie at its own
  /// place, XOR an offset, XOR their bytes. The child of byte 0 has bit 31 set, and holds the key's value.
  void add_below(uint32_t place, const std::string& key) {
    constexpr uint32_t kIsValue = 1U << 31;
    const uint32_t unit = word_at(trie_, place);
    const uint32_t children = place ^ (unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0));
    expect(++nodes_ <= kMostNodes && listed.size() <= kMostBytes);
    if (!key.empty() && (unit & 0x100) != 0) {
      const size_t start = word_at(trie_, children) & ~kIsValue;
      const size_t end = replacements_.find('\0', start);
      expect(end != std::string_view::npos);
      listed += key + '\0' + std::string(replacements_.substr(start, end + 1 - start));
      return;
    }
    for (uint32_t byte = 1; byte < 256 && key.size() < kLongestKey; ++byte) {
      if ((word_at(trie_, children ^ byte) & (kIsValue | 0xff)) == byte)
        add_below(children ^ byte, key + static_cast<char>(byte));
    }
  }

  std::string_view trie_;
  std::string_view replacements_;
  int64_t nodes_ = 0;
};

}  // namespace

std::string read_charsmap(std::string_view bytes) { return bytes.empty() ? "" : Charsmap(bytes).listed; }

}  // namespace rushlight::import
