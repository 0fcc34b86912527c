#pragma once

// Attention, RoPE and the KV cache. None of them has a layout: each back end chooses its own.

#include "ir/graph.h"
#include "steps/attention.h"

namespace rushlight::ir {

/// The mask, which may be null, is added to the scores. Leading axes are broadcast.
inline constexpr const Primitive& kAttention = kPrimitive<steps::Attention>;
Value attention(Value query, Value key, Value value, Value mask, double scale, bool causal);
/// For the back ends that lack it.
Value decompose_attention(const Node& node);
/// The mask that an `attention` adds to its scores, with minus infinity where it is causal. It may be null.
Value full_mask(const Node& attention);

/// Has the inputs and the meaning of `steps::Rope`.
Values decompose_rope(const Node& node);
inline constexpr Primitive kRope{.name = "rope", .decompose = decompose_rope};

/// A KV cache is state that starts as zeros, and whose type is float32 [heads, positions, depth]. Only these
/// two primitives use it, so a back end may store it in any way.
///
/// This one has the inputs and the meaning of `steps::CacheWrite`. Its result is the cache's new value.
Values decompose_kv_write(const Node& node);
inline constexpr Primitive kKvWrite{.name = "kv_write", .decompose = decompose_kv_write};
inline constexpr steps::Flag kHoldsKeys{"holds_keys"};

/// Has the meaning and the inputs of `steps::CachedAttention`, but no scales. Its caches come from
/// `kv_write`s, or are state that another method writes.
Values decompose_kv_attention(const Node& node);
inline constexpr Primitive kKvAttention{.name = "kv_attention", .decompose = decompose_kv_attention};

}  // namespace rushlight::ir
