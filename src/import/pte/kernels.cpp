// The kernels of ExecuTorch 1.6, with their parameters.

#include "import/pte/kernels.h"

#include <map>

#include "base/text.h"

namespace rushlight::import::pte {
namespace {

// clang-format off
// NOLINTBEGIN(bugprone-suspicious-missing-comma)
constexpr std::string_view kKernels[] = {
    "_adaptive_avg_pool2d.out(self, output_size)",
    "_cdist_forward.out(x1, x2, p, compute_mode)",
    "_conj_physical.out|abs.out|acos.out|acosh.out|alias_copy.out|any.all_out|asin.out|asinh.out|"
    "atan.out|atanh.out|bitwise_not.out|ceil.out|cos.out|cosh.out|detach_copy.out|erf.out|exp.out|"
    "expm1.out|floor.out|isinf.out|isnan.out|lift_fresh_copy.out|log.out|log10.out|log1p.out|log2.out|"
    "logical_not.out|max.unary_out|min.unary_out|neg.out|nonzero.out|reciprocal.out|relu.out|round.out|"
    "rsqrt.out|sigmoid.out|sign.out|sin.out|sinh.out|sqrt.out|t_copy.out|tan.out|tanh.out|trunc.out|"
    "view_as_real_copy.out(self)",
    "_fft_c2r.out(self, dim, normalization, last_dim_size)",
    "_fft_r2c.out(self, dim, normalization, onesided)",
    "_log_softmax.out|_softmax.out(self, dim, half_to_float)",
    "_native_batch_norm_legit.no_stats_out(input, weight, bias, training, momentum, eps)",
    "_native_batch_norm_legit.out(input, weight, bias, running_mean, running_var, training, momentum, "
    "eps)",
    "_native_batch_norm_legit_no_training.out(input, weight, bias, running_mean, running_var, momentum, "
    "eps)",
    "_pdist_forward.out(self, p)",
    "_to_copy.out(self, non_blocking, memory_format)",
    "_upsample_bicubic2d_aa.out|_upsample_bilinear2d_aa.out(self, output_size, align_corners, scales_h, "
    "scales_w)",
    "add.Scalar_out|add.out|rsub.Scalar_out|sub.Scalar_out|sub.out(self, other, alpha)",
    "addmm.out(self, mat1, mat2, beta, alpha)",
    "amax.out|amin.out|any.dims_out|any.out|argmax.out|argmin.out|max.dim_max|min.dim_min(self, dim, "
    "keepdim)",
    "arange.out(end)",
    "arange.start_out(start, end, step)",
    "as_strided_copy.out(self, size, stride, storage_offset)",
    "atan2.out|bitwise_and.Scalar_out|bitwise_and.Tensor_out|bitwise_left_shift.Tensor_Scalar_out|"
    "bitwise_left_shift.Tensor_out|bitwise_or.Scalar_out|bitwise_or.Tensor_out|"
    "bitwise_right_shift.Tensor_Scalar_out|bitwise_right_shift.Tensor_out|bitwise_xor.Scalar_out|"
    "bitwise_xor.Tensor_out|div.Scalar_out|div.out|eq.Scalar_out|eq.Tensor_out|floor_divide.out|"
    "fmod.Scalar_out|fmod.Tensor_out|ge.Scalar_out|ge.Tensor_out|gt.Scalar_out|gt.Tensor_out|"
    "le.Scalar_out|le.Tensor_out|logical_and.out|logical_or.out|logical_xor.out|lt.Scalar_out|"
    "lt.Tensor_out|maximum.out|minimum.out|mul.Scalar_out|mul.out|ne.Scalar_out|ne.Tensor_out|"
    "remainder.Scalar_out|remainder.Tensor_out(self, other)",
    "avg_pool2d.out(self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)",
    "bmm.out|mm.out(self, mat2)",
    "bucketize.Scalar_out|bucketize.Tensor_out(self, boundaries, out_int32, right)",
    "cat.out|stack.out(tensors, dim)",
    "clamp.Tensor_out|clamp.out(self, min, max)",
    "clone.out(self, memory_format)",
    "constant_pad_nd.out(self, pad, value)",
    "convolution.out(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)",
    "copy.out|copy_(self, src, non_blocking)",
    "cummin.out|glu.out|squeeze_copy.dim_out|squeeze_copy.dims_out|unbind_copy.int_out|"
    "unsqueeze_copy.out(self, dim)",
    "cumsum.out(self, dim, dtype)",
    "diagonal_copy.out(self, offset, dim1, dim2)",
    "div.Scalar_mode_out|div.out_mode(self, other, rounding_mode)",
    "elu.out(self, alpha, scale, input_scale)",
    "embedding.out(weight, indices, padding_idx, scale_grad_by_freq, sparse)",
    "empty.out(size, memory_format)",
    "expand_copy.out(self, size, implicit)",
    "fill.Scalar_out|fill.Tensor_out(self, value)",
    "flip.out|permute_copy.out(self, dims)",
    "full.out(size, fill_value)",
    "full_like.out(self, fill_value, memory_format)",
    "gather.out(self, dim, index, sparse_grad)",
    "gelu.out(self, approximate)",
    "grid_sampler_2d.out(input, grid, interpolation_mode, padding_mode, align_corners)",
    "hardtanh.out(self, min_val, max_val)",
    "index.Tensor_out(self, indices)",
    "index_put.out|index_put_(self, indices, values, accumulate)",
    "index_select.out|select_copy.int_out(self, dim, index)",
    "leaky_relu.out(self, negative_slope)",
    "linear.out(input, weight, bias)",
    "logit.out(self, eps)",
    "masked_fill.Scalar_out(self, mask, value)",
    "masked_scatter.out(self, mask, source)",
    "masked_select.out(self, mask)",
    "max_pool2d_with_indices.out(self, kernel_size, stride, padding, dilation, ceil_mode)",
    "mean.dtype_out|prod.out(self, dtype)",
    "mean.out|prod.int_out|sum.IntList_out(self, dim, keepdim, dtype)",
    "narrow_copy.out(self, dim, start, length)",
    "native_dropout.out(input, p, train)",
    "native_group_norm.out(input, weight, bias, N, C, HxW, group, eps)",
    "native_layer_norm.out(input, normalized_shape, weight, bias, eps)",
    "ones.out|zeros.out(size)",
    "pixel_shuffle.out(self, upscale_factor)",
    "pixel_unshuffle.out(self, downscale_factor)",
    "pow.Scalar_out|pow.Tensor_Scalar_out|pow.Tensor_Tensor_out(self, exponent)",
    "reflection_pad1d.out|reflection_pad2d.out|reflection_pad3d.out|replication_pad1d.out|"
    "replication_pad2d.out|replication_pad3d.out(self, padding)",
    "repeat.out(self, repeats)",
    "repeat_interleave.Tensor_out(repeats, output_size)",
    "roll.out(self, shifts, dims)",
    "scalar_tensor.out(s)",
    "scatter.src_out|scatter_add.out(self, dim, index, src)",
    "scatter.value_out(self, dim, index, value)",
    "select_scatter.out(self, src, dim, index)",
    "slice_copy.Tensor_out(self, dim, start, end, step)",
    "slice_scatter.out(self, src, dim, start, end, step)",
    "split_copy.Tensor_out(self, split_size, dim)",
    "split_with_sizes_copy.out(self, split_sizes, dim)",
    "topk.values(self, k, dim, largest, sorted)",
    "transpose_copy.int_out(self, dim0, dim1)",
    "tril.out(self, diagonal)",
    "unfold_copy.out(self, dimension, size, step)",
    "upsample_bilinear2d.vec_out(input, output_size, align_corners, scale_factors)",
    "upsample_nearest2d.vec_out(input, output_size, scale_factors)",
    "var.correction_out|var_mean.correction_out(self, dim, correction, keepdim)",
    "var.out(self, dim, unbiased, keepdim)",
    "view_copy.out(self, size)",
    "where.self_out(condition, self, other)",
    "quantized_decomposed.add.out(a, a_scale, a_zero_point, a_quant_min, a_quant_max, b, b_scale, "
    "b_zero_point, b_quant_min, b_quant_max, out_scale, out_zero_point, out_quant_min, out_quant_max)",
    "quantized_decomposed.choose_qparams.Tensor_out(input, quant_min, quant_max, eps, dtype)",
    "quantized_decomposed.choose_qparams_per_token_asymmetric.out(input, dtype)",
    "quantized_decomposed.dequantize_per_channel.out(input, scales, zero_points, axis, quant_min, "
    "quant_max, dtype, out_dtype)",
    "quantized_decomposed.dequantize_per_tensor.Tensor_out|"
    "quantized_decomposed.dequantize_per_tensor.out(input, scale, zero_point, quant_min, quant_max, "
    "dtype, out_dtype)",
    "quantized_decomposed.dequantize_per_token.out(input, scales, zero_points, quant_min, quant_max, "
    "dtype, output_dtype)",
    "quantized_decomposed.embedding_2bit.dtype_out|quantized_decomposed.embedding_4bit.dtype_out|"
    "quantized_decomposed.embedding_byte.dtype_out(weight, weight_scales, weight_zero_points, "
    "weight_quant_min, weight_quant_max, indices, dtype)",
    "quantized_decomposed.embedding_2bit.out|quantized_decomposed.embedding_4bit.out|"
    "quantized_decomposed.embedding_byte.out(weight, weight_scales, weight_zero_points, "
    "weight_quant_min, weight_quant_max, indices)",
    "quantized_decomposed.mixed_linear.out(input, weight, weight_scales, weight_zero_points, dtype)",
    "quantized_decomposed.mixed_mm.out(input, weight, weight_scales, weight_zero_points)",
    "quantized_decomposed.quantize_per_channel.out(input, scales, zero_points, axis, quant_min, "
    "quant_max, dtype)",
    "quantized_decomposed.quantize_per_tensor.Tensor_out|quantized_decomposed.quantize_per_tensor.out("
    "input, scale, zero_point, quant_min, quant_max, dtype)",
    "quantized_decomposed.quantize_per_token.out(input, scales, zero_points, quant_min, quant_max, dtype)",
    "llama.custom_sdpa.out(query, key, value, start_pos, attn_mask, drpout_p, is_causal, scale)",
    "llama.custom_quantized_sdpa.out(query, key, value, start_pos, attn_mask, drpout_p, is_causal, scale, "
    "q_zero_points, q_scales, k_zero_points, k_scales, v_zero_points, v_scales, is_seq_at_dim_2)",
    "llama.fast_hadamard_transform.out(mat)",
};
// NOLINTEND(bugprone-suspicious-missing-comma)
// clang-format on

/// These only say where or in what order a tensor lies, and that is for us to choose.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"dim_order_ops._clone_dim_order.out", "aten._to_copy.out"},
    {"dim_order_ops._to_dim_order_copy.out", "aten._to_copy.out"},
    {"dim_order_ops._empty_dim_order.out", "aten.empty.out"},
    {"et_copy._d2h_copy.out", "aten.alias_copy.out"},
    {"et_copy._h2d_copy.out", "aten.alias_copy.out"}};

std::map<std::string, Kernel, std::less<>> list_kernels() {
  std::map<std::string, Kernel, std::less<>> kernels;
  for (const std::string_view line : kKernels) {
    const size_t open = line.find('(');
    const std::vector<std::string_view> parameters =
        split(line.substr(open + 1, line.size() - open - 2), ", ");
    for (const std::string_view name : split(line.substr(0, open), "|")) {
      const std::string whole = fmt::format("{}{}{}", std::ranges::count(name, '.') < 2 ? "aten." : "", name,
                                            name.ends_with('_') ? ".default" : "");
      kernels[whole] = {whole, {parameters.begin(), parameters.end()}};
    }
  }
  for (const auto& [name, meaning] : kSynonyms) kernels[std::string(name)] = kernels.find(meaning)->second;
  return kernels;
}

}  // namespace

const Kernel* find_kernel(std::string_view name) {
  static const std::map<std::string, Kernel, std::less<>> kByName = list_kernels();
  const auto found = kByName.find(name);
  return found != kByName.end() ? &found->second : nullptr;
}

}  // namespace rushlight::import::pte
