// Steps over boxes given as left, top, right, bottom.

#include <cmath>

#include "kernels/kernel.h"

namespace rushlight::kernels {
namespace {

bool is_box_list(const Tensor& boxes, int64_t columns) {
  return is_full_float(boxes.dtype) && boxes.rank == 2 && boxes.sizes[1] == columns && boxes.is_contiguous();
}

class Nms : public steps::Nms {
 public:
  Status bind(Binding& binding) {
    const Tensor& keep = binding.output();
    RL_EXPECT(is_box_list(binding.input(kBoxes), 4) &&
              is_optional_vector(&keep, binding.input(kBoxes).sizes[0], DType::kBool) &&
              keep.is_contiguous());
    threshold_ = binding.get(kThreshold);
    return {};
  }

  void run(Call& call) const {
    const int64_t count = call.output().sizes[0];
    auto* keep = call.output().as<uint8_t>();
    std::fill_n(keep, count, 1);
    with_float_type(call.input(kBoxes).dtype, [&]<class T>(T) {
      const T* boxes = call.input(kBoxes).as<T>();
      for (int64_t i = 0; i < count; ++i) {
        if (keep[i] == 0) continue;
        call.for_ranges(count - i - 1, 8, [&](int64_t begin, int64_t end, int) {
          for (int64_t j = i + 1 + begin; j < i + 1 + end; ++j) {
            if (keep[j] != 0 && overlap(boxes + 4 * i, boxes + 4 * j) > threshold_) keep[j] = 0;
          }
        });
      }
    });
  }

 private:
  template <class T>
  static T overlap(const T* a, const T* b) {
    const T shared = std::max<T>(0, std::min(a[2], b[2]) - std::max(a[0], b[0])) *
                     std::max<T>(0, std::min(a[3], b[3]) - std::max(a[1], b[1]));
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
  }

  double threshold_;
};

class RoiAlign : public steps::RoiAlign {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& regions = binding.input(kRegions);
    const Tensor& out = binding.output();
    RL_EXPECT(is_box_list(regions, 5) && x.dtype == regions.dtype && out.dtype == x.dtype && x.rank == 4 &&
              out.rank == 4);
    RL_EXPECT(out.sizes[0] == regions.sizes[0] && out.sizes[1] == x.sizes[1] && x.sizes[2] > 0 &&
              x.sizes[3] > 0);
    scale_ = binding.get(kScale);
    samples_ = binding.get(kSamples);
    aligned_ = binding.get(kAligned);
    return {};
  }

  void run(Call& call) const {
    const Tensor& out = call.output();
    with_float_type(out.dtype, [&]<class T>(T) {
      const int64_t cells = out.sizes[2] * out.sizes[3];
      call.for_ranges(out.sizes[0] * cells, 16 * out.sizes[1], [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i)
          pool_cell<T>(call, i / cells, i % cells / out.sizes[3], i % out.sizes[3]);
      });
    });
  }

 private:
  // No real box asks for more samples along one side of a cell, and a wild one must not hang the run.
  static constexpr int64_t kMostSamples = 4096;

  /// The sample points of one cell along one axis.
  template <class T>
  struct Side {
    T start;
    T length;
    int64_t samples;

    T point(int64_t i) const {
      return start + (static_cast<T>(i) + T{0.5}) * length / static_cast<T>(samples);
    }
  };

  template <class T>
  Side<T> side(T low, T high, int64_t cell, int64_t cells) const {
    const T shift = aligned_ ? 0.5 : 0;
    const T start = low * static_cast<T>(scale_) - shift;
    const T extent = high * static_cast<T>(scale_) - shift - start;
    const T length = (aligned_ ? extent : std::max<T>(extent, 1)) / static_cast<T>(cells);
    const int64_t fitting =
        length <= kMostSamples ? static_cast<int64_t>(std::ceil(std::max<T>(length, 0))) : kMostSamples + 1;
    return {start + static_cast<T>(cell) * length, length, samples_ > 0 ? samples_ : fitting};
  }

  template <class T>
  void pool_cell(Call& call, int64_t number, int64_t row, int64_t column) const {
    const Tensor& x = call.input(kX);
    const Tensor& out = call.output();
    const T* region = call.input(kRegions).as<T>() + 5 * number;
    const T image = region[0];
    const Side<T> down = side(region[2], region[4], row, out.sizes[2]);
    const Side<T> across = side(region[1], region[3], column, out.sizes[3]);
    if (!(image >= 0 && image < static_cast<T>(x.sizes[0])) ||
        std::max(down.samples, across.samples) > kMostSamples) {
      return call.fail(
          failure(ErrorKind::kInput, "region {} names no image of the batch, or is far too large", number));
    }
    T* cell = out.as<T>() + number * out.strides[0] + row * out.strides[2] + column * out.strides[3];
    for (int64_t c = 0; c < out.sizes[1]; ++c) cell[c * out.strides[1]] = 0;
    const T share = 1 / static_cast<T>(std::max<int64_t>(down.samples * across.samples, 1));
    for (int64_t i = 0; i < down.samples * across.samples; ++i) {
      for_neighbours(down.point(i / across.samples), x.sizes[2], [&](int64_t h, T h_weight) {
        for_neighbours(across.point(i % across.samples), x.sizes[3], [&](int64_t w, T w_weight) {
          const T* pixel =
              x.as<T>() + static_cast<int64_t>(image) * x.strides[0] + h * x.strides[2] + w * x.strides[3];
          const T weight = share * h_weight * w_weight;
          for (int64_t c = 0; c < out.sizes[1]; ++c)
            cell[c * out.strides[1]] += weight * pixel[c * x.strides[1]];
        });
      });
    }
  }

  /// Calls `body(index, weight)` for the two pixels around `point`, unless it is over a pixel outside.
  template <class T, class Body>
  static void for_neighbours(T point, int64_t size, Body body) {
    if (!(point >= -1 && point <= static_cast<T>(size))) return;
    point = std::clamp<T>(point, 0, static_cast<T>(size - 1));
    const int64_t low = std::min(static_cast<int64_t>(point), size - 1);
    body(low, 1 - (point - static_cast<T>(low)));
    body(std::min(low + 1, size - 1), point - static_cast<T>(low));
  }

  double scale_;
  int64_t samples_;
  bool aligned_;
};

}  // namespace

extern const Kernel kNms = define<Nms>();
extern const Kernel kRoiAlign = define<RoiAlign>();

}  // namespace rushlight::kernels
