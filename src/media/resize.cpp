#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "media/codecs.h"

namespace rushlight::media {
namespace {

double weight_at(double distance, Filter filter) {
  const double x = std::abs(distance);
  const auto sinc = [](double t) {
    return t == 0 ? 1 : std::sin(std::numbers::pi * t) / (std::numbers::pi * t);
  };
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  if (filter == Filter::kLanczos) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// The weights of one axis, in fixed point.
class Taps {
 public:
  struct Window {
    int64_t first;
    std::vector<int16_t> weights;
  };

  Taps(int64_t length, Extent extent, Filter filter)
      : length_(length),
        scale_(static_cast<double>(length) / static_cast<double>(extent.whole)),
        filter_(filter) {
    // The largest weight sets the precision, and is often at an edge.
    double largest = std::max(std::ranges::max(exact(0)), std::ranges::max(exact(extent.whole - 1)));
    std::vector<std::vector<double>> all;
    for (int64_t i = 0; i < extent.kept; ++i)
      largest = std::max(largest, std::ranges::max(all.emplace_back(exact(extent.first + i))));
    constexpr int kMostBits = 22;
    while (bits_ < kMostBits && std::lround(std::ldexp(largest, bits_ + 1)) <= INT16_MAX) ++bits_;
    for (int64_t i = 0; i < extent.kept; ++i) {
      Window& window = windows.emplace_back(Window{first_of(extent.first + i)});
      for (const double weight : all[i])
        window.weights.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, bits_))));
    }
  }

  uint8_t rounded(int32_t sum) const { return std::clamp((sum + (1 << (bits_ - 1))) >> bits_, 0, 255); }

  std::vector<Window> windows;

 private:
  /// When shrinking, the filter widens so that every pixel counts.
  double stretch() const { return std::max(scale_, 1.0); }
  double radius() const { return stretch() * (1 + static_cast<int>(filter_)); }
  double center_of(int64_t i) const { return scale_ * (static_cast<double>(i) + 0.5); }
  int64_t first_of(int64_t i) const { return std::max<int64_t>(std::llround(center_of(i) - radius()), 0); }

  std::vector<double> exact(int64_t i) const {
    std::vector<double> weights;
    double total = 0;
    for (int64_t j = first_of(i); j < std::min<int64_t>(std::llround(center_of(i) + radius()), length_); ++j)
      total +=
          weights.emplace_back(weight_at((static_cast<double>(j) + 0.5 - center_of(i)) / stretch(), filter_));
    for (double& weight : weights) weight /= total;
    return weights;
  }

  int64_t length_;
  double scale_;
  Filter filter_;
  int bits_ = 1;
};

void resize_row(const uint8_t* row, const Taps& taps, uint8_t* out) {
  for (const Taps::Window& window : taps.windows) {
    int32_t red = 0;
    int32_t green = 0;
    int32_t blue = 0;
    for (const uint8_t* pixel = row + 3 * window.first; const int16_t weight : window.weights) {
      red += weight * *pixel++;
      green += weight * *pixel++;
      blue += weight * *pixel++;
    }
    for (const int32_t sum : {red, green, blue}) *out++ = taps.rounded(sum);
  }
}

}  // namespace

Image resized(const Image& image, Extent rows, Extent columns, Filter filter) {
  check_image_size(rows.kept, columns.kept);
  const Taps across(image.width(), columns, filter);
  const Taps down(image.height(), rows, filter);
  const int64_t stride = 3 * columns.kept;
  const int64_t top = down.windows[0].first;
  const int64_t bottom = down.windows.back().first + std::ssize(down.windows.back().weights);
  std::vector<uint8_t> narrow((bottom - top) * stride);
  for (int64_t row = top; row < bottom; ++row)
    resize_row(&image.pixels()[3 * row * image.width()], across, &narrow[(row - top) * stride]);
  std::vector<uint8_t> pixels(rows.kept * stride);
  std::vector<int32_t> sums;
  for (uint8_t* out = pixels.data(); const Taps::Window& window : down.windows) {
    sums.assign(stride, 0);
    for (const uint8_t* row = &narrow[(window.first - top) * stride]; const int16_t weight : window.weights) {
      for (int32_t& sum : sums) sum += weight * *row++;
    }
    for (const int32_t sum : sums) *out++ = down.rounded(sum);
  }
  return {std::move(pixels), rows.kept, columns.kept};
}

}  // namespace rushlight::media
