#include <bit>

#include "import/aten/common.h"
#include "ir/matrices.h"

namespace rushlight::import::aten {
namespace {

Value scaled_attention(Value query, Value key, Value value, Value mask, double chance_of_drop, bool causal,
                       std::optional<double> scale) {
  if (chance_of_drop > 0) {
    // With the identity for its values, attention gives its weights.
    const Value each = convert(identity(key.size(-2), key.size(-2)), value.dtype());
    const Value weights = scaled_attention(query, key, expand(each, key.shape().with(-1, key.size(-2))), mask,
                                           0, causal, scale);
    return matmul(dropout(weights, chance_of_drop, true), value);
  }
  if (mask && mask.dtype() == DType::kBool) mask = where(mask, convert(0, query.dtype()), -kInfinity);
  const Size& depth = query.size(-1);
  if (!scale && !depth.is_constant())
    return scaled_attention(query / sqrt(Value(depth)), key, value, mask, 0, causal, 1);
  const double factor = scale ? *scale : 1 / std::sqrt(static_cast<double>(depth.constant()));
  const auto heads = [](Value x) { return x && x.rank() > 2 ? x.size(-3) : 1; };
  const Size shared = max(heads(key), heads(value));
  if (heads(query) == 1 || shared == 1 || (heads(key) == heads(query) && heads(value) == heads(query)))
    return attention(query, key, value, mask, factor, causal);

  // The query heads that share a key become an axis of their own, along which keys and values are broadcast.
  const auto grouped = [&](Value x) {
    if (heads(x) == 1) return x && x.rank() > 2 ? unsqueeze(x, -3) : x;
    if (floor_mod(heads(x), shared) != 0) unsupported("keys and values must have the same number of heads");
    return reshape(x, x.shape().replacing(-3, {shared, floor_div(heads(x), shared)}));
  };
  return flatten(attention(grouped(query), grouped(key), grouped(value), grouped(mask), factor, causal), -4,
                 -3);
}

/// ExecuTorch's, over [batch, positions, heads, depth]. The first query stands at `start`.
Value attention_at(Value query, Value key, Value value, Value start, Value mask, double dropout, bool causal,
                   std::optional<double> scale) {
  const Size& count = query.size(1);
  const Value last = causal ? along(start + iota(count), 0, 2) : expand(start + (count - 1), {1, 1});
  return transpose(scaled_attention(transpose(query, 1, 2), transpose(key, 1, 2), transpose(value, 1, 2),
                                    mask ? mask : iota(key.size(1)) <= last, dropout, false, scale),
                   1, 2);
}

Value quantized_attention_at(Value query, Value key, Value value, Value start, Value mask, double dropout,
                             bool causal, std::optional<double> scale, Value query_zeros, Value query_scales,
                             Value key_zeros, Value key_scales, Value value_zeros, Value value_scales,
                             bool has_heads_first) {
  const auto arranged = [&](Value x) { return has_heads_first ? transpose(x, 1, 2) : x; };
  const auto floats = [&](Value x, Value zeros, Value scales) {
    return arranged(zeros && scales ? (to_float(x) - to_float(zeros)) * scales : x);
  };
  return arranged(attention_at(floats(query, query_zeros, query_scales), floats(key, key_zeros, key_scales),
                               floats(value, value_zeros, value_scales), start, mask, dropout, causal,
                               scale));
}

Value hadamard_transform(Value x) {
  const int64_t length = x.size(-1).constant();
  if (!std::has_single_bit(static_cast<uint64_t>(length)))
    unsupported("the Hadamard transform is only for powers of two, and the length is {}", length);
  Value y = x / std::sqrt(static_cast<double>(length));
  for (int64_t half = 1; half < length; half *= 2) {
    const Value pairs = reshape(y, x.shape().replacing(-1, {length / half / 2, 2, half}));
    y = stack({pick(pairs, -2, 0) + pick(pairs, -2, 1), pick(pairs, -2, 0) - pick(pairs, -2, 1)}, -2);
  }
  return reshape(y, x.shape());
}

}  // namespace

void define_attention(Table& t) {
  t.math(
      "llama.custom_sdpa(query, key, value, start_pos, attn_mask=None, drpout_p=0., is_causal=False, "
      "scale=None)",
      attention_at);
  t.math(
      "llama.custom_quantized_sdpa(query, key, value, start_pos, attn_mask=None, drpout_p=0., "
      "is_causal=False, scale=None, q_zero_points=None, q_scales=None, k_zero_points=None, k_scales=None, "
      "v_zero_points=None, v_scales=None, is_seq_at_dim_2=False)",
      quantized_attention_at);
  t.math("llama.fast_hadamard_transform(mat)", hadamard_transform);
  t.math(kComposite,
         "scaled_dot_product_attention|_scaled_dot_product_flash_attention_for_cpu(query, key, value, "
         "attn_mask=None, dropout_p=0, is_causal=False, scale=None; enable_gqa)",
         scaled_attention);
}

}  // namespace rushlight::import::aten
