#include "kernels/planar_conv.h"

#include <cmath>

#include "kernels/denormals.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);
// A patch's planes and results take about this much of the second-level cache.
constexpr int64_t kPatchWords = 40'000;
constexpr int64_t kLeastPixels = 256;
constexpr int64_t kMostPixels = 2048;
// Offsets have 32 bits, and a patch this large would not pay anyway.
constexpr double kMostWords = 1 << 24;
constexpr int64_t kTasksPerThread = 4;

int64_t phases_of(const WindowAxis& axis) { return std::min(axis.stride, axis.extent()); }
/// How much longer a phase of the input is than the output.
int64_t halo_of(const WindowAxis& axis) { return (axis.extent() - 1) / axis.stride; }

/// The positions among `count` of a phase, from output `first` on, that lie inside the input.
TapRange inside(const WindowAxis& axis, int64_t first, int64_t phase, int64_t count) {
  const int64_t start = axis.position(first, 0) + phase;
  const int64_t end = std::clamp<int64_t>(ceil_div(axis.in - start, axis.stride), 0, count);
  return {std::clamp<int64_t>(ceil_div(-start, axis.stride), 0, end), end};
}

}  // namespace

/// A rectangle of output pixels, for some groups.
struct PlanarConv::Patch {
  OutputRow top;
  int64_t left;
  int64_t height;
  int64_t width;
  int64_t first_group;
  int64_t groups;
  uint32_t* planes;
  std::byte* results;
  std::byte* widened;  ///< Room for a panel of weights.
};

int64_t PlanarConv::pitch() const { return patch_width_ + halo_of(window_.axes[2]); }

/// An odd number of cache lines, so that the planes do not meet in a few sets.
int64_t PlanarConv::plane_words() const {
  return (ceil_div((patch_height_ + halo_of(window_.axes[1])) * pitch(), kPanel) | 1) * kPanel;
}

int64_t PlanarConv::plane_sets() const {
  return window_.axes[0].size * phases_of(window_.axes[1]) * phases_of(window_.axes[2]);
}

int64_t PlanarConv::padded_pixels() const {
  return round_up((patch_height_ - 1) * pitch() + patch_width_, microkernel_.tile.columns);
}

double PlanarConv::plan(const Binding& binding, const Window& window, const GemmShape& shape,
                        const Weights& weights, ElementTypes types) {
  microkernel_ = binding.microkernels.find(micro::kPlanarProduct, types);
  const auto& [planes, height, width] = window.axes;
  const auto real = [](int64_t number) { return static_cast<double>(number); };
  if (microkernel_.function == nullptr || binding.saves_memory ||
      real(planes.size) * real(height.extent()) * real(width.extent()) * real(shape.depth + shape.columns) >
          kMostWords / kMostPixels * 16)
    return HUGE_VAL;
  window_ = window;
  shape_ = shape;
  weights_ = weights;
  // Neighbouring groups share cache lines.
  patch_groups_ = even_part(shape.batches, ceil_div(kPanel, shape.depth));
  const int64_t pixel_words = patch_groups_ * (plane_sets() * shape.depth + shape.columns);
  const int64_t pixels = std::clamp(kPatchWords / pixel_words, kLeastPixels, kMostPixels);
  patch_width_ = even_part(
      width.out, std::max(pixels / std::min(height.out, 1 + 4 * halo_of(height)), kLeastPixels / 4));
  patch_height_ = even_part(height.out, pixels / patch_width_);
  if (real(plane_words()) * real(pixel_words) > kMostWords) return HUGE_VAL;

  // Each pass over the planes is bound by its loads, which are not aligned. Moving a word between the layouts
  // takes as long as a vector of products, or two if it skips pixels.
  const int64_t passes = shape.columns / kPanel * ceil_div(kPanel, microkernel_.tile.rows) +
                         ceil_div(shape.columns % kPanel, microkernel_.tile.rows);
  const double products = real(padded_pixels() * shape.taps * shape.depth) *
                          (real(microkernel_.tile.rows) / 2 * real(passes) + 0.65 * real(shape.columns));
  const int64_t gathering = width.stride > 1 ? 2 : 1;
  const double moves =
      real(plane_words() * plane_sets() * shape.depth * gathering + padded_pixels() * shape.columns);
  return (products + moves * real(microkernel_.tile.columns) / 3) * real(shape.batches) * real(shape.rows) /
         real(patch_height_ * patch_width_);
}

void PlanarConv::bind(Binding& binding, bool has_narrow_weights) {
  const auto& [planes, height, width] = window_.axes;
  const int64_t images = shape_.rows / (height.out * width.out) * ceil_div(shape_.batches, patch_groups_);
  const int64_t wanted = binding.threads > 1 ? ceil_div(binding.threads * kTasksPerThread, images) : 1;
  const int64_t least_height = ceil_div(kLeastPixels, patch_width_);
  patch_height_ = even_part(height.out, std::clamp(height.out * ceil_div(width.out, patch_width_) / wanted,
                                                   std::min(least_height, patch_height_), patch_height_));
  if (height.out == 1)
    patch_width_ = even_part(
        width.out, std::clamp(width.out / wanted, std::min(kLeastPixels, patch_width_), patch_width_));
  is_narrow_ = has_narrow_weights;
  if (is_narrow_) widened_ = binding.reserve_per_thread(Checked(shape_.taps) * shape_.depth * kLineBytes);
  offsets_ = binding.reserve_shared(Checked(shape_.taps) * shape_.depth * sizeof(int32_t));
  planes_ = binding.reserve_per_thread(
      (Checked(plane_words()) * plane_sets() * patch_groups_ * shape_.depth + microkernel_.tile.columns) *
      kWordBytes);
  results_ = binding.reserve_per_thread(Checked(padded_pixels() + kPanel) * patch_groups_ * shape_.columns *
                                        kWordBytes);
}

/// Planes lie as [tap of the depth][phase of the height][phase of the width][channel].
void PlanarConv::list_offsets(int32_t* offsets) const {
  const auto& [planes, height, width] = window_.axes;
  const int64_t plane = plane_words();
  for (int64_t tap = 0; tap < shape_.taps; ++tap) {
    const int64_t x = tap % width.size * width.dilation;
    const int64_t y = tap / width.size % height.size * height.dilation;
    const int64_t set =
        (tap / width.size / height.size * phases_of(height) + y % height.stride) * phases_of(width) +
        x % width.stride;
    const int64_t start =
        set * patch_groups_ * shape_.depth * plane + y / height.stride * pitch() + x / width.stride;
    for (int64_t word = 0; word < shape_.depth; ++word)
      *offsets++ = static_cast<int32_t>(start + word * plane);
  }
}

void PlanarConv::run(const Call& call, const Operands& operands, FinishResults finish) const {
  const WindowAxis& height = window_.axes[1];
  const WindowAxis& width = window_.axes[2];
  list_offsets(call.scratch<int32_t>(offsets_));
  const int64_t blocks = ceil_div(shape_.batches, patch_groups_);
  const int64_t across = ceil_div(width.out, patch_width_);
  const int64_t down = ceil_div(height.out, patch_height_);
  call.for_tasks(shape_.rows / (height.out * width.out) * down * across * blocks,
                 [&](int64_t task, int thread) {
                   const FlushDenormals flush;
                   const int64_t line = task / blocks / across;
                   const OutputRow top = window_.row(line / down * height.out + line % down * patch_height_);
                   const int64_t left = task / blocks % across * patch_width_;
                   const int64_t group = task % blocks * patch_groups_;
                   const Patch patch{top,
                                     left,
                                     std::min(patch_height_, height.out - top.y),
                                     std::min(patch_width_, width.out - left),
                                     group,
                                     std::min(patch_groups_, shape_.batches - group),
                                     call.scratch<uint32_t>(planes_, thread),
                                     call.scratch<std::byte>(results_, thread),
                                     call.scratch<std::byte>(widened_, thread)};
                   stage(patch, operands);
                   multiply(call, patch, operands);
                   const int64_t together = across == 1 ? patch.height : 1;
                   for (int64_t y = 0; y < patch.height; y += together)
                     finish({0,
                             (window_.number_of(top) + y) * width.out + left,
                             together * patch.width,
                             group * shape_.columns,
                             patch.groups * shape_.columns,
                             {},
                             thread});
                 });
}

void PlanarConv::stage(const Patch& patch, const Operands& operands) const {
  const auto& [planes, height, width] = window_.axes;
  const Tensor& x = operands.x;
  const int64_t in_word = kWordBytes / size_of(x.dtype);
  const int64_t plane = plane_words();
  const int64_t channels = patch.groups * shape_.depth;
  const int64_t rows = patch.height + halo_of(height);
  const int64_t columns = patch.width + halo_of(width);
  for (int64_t set = 0; set < plane_sets(); ++set) {
    const int64_t x_phase = set % phases_of(width);
    const int64_t y_phase = set / phases_of(width) % phases_of(height);
    const int64_t z = planes.position(patch.top.z, set / phases_of(width) / phases_of(height));
    const TapRange ys = z >= 0 && z < planes.in ? inside(height, patch.top.y, y_phase, rows) : TapRange{0, 0};
    const TapRange xs = inside(width, patch.left, x_phase, columns);
    uint32_t* to = patch.planes + set * patch_groups_ * shape_.depth * plane;
    const BoxSizes sizes{xs.end - xs.begin, channels, ys.end - ys.begin};
    if (sizes[0] < columns || sizes[2] < rows)
      std::memset(to, operands.zero_point, channels * plane * kWordBytes);
    if (count_of(sizes) == 0) continue;
    const OutputRow row{patch.top.batch, z, height.position(patch.top.y + ys.begin, 0) + y_phase};
    const int64_t offset = row.offset_in(x) +
                           (width.position(patch.left + xs.begin, 0) + x_phase) * x.strides[4] +
                           patch.first_group * shape_.depth * in_word * x.strides[1];
    copy_box({StridedSpan(x, 1).at(offset).data,
              DType::kInt32,
              {width.stride * x.strides[4] / in_word, x.strides[1], height.stride * x.strides[3] / in_word}},
             Box::at(to + ys.begin * pitch() + xs.begin, DType::kInt32, {1, plane, pitch()}), sizes);
  }
}

void PlanarConv::multiply(const Call& call, const Patch& patch, const Operands& operands) const {
  const Epilogue& given = operands.epilogue;
  const DType dtype = given.rounds_to_bytes ? DType::kUint8 : DType::kFloat32;
  const int64_t image_width = window_.axes[2].out;
  const int64_t first_pixel = window_.number_of(patch.top) * image_width + patch.left;
  const int64_t first_column = patch.first_group * shape_.columns;
  const BoxSizes sizes{patch.width, patch.groups * shape_.columns, patch.height};
  const auto in_image = [&](const void* data, int64_t stride) {
    return Box{StridedSpan(data, dtype).at(first_pixel * stride + first_column).data,
               dtype,
               {stride, 1, image_width * stride}};
  };
  const Box results{patch.results, dtype, {1, padded_pixels() + kPanel, pitch()}};
  if (given.addend != nullptr) copy_box(in_image(given.addend, given.addend_stride), results, sizes);

  PlanarProduct product{.offsets = call.scratch<int32_t>(offsets_),
                        .depth = shape_.taps * shape_.depth,
                        .weight_bytes = weights_.word_stride,
                        .pixels = (patch.height - 1) * pitch() + patch.width,
                        .zero_point = static_cast<uint32_t>(operands.zero_point),
                        .epilogue = given};
  product.epilogue.out_stride = results.strides[1];
  for (int64_t group = 0; group < patch.groups; ++group) {
    product.x = patch.planes + group * shape_.depth * plane_words();
    const std::byte* weights =
        static_cast<const std::byte*>(operands.weights) + (patch.first_group + group) * weights_.group_stride;
    for (int64_t column = 0; column < shape_.columns; column += product.channels) {
      product.channels =
          even_part(std::min(shape_.columns - column, kPanel - column % kPanel), microkernel_.tile.rows);
      const int64_t place = group * shape_.columns + column;
      const auto own = [&](const auto* numbers) {
        return numbers != nullptr ? numbers + first_column + place : nullptr;
      };
      if (is_narrow_ && column % kPanel == 0)
        operands.format->widen(weights, column, 0, product.depth, reinterpret_cast<float*>(patch.widened));
      product.weights = (is_narrow_ ? patch.widened : weights + column / kPanel * weights_.panel_stride) +
                        column % kPanel * kWordBytes;
      product.weight_sums = own(operands.weight_sums);
      product.epilogue.scale = own(given.scale);
      product.epilogue.bias = own(given.bias);
      product.epilogue.out = StridedSpan(results.data, dtype).at(place * results.strides[1]).data;
      microkernel_.function(product);
    }
  }
  copy_box(results, in_image(given.out, given.out_stride), sizes);
}

}  // namespace rushlight::kernels
