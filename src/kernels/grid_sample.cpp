#include <cmath>
#include <cstring>

#include "kernels/kernel.h"
#include "kernels/loop.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kPoints = 128;
// From here on every float is whole, so adding it rounds.
constexpr float kWhole = 0x1p23f;
constexpr int64_t kLongestSide = 1 << 30;

using Four = float __attribute__((vector_size(16)));
using FourPixels = int32_t __attribute__((vector_size(16)));

/// Along one axis, the two pixels on either side of each point. One outside the image is -1.
struct Taps {
  std::array<int32_t, kPoints> pixels[2];
  std::array<float, kPoints> weights[2];
};

/// Positions are worked out for many points at a time, in vectors.
class GridSample : public steps::GridSample {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& grid = binding.input(kGrid);
    const Tensor& out = binding.output();
    for (const Tensor* each : {&x, &grid, &out})
      RL_EXPECT(each->dtype == DType::kFloat32 && each->rank == 4 && each->sizes[0] == x.sizes[0]);
    RL_EXPECT(out.sizes[1] == x.sizes[1] && out.sizes[2] == grid.sizes[1] && out.sizes[3] == grid.sizes[2] &&
              grid.sizes[3] == 2);
    RL_REQUIRE(std::max(x.sizes[2], x.sizes[3]) <= kLongestSide, kInput,
               "cannot sample an image of shape {}, with a side over {}", x.shape(), kLongestSide);
    const std::string_view mode = binding.get(kMode);
    const std::string_view border = binding.get(kBorder);
    is_nearest_ = mode == "nearest";
    reflects_ = border == "reflect";
    clamps_ = reflects_ || border == "clamp";
    RL_EXPECT((is_nearest_ || mode == "linear") && (clamps_ || border == "zeros"));
    aligns_corners_ = binding.get(kAlignCorners);
    Tensor results = grid;
    Tensor images = grid;
    results.strides = {out.strides[0], out.strides[2], out.strides[3]};
    images.strides = {x.strides[0]};
    points_ = Loop({&grid, &results, &images}, axes_below(3), Loop::Order::kLogical);
    return {};
  }

  void run(Call& call) const {
    const Tensor& x = call.input(kX);
    const Tensor& grid = call.input(kGrid);
    call.for_ranges(points_.count(), 16 + 4 * x.sizes[1], [&](int64_t begin, int64_t end, int) {
      points_.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t length) {
        for (int64_t done = 0; done < length; done += kPoints) {
          const int64_t count = std::min(kPoints, length - done);
          const float* points = grid.as<float>() + at[0] + done * points_.stride(0);
          const Taps across = taps_along(points, count, x.sizes[3]);
          const Taps down = taps_along(points + grid.strides[3], count, x.sizes[2]);
          blend(x, x.as<float>() + at[2] + done * points_.stride(2), across, down, count,
                call.output().as<float>() + at[1] + done * points_.stride(1), call.output().strides[1]);
        }
      });
    });
  }

 private:
  Taps taps_along(const float* coordinates, int64_t count, int64_t pixels) const {
    const auto size = static_cast<float>(pixels);
    std::array<float, kPoints> all{};
    const std::span positions(all.data(), count);
    for (int64_t i = 0, stride = points_.stride(0); i < count; ++i)
      positions[i] = coordinates[i * stride] + 1;
    for (float& p : positions) p = aligns_corners_ ? p / 2 * (size - 1) : (p * size - 1) / 2;
    if (reflects_) {
      const float low = aligns_corners_ ? 0 : -0.5f;
      const float span = std::max(aligns_corners_ ? size - 1 : size, 1.0f);
      for (float& p : positions) p = low + (span - std::abs(std::fmod(std::abs(p - low), 2 * span) - span));
    }
    // Far outside, all places are alike. An infinity has no place between two pixels, as a NaN has none.
    const Four least = Four{} + (clamps_ ? 0.0f : -2.0f);
    const Four greatest = Four{} + (clamps_ ? size - 1 : size + 1);
    Taps taps;
    for (int64_t i = 0; i < count; i += 4) {
      Four p;
      std::memcpy(&p, &all[i], sizeof p);
      if (!clamps_) p += p * 0;
      // PyTorch clamps a NaN to the first pixel.
      if (clamps_) p = p >= least ? p : least;
      p = p < least ? least : p > greatest ? greatest : p;
      const Four nearest = p < 0 ? p - kWhole + kWhole : p < kWhole ? p + kWhole - kWhole : p;
      const Four left = is_nearest_ ? nearest : nearest > p ? nearest - 1 : nearest;
      for (int side = 0; side < 2; ++side) {
        const Four pixel = left + static_cast<float>(side);
        const Four weight = 1 - (side == 0 ? p - pixel : pixel - p);
        const auto whole = __builtin_convertvector(pixel >= 0 ? pixel : Four{} - 1, FourPixels);
        const FourPixels index = whole < static_cast<int32_t>(pixels) ? whole : FourPixels{} - 1;
        std::memcpy(&taps.weights[side][i], &weight, sizeof weight);
        std::memcpy(&taps.pixels[side][i], &index, sizeof index);
      }
    }
    return taps;
  }

  void blend(const Tensor& x, const float* image, const Taps& across, const Taps& down, int64_t count,
             float* __restrict out, int64_t out_step) const {
    constexpr int64_t kVector = 8;
    const int64_t channels = x.sizes[1];
    const int64_t step = x.strides[1];
    const bool is_contiguous = step == 1 && out_step == 1 && channels >= kVector;
    for (int64_t i = 0; i < count; ++i) {
      const float* sources[4];
      float weights[4];
      bool are_inside = true;
#pragma GCC unroll 4
      for (int tap = 0; tap < 4; ++tap) {
        const int64_t row = down.pixels[tap / 2][i];
        const int64_t column = across.pixels[tap % 2][i];
        sources[tap] = (row | column) >= 0
                           ? image + i * points_.stride(2) + row * x.strides[2] + column * x.strides[3]
                           : nullptr;
        weights[tap] = down.weights[tap / 2][i] * across.weights[tap % 2][i];
        are_inside &= sources[tap] != nullptr;
      }
      float* to = out + i * points_.stride(1);
      const auto sum = [&](auto read) {
        return read(0) * weights[0] + read(1) * weights[1] + read(2) * weights[2] + read(3) * weights[3];
      };
      if (is_contiguous && are_inside && !is_nearest_) {
        for (int64_t c = 0; c < channels; ++c) to[c] = sum([&](int tap) { return sources[tap][c]; });
        continue;
      }
      if (are_inside && !is_nearest_) {
        for (int64_t c = 0; c < channels; ++c)
          to[c * out_step] = sum([&](int tap) { return sources[tap][c * step]; });
        continue;
      }
      for (int64_t c = 0; c < channels; ++c) {
        const auto read = [&](int tap) { return sources[tap] != nullptr ? sources[tap][c * step] : 0; };
        to[c * out_step] = is_nearest_ ? read(0) : sum(read);
      }
    }
  }

  Loop points_;
  bool is_nearest_;
  bool reflects_;
  bool clamps_;
  bool aligns_corners_;
};

}  // namespace

extern const Kernel kGridSample = define<GridSample>();

}  // namespace rushlight::kernels
