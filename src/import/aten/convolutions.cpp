#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// The number in a name such as "max_pool2d".
int64_t axes_of(const Call& call) { return call.name[call.name.find_first_of("123")] - '0'; }

Values convolution(Value x, Value weight, Value bias, const Shape& stride, const Argument& padding,
                   const Shape& dilation, bool transposed, const Shape& extra, const Size& groups,
                   const Call& call) {
  const int64_t axes = weight.rank() - 2;
  Window window{per_axis(stride, axes), per_axis(dilation, axes)};
  Shape amounts{0};
  if (!padding.text) load(padding, amounts = {});
  window.before = window.after = per_axis(amounts, axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    if (padding.text == "same") {
      const Size total = (weight.size(2 + axis) - 1) * window.dilation[axis];
      window.before[axis] = floor_div(total, 2);
      window.after[axis] = total - window.before[axis];
    }
    window.after[axis] = window.after[axis] - per_axis(extra, axes)[axis];
  }
  const auto layer = transposed || call.name.starts_with("conv_transpose") ? conv_transpose : conv;
  return batched(x, weight.rank(), [&](Value images) { return layer(images, weight, bias, window, groups); });
}

Values pool_windows(Value x, const Shape& size, const Shape& stride, const Shape& padding,
                    const Shape& dilation, bool ceil_mode, bool count_padding, std::optional<int64_t> divisor,
                    const Call& call) {
  const int64_t axes = axes_of(call);
  const Window window{per_axis(stride.empty() ? size : stride, axes), per_axis(dilation, axes),
                      per_axis(padding, axes), per_axis(padding, axes)};
  const bool is_max = call.name.starts_with("max");
  return batched(x, axes + 2, [&](Value images) {
    const auto pooled = [&](bool with_indices) {
      return pool(images, per_axis(size, axes), window,
                  {is_max ? "max" : "mean", with_indices, ceil_mode, count_padding, divisor.value_or(0)});
    };
    // The indices come from a node of their own, which is dropped if they go unused.
    return call.result_count > 1 ? Values{pooled(false)[0], pooled(true)[1]} : pooled(false);
  });
}

Values pool_adaptively(Value x, const Shape& sizes, const Call& call) {
  const int64_t axes = axes_of(call);
  return batched(x, axes + 2, [&](Value images) {
    const auto pooled = [&](std::string_view kind, bool with_indices) {
      return adaptive_pool(images, per_axis(sizes, axes), {kind, with_indices});
    };
    return call.result_count > 1 ? Values{pooled("max", false)[0], pooled("max", true)[1]}
                                 : pooled("mean", false);
  });
}

Value unpool(Value x, Value indices, const Shape& sizes) {
  const Shape planes = x.shape().before(-sizes.size());
  const Value zeros = full(planes + Shape{product(sizes)}, 0, x.dtype());
  return reshape(scatter(zeros, -1, flatten(indices, planes.size()), flatten(x, planes.size())),
                 planes + sizes);
}

}  // namespace

void define_convolutions(Table& t) {
  t.math(kLayer,
         "conv1d|conv2d|conv3d|conv_transpose1d|conv_transpose2d|conv_transpose3d|convolution|_convolution"
         "(self, weight, bias=None, stride=1, padding=0, dilation=1, transposed=False, output_padding=0, "
         "groups=1; benchmark, deterministic, cudnn_enabled, allow_tf32)",
         convolution);
  t.math(kPassThrough,
         "max_pool1d|max_pool2d|max_pool3d|"
         "max_pool1d_with_indices|max_pool2d_with_indices|max_pool3d_with_indices"
         "(self, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, count_include_pad=True, "
         "divisor_override=None)",
         pool_windows);
  t.math(kAverage,
         "avg_pool1d|avg_pool2d|avg_pool3d"
         "(self, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, count_include_pad=True, "
         "divisor_override=None)",
         pool_windows);
  t.math(kPassThrough, "adaptive_max_pool1d|adaptive_max_pool2d|adaptive_max_pool3d(self, output_size)",
         pool_adaptively);
  t.math(kAverage,
         "adaptive_avg_pool1d|adaptive_avg_pool2d|adaptive_avg_pool3d|"
         "_adaptive_avg_pool2d|_adaptive_avg_pool3d(self, output_size)",
         pool_adaptively);
  t.exact("max_unpool2d|max_unpool3d(self, indices, output_size; stride, padding)", unpool);
}

}  // namespace rushlight::import::aten
