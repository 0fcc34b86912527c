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

Value sample_grid(Value x, Value grid, int64_t mode, int64_t border, bool align_corners) {
  const List<std::string_view> modes{"linear", "nearest", "cubic"};
  const List<std::string_view> borders{"zeros", "clamp", "reflect"};
  return grid_sample(x, grid, modes[mode], borders[border], align_corners);
}

Value nms(Value boxes, Value scores, double threshold) {
  const Value order = argsort(scores, 0, scores.size(0), {.descending = true});
  const Value keep = emit(kNms, {take(to_float(boxes), 0, order)}, {DType::kBool, order.shape()},
                          {{steps::Nms::kThreshold, threshold}});
  return take(order, 0, positions_of(keep));
}

/// For each of the maps [N, K, h, w], its largest value and where that is once it is resized to its own size.
Values resized_peaks(Value maps, Value heights, Value widths) {
  const Shape shape = maps.shape().before(2);
  return scan(
      {}, {maps, heights, widths}, {{maps.dtype(), shape}, {DType::kInt64, shape}}, [](const Values& given) {
        const Value resized = flatten(resize(unsqueeze(given[0], 1), {read(given[1], 1), read(given[2], 1)},
                                             {"cubic", false, false, {0, 0}}),
                                      1);
        const Value place = argsort(resized, 1, 1, {.descending = true, .nan_first = true});
        return Values{flatten(gather(resized, 1, place)), flatten(place)};
      });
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
      sample_grid);
  t.math("torchvision.nms(dets, scores, iou_threshold)", nms);
  t.math("rushlight.resized_peaks(maps, heights, widths)", resized_peaks);
}

}  // namespace rushlight::import::aten
