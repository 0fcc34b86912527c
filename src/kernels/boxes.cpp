// Steps over boxes given as left, top, right, bottom.

#include <cmath>
#include <numeric>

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
    const Checked count = keep.sizes[0];
    order_ = binding.reserve_shared(count * sizeof(int64_t));
    starts_ = binding.reserve_shared((count + 1) * sizeof(int64_t));
    kept_ = binding.reserve_shared(count * 4 * sizeof(double));
    return {};
  }

  void run(Call& call) const {
    with_float_type(call.input(kBoxes).dtype, [&]<class T>(T) {
      const int64_t count = call.output().sizes[0];
      const int64_t clusters = find_clusters<T>(call);
      const auto* starts = call.scratch<int64_t>(starts_);
      call.for_ranges(clusters, 64 * count / clusters, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; ++i) suppress<T>(call, starts[i], starts[i + 1]);
      });
    });
  }

 private:
  /// Parts the boxes wherever a vertical line crosses none. Detectors set their classes apart like that.
  template <class T>
  int64_t find_clusters(const Call& call) const {
    const int64_t count = call.output().sizes[0];
    const T* boxes = call.input(kBoxes).as<T>();
    auto* order = call.scratch<int64_t>(order_);
    auto* starts = call.scratch<int64_t>(starts_);
    const auto left = [&](int64_t i) { return std::isnan(boxes[4 * i]) ? 0 : boxes[4 * i]; };
    std::iota(order, order + count, 0);
    std::sort(order, order + count, [&](int64_t a, int64_t b) { return left(a) < left(b); });
    int64_t clusters = 0;
    T right = -std::numeric_limits<T>::infinity();
    for (int64_t i = 0; i < count; ++i) {
      if (i == 0 || (left(order[i]) > right && threshold_ >= 0)) starts[clusters++] = i;
      right = std::max(right, boxes[4 * order[i] + 2]);
    }
    starts[clusters] = count;
    return clusters;
  }

  template <class T>
  void suppress(const Call& call, int64_t begin, int64_t end) const {
    constexpr int64_t kBlock = 32;
    const int64_t room = end - begin;
    int64_t* order = call.scratch<int64_t>(order_) + begin;
    std::sort(order, order + room);
    // Each coordinate has a row, so that the boxes are compared in vectors.
    T* kept = call.scratch<T>(kept_) + 4 * begin;
    auto threshold = static_cast<T>(threshold_);
    if (threshold > threshold_) threshold = std::nextafter(threshold, -std::numeric_limits<T>::infinity());
    int64_t count = 0;
    for (const int64_t index : std::span(order, room)) {
      const T* box = call.input(kBoxes).as<T>() + 4 * index;
      int hits = 0;
      for (int64_t first = 0; first < count && hits == 0; first += kBlock) {
        for (int64_t j = first, last = std::min(first + kBlock, count); j < last; ++j)
          hits += overlap(kept + j, room, box) > threshold ? 1 : 0;
      }
      call.output().as<uint8_t>()[index] = hits == 0 ? 1 : 0;
      if (hits > 0) continue;
      for (int side = 0; side < 4; ++side) kept[side * room + count] = box[side];
      ++count;
    }
  }

  template <class T>
  static T overlap(const T* a, int64_t stride, const T* b) {
    const auto common = [](T low, T high, T other_low, T other_high) {
      const T length = (other_high < high ? other_high : high) - (low < other_low ? other_low : low);
      return (length + std::abs(length)) / 2;
    };
    const T shared = common(a[0], a[2 * stride], b[0], b[2]) * common(a[stride], a[3 * stride], b[1], b[3]);
    return shared /
           ((a[2 * stride] - a[0]) * (a[3 * stride] - a[stride]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
  }

  double threshold_;
  Scratch order_;
  Scratch starts_;
  Scratch kept_;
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
