// torchvision's operators that read an image at places which the data gives.

#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// Bilinear samples of `x`, at places in pixels that are [N, H, W]. Beyond the image there are zeros.
Value sample_at(Value x, Value rows, Value columns) {
  const auto to_unit = [](Value place, const Size& size) { return (2 * place + 1) / size - 1; };
  return grid_sample(x, stack(broadcast({to_unit(columns, x.size(3)), to_unit(rows, x.size(2))}), -1),
                     "linear", "zeros", false);
}

Value deformable_conv(Value x, Value weight, Value offset, Value mask, Value bias, const Size& stride_h,
                      const Size& stride_w, const Size& pad_h, const Size& pad_w, const Size& dilation_h,
                      const Size& dilation_w, const Size& groups, const Size& offset_groups, bool has_mask) {
  const Size images = x.size(0) * offset_groups;
  const Size& height = offset.size(2);
  const Size& width = offset.size(3);
  const Shape window = weight.shape().from(2);
  const Value shifts = reshape(offset, {images, window[0], window[1], 2, height, width});
  const Value rows = pick(shifts, 3, 0) + along(iota(window[0], -pad_h, dilation_h), 0, 4) +
                     along(iota(height, 0, stride_h), 0, 2);
  const Value columns =
      pick(shifts, 3, 1) + along(iota(window[1], -pad_w, dilation_w), 0, 3) + iota(width, 0, stride_w);
  const Shape places{images, product(window) * height, width};
  Value samples = sample_at(reshape(x, {images, floor_div(x.size(1), offset_groups), x.size(2), x.size(3)}),
                            reshape(rows, places), reshape(columns, places));
  if (has_mask) samples = samples * unsqueeze(reshape(mask, places), 1);
  const Size depth = weight.size(1) * product(window);
  const Value products = matmul(reshape(weight, {groups, floor_div(weight.size(0), groups), depth}),
                                reshape(samples, {x.size(0), groups, depth, height * width}));
  return reshape(products, {x.size(0), weight.size(0), height, width}) + along(bias, 1, 4);
}

Value roi_align(Value x, Value regions, double scale, const Size& height, const Size& width, int64_t samples,
                bool aligned) {
  x = to_float(x);
  return emit(kRoiAlign, {x, convert(regions, x.dtype())},
              {x.dtype(), {regions.size(0), x.size(1), height, width}},
              {{steps::RoiAlign::kScale, scale},
               {steps::RoiAlign::kSamples, samples},
               {steps::RoiAlign::kAligned, aligned}});
}

/// Of results for [regions, channels, height, width], each bin keeps its own channel of each group.
Value own_channels(Value pooled) {
  const Size bins = pooled.size(2) * pooled.size(3);
  const Size groups = floor_div(pooled.size(1), bins);
  return reshape(diagonal(reshape(pooled, {pooled.size(0), groups, bins, bins}), 0, 2, 3),
                 pooled.shape().with(1, groups));
}

/// Which pixels of one axis each bin covers, as [regions, bins, pixels]. The ends are whole pixels.
Value covered_pixels(Value first, Value last, const Size& bins, const Size& pixels,
                     bool is_position_sensitive) {
  const Value length = maximum(last - first + (is_position_sensitive ? 0 : 1), 1);
  const Value step = along(length / bins, 0, 3);
  const Value bin = along(iota(bins), 1, 3);
  const Size end = is_position_sensitive ? pixels - 1 : pixels;
  const Value from = clamp(floor(bin * step) + along(first, 0, 3), 0, end);
  const Value to = clamp(unary("ceil", (bin + 1) * step) + along(first, 0, 3), 0, end);
  return (iota(pixels) >= from) & (iota(pixels) < to);
}

/// `roi_pool` takes the largest of each bin, and `ps_roi_pool` the mean.
Value pool_regions(Value x, Value regions, double scale, const Size& height, const Size& width,
                   const Call& call) {
  const bool is_position_sensitive = call.name == "torchvision.ps_roi_pool";
  const Value corners = slice(regions, 1, 1, 4) * scale;
  const Value whole = binary("copysign", floor(abs(corners) + 0.5), corners);
  const Value rows =
      covered_pixels(pick(whole, 1, 1), pick(whole, 1, 3), height, x.size(2), is_position_sensitive);
  const Value columns =
      covered_pixels(pick(whole, 1, 0), pick(whole, 1, 2), width, x.size(3), is_position_sensitive);
  const std::string_view kind = is_position_sensitive ? "sum" : "max";
  const double nothing = is_position_sensitive ? 0 : -kInfinity;
  const auto pool_one = [&](const Values& region) {
    const Value image = take(x, 0, checked_index(to_index(region[0]), x.size(0)));
    const Value by_rows = reduce(kind, where(unsqueeze(region[1], 2), unsqueeze(image, 1), nothing), {2});
    const Value pooled = reduce(kind, where(region[2], unsqueeze(by_rows, 2), nothing), {3});
    const Value area = unsqueeze(sum(to_index(region[1]), {1}), 1) * sum(to_index(region[2]), {1});
    return Values{where(equal(area, 0), 0, is_position_sensitive ? pooled / area : pooled)};
  };
  const Type type{x.dtype(), {regions.size(0), x.size(1), height, width}};
  const Value pooled = scan({}, {pick(regions, 1, 0), rows, columns}, {type}, pool_one)[0];
  return is_position_sensitive ? own_channels(pooled) : pooled;
}

}  // namespace

void define_regions(Table& t) {
  t.math(
      "torchvision.roi_align(self, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, "
      "aligned)",
      roi_align);
  t.math("torchvision.ps_roi_align(self, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio)",
         [](Value x, Value regions, double scale, const Size& height, const Size& width, int64_t samples) {
           return own_channels(roi_align(x, regions, scale, height, width, samples, true));
         });
  t.math(
      "torchvision.roi_pool|torchvision.ps_roi_pool(self, rois, spatial_scale, pooled_height, pooled_width)",
      pool_regions);
  t.math(
      "torchvision.deform_conv2d(self, weight, offset, mask, bias, stride_h, stride_w, pad_h, pad_w, "
      "dilation_h, "
      "dilation_w, groups, offset_groups, use_mask)",
      deformable_conv);
}

}  // namespace rushlight::import::aten
