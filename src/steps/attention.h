#pragma once

// Attention, RoPE and the KV cache.

#include "steps/layers.h"

namespace rushlight::steps {

/// out = softmax(stages(query @ key^T * scale + mask)) @ value, over the last two axes. A query that sees no
/// key at all gives zeros.
///
/// Stages are for float32. Their operand 0 is the scores, and the others are the inputs from `kFirstSide` on,
/// which have the scores' shape.
struct Attention : WithStages, WithArithmetic {
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kFirstSide };
  static constexpr Operand kSideOperand{"side", Need::kAny, kOptional};
  static constexpr Flag kHiddenGivesNan{
      "hidden_gives_nan"};  ///< In place of those zeros, as a plain softmax does.
  static constexpr Real kScale{"scale", 1};
  static constexpr Flag kCausal{"causal"};  ///< Query i sees the keys up to i.
  static Cost cost(const Shapes& shapes) {
    return {(count(shapes[kQuery]) + count(shapes.result)) * length(shapes[kKey], -2)};
  }
  static constexpr Definition kStep{.name = "attention",
                                    .inputs = {{"query", Need::kRows},
                                               {"key", Need::kRows},
                                               {"value", Need::kRows},
                                               {"mask", Need::kRows, kOptional},
                                               kSideOperand,
                                               kSideOperand,
                                               kSideOperand,
                                               kSideOperand},
                                    .order = Order::kRows,
                                    .cost = cost};
};

/// out = x * cosines + concat(-b, a) * sines, where a and b are the halves of the last axis of x.
struct Rope {
  enum Input : uint8_t { kX, kCosines, kSines };
  static constexpr Definition kStep{
      .name = "rotary",
      .inputs = {{"x", Need::kRows}, {"cosines", Need::kRows}, {"sines", Need::kRows}},
      .order = Order::kRows};
};

/// The cache with x[i], of [count, heads, depth], at position index[i], which must be below the length. A
/// finite number that float16 cannot hold fails the run.
///
/// A cache is [heads, pages, width, panel], and position p is at [:, p / panel, :, p % panel]. It holds
/// float32, float16, or bytes that are whole numbers plus `kCacheZeroPoint`. Keys have panels of `kPanel`,
/// and values of 1.
///
/// In a `kernels::Batch`, each row has its own conversation's cache instead, which may be longer.
struct CacheWrite {
  enum Input : uint8_t { kCache, kX, kIndex };
  static constexpr Integer kLength{"length"};
  /// If not 0, a token sees only so many positions, its own included.
  static constexpr Integer kWindow{"window"};
  static Cost cost(const Shapes& shapes) {
    return {.reads = {0, 1, 1}, .writes = count(shapes[kX]) / std::max(count(shapes.result), 1.0)};
  }
  static constexpr Definition kStep{
      .name = "cache_write",
      .inputs = {{"cache", Need::kRows, kUpdated}, {"x", Need::kRows}, {"index"}},
      .order = Order::kRowMajor,
      .cost = cost};
};

/// As `Attention`, over two caches, for queries as [count, heads, depth]. Query i sees the positions from
/// begin[i] to before end[i], and neighbouring heads share a head of the cache. The scales are caches of
/// width 1, by which each position's key and value are multiplied.
///
/// Its extent is the number of pairs of a query and a position that it sees.
struct CachedAttention {
  enum Input : uint8_t { kQuery, kKeys, kValues, kBegin, kEnd, kKeyScales, kValueScales, kBias };
  static constexpr Real kScale{"scale", 1};
  static constexpr Real kCap{"cap"};  ///< If not 0, each score becomes cap * tanh(score).
  /// The bias is [heads, length] or [count, heads, length], and is added to the scores last. With this it is
  /// [heads, 1], and is one more score, whose value is zero.
  static constexpr Flag kBiasIsSink{"bias_is_sink"};
  static constexpr Integer kContext{"context"};  ///< If not 0, the length of the caches of a batch.
  static Cost cost(const Shapes& shapes) {
    const auto pairs = static_cast<double>(shapes.extent);
    const double queries = length(shapes[kQuery], 0);
    // Each query is taken to see one position more than the one before.
    const double seen = std::min((pairs / queries + (queries - 1) / 2) / length(shapes[kValues], 1), 1.0);
    return {.multiply_adds = pairs * (count(shapes[kQuery], 1) + count(shapes.result, 1)),
            .reads = {1, seen, seen, 1, 1, seen, seen, 1}};
  }
  static constexpr Definition kStep{.name = "cached_attention",
                                    .inputs = {{"query", Need::kRows},
                                               {"keys", Need::kRows},
                                               {"values", Need::kRows},
                                               {"begin"},
                                               {"end"},
                                               {"key_scales", Need::kRows, kOptional},
                                               {"value_scales", Need::kRows, kOptional},
                                               {"bias", Need::kRowMajor, kOptional}},
                                    .order = Order::kRowMajor,
                                    .cost = cost};
};

#define RL_ATTENTION_STEPS(X) X(Attention) X(Rope) X(CacheWrite) X(CachedAttention)

}  // namespace rushlight::steps
