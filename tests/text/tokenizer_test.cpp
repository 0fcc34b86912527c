#include <gtest/gtest.h>

#include "harness.h"
#include "import/language.h"
#include "os/heap.h"
#include "text/language.h"
#include "text/tokenizer/tokenizer.h"

namespace rushlight::testing {
namespace {

constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true, "lstrip": true}, {"id": 8, "content": "b a", "normalized": true}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "Metaspace", "replacement": "_"}]},
  "decoder": {"type": "Metaspace", "replacement": "_"},
  "model": {"type": "BPE", "unk_token": "?", "byte_fallback": true, "merges": ["a b", ["_", "ab"]],
            "vocab": {"<s>": 0, "?": 1, "_": 2, "a": 3, "b": 4, "ab": 5, "_ab": 6, "<0x31>": 7}}
})";

text::Tokens use(std::span<const std::byte> bytes) {
  const text::Tokenizer tokenizer(*text::open_language(bytes).tokenizer());
  text::Tokens tokens;
  tokenizer.encode({"ab <s>aab1é", text::Mark::kSpecial}, true, tokens);
  for (const int32_t token : tokens) tokenizer.bytes_of(token, true);
  return tokens;
}

TEST(Tokenizer, ADamagedOneIsRefusedOrStaysWithinItsMemory) {
  const Bytes whole = import::convert_language(
      {.tokenizer = std::string(kTokenizer), .chat = ChatFormat{}, .context = 9, .chunk = 1});
  EXPECT_EQ(use(whole.span), (text::Tokens{6, 0, 2, 3, 5, 2, 7, 2, 1}));
  Random random(0);
  const os::Allocation copy(std::ssize(whole.span));
  int refused = 0;
  for (int round = 0; round < 4000; ++round) {
    std::ranges::copy(whole.span, copy.data());
    copy.data()[random.between(0, std::ssize(whole.span) - 1)] ^= static_cast<std::byte>(1 << round % 8);
    try {
      use({copy.data(), whole.size()});
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace rushlight::testing
