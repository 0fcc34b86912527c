#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

using Factor = std::optional<double>;

Value upsample(Value x, Shape sizes, bool align_corners, List<double> factors, Factor depth, Factor height,
               Factor width, const Call& call) {
  const auto names = [&](std::string_view word) { return call.name.find(word) != std::string_view::npos; };
  if (sizes.empty()) sizes = call.shape().from(2);
  if (factors.empty())
    factors = List<double>{depth.value_or(0), height.value_or(0), width.value_or(0)}.from(-sizes.size());
  std::string_view mode = names("cubic") ? "cubic" : "linear";
  if (names("nearest")) mode = names("exact") ? "nearest_exact" : "nearest";
  return resize(x, sizes, {mode, align_corners, names("_aa"), factors});
}

enum class Interpolation : uint8_t { kLinear, kNearest, kCubic };
enum class Border : uint8_t { kZeros, kClamp, kReflect };

/// One pixel that a sample reads: its place in the flattened image, its weight, and whether it is inside.
struct Tap {
  Value index;
  Value weight;
  Value inside;
};

Value apply_border(Value position, const Size& size, Border border, bool align_corners) {
  if (border == Border::kReflect) {
    const double low = align_corners ? 0 : -0.5;
    const Size span = max(size - align_corners, 1);
    position = low + (Value(span) - abs(binary("trunc_mod", abs(position - low), 2 * span) - span));
  }
  return border == Border::kZeros ? position : clamp(position, 0, size - 1);
}

List<Tap> taps_along(Value coordinate, const Size& size, Interpolation mode, Border border,
                     bool align_corners) {
  Value position = align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (mode != Interpolation::kCubic) position = apply_border(position, size, border, align_corners);
  const auto tap = [&](Value pixel, Value weight) {
    const Value inside = (pixel >= 0) & (pixel < size);
    return Tap{to_index(where(inside, pixel, 0)), weight, inside};
  };
  if (mode == Interpolation::kNearest) return {tap(unary("round", position), 1)};
  return (mode == Interpolation::kCubic ? range(-1, 3) : range(0, 2)).map([&](int64_t step) {
    const Value pixel = floor(position) + step;
    const Value distance = abs(position - pixel);
    return mode == Interpolation::kCubic
               ? tap(apply_border(pixel, size, border, align_corners), cubic_weights(distance, -0.75))
               : tap(pixel, 1 - distance);
  });
}

Value grid_sample(Value x, Value grid, int64_t mode, int64_t border, bool align_corners) {
  const Value points = flatten(grid, 1, -2);
  List<Tap> taps;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    // A point lists its coordinates from the last axis to the first.
    const List<Tap> next =
        taps_along(slice(points, 2, x.rank() - 1 - axis, 1), x.size(axis), static_cast<Interpolation>(mode),
                   static_cast<Border>(border), align_corners);
    List<Tap> combined;
    for (const Tap& a : taps) {
      for (const Tap& b : next)
        combined.push_back({a.index * x.size(axis) + b.index, a.weight * b.weight, a.inside & b.inside});
    }
    taps = taps.empty() ? next : combined;
  }
  const Value pixels = transpose(flatten(x, 2));
  Value total;
  for (const Tap& tap : taps) {
    const Value part =
        where(tap.inside, gather(pixels, 1, expand(tap.index, pixels.shape().with(1, points.size(1)))), 0) *
        tap.weight;
    total = total ? total + part : part;
  }
  return reshape(transpose(total), x.shape().before(2) + grid.shape().before(-1).from(1));
}

Value nms(Value boxes, Value scores, double threshold) {
  const Value order = argsort(scores, 0, scores.size(0), {.descending = true});
  const Value keep = emit(kNms, {take(to_float(boxes), 0, order)}, {DType::kBool, order.shape()},
                          {{steps::Nms::kThreshold, threshold}});
  return take(order, 0, positions_of(keep));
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

}  // namespace

void define_sampling(Table& t) {
  t.math(kRearrange,
         "upsample_nearest1d|upsample_nearest2d|upsample_nearest3d|_upsample_nearest_exact1d|"
         "_upsample_nearest_exact2d|_upsample_nearest_exact3d(self, output_size, align_corners=False, "
         "scale_factors=None, scales_d=None, scales_h=None, scales_w|scales=None)",
         upsample);
  t.math(kBounded,
         "upsample_linear1d|upsample_bilinear2d|upsample_trilinear3d|upsample_bicubic2d|"
         "_upsample_bilinear2d_aa|_upsample_bicubic2d_aa(self, output_size, align_corners=False, "
         "scale_factors=None, scales_d=None, scales_h=None, scales_w|scales=None)",
         upsample);
  t.math(
      "grid_sampler|grid_sampler_2d|grid_sampler_3d(self, grid, interpolation_mode, padding_mode, "
      "align_corners)",
      grid_sample);
  t.math("torchvision.nms(dets, scores, iou_threshold)", nms);
  t.math(
      "torchvision.roi_align(self, rois, spatial_scale, pooled_height, pooled_width, sampling_ratio, "
      "aligned)",
      roi_align);
}

}  // namespace rushlight::import::aten
