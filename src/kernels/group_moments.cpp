#include <cmath>

#include "kernels/kernel.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kMostSegments = 16;
constexpr int64_t kLeastSegment = 16384;
// One call of the microkernel sums in float32, from its own first row, so it takes few rows.
constexpr int64_t kBlockRows = 64;
constexpr int64_t kBlockColumns = 256;

/// In float64, the variance of float32 data can be had from plain sums.
struct Sums {
  double numbers = 0;
  double squares = 0;
};

class GroupMoments : public steps::GroupMoments {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    groups_ = binding.get(kGroups);
    epsilon_ = binding.get(kEpsilon);
    RL_EXPECT(x.rank == 3 && x.dtype == DType::kFloat32 && groups_ >= 1 && x.sizes[1] % groups_ == 0 &&
              binding.outputs.size() == 2);
    for (const Tensor* out : binding.outputs)
      RL_EXPECT(out->dtype == x.dtype && same_shape_but_for(2, *out, x) && out->sizes[2] == 1 &&
                out->is_contiguous());
    // The segments fix the order of summation, so they must not depend on the number of threads.
    segments_ = std::clamp<int64_t>(x.sizes[1] * x.sizes[2] / kLeastSegment, 1, kMostSegments);
    sums_ = binding.reserve_shared(Checked(x.sizes[0]) * segments_ * x.sizes[1] * sizeof(Sums));
    microkernel_ = binding.microkernels.function(micro::kColumnMoments);
    return {};
  }

  void run(Call& call) const {
    const Tensor& x = call.input(kX);
    const int64_t channels = x.sizes[1];
    auto* sums = call.scratch<Sums>(sums_);
    call.for_ranges(
        x.sizes[0] * segments_, channels * x.sizes[2] / segments_, [&](int64_t begin, int64_t end, int) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t first = task % segments_ * x.sizes[2] / segments_;
            sum_segment(x, x.as<float>() + task / segments_ * x.strides[0] + first * x.strides[2],
                        (task % segments_ + 1) * x.sizes[2] / segments_ - first, sums + task * channels);
          }
        });
    const int64_t width = channels / groups_;
    const auto count = static_cast<double>(width * x.sizes[2]);
    for (int64_t group = 0; group < x.sizes[0] * groups_; ++group) {
      Sums total;
      for (int64_t segment = 0; segment < segments_; ++segment) {
        for (const Sums& part : std::span(
                 sums + (group / groups_ * segments_ + segment) * channels + group % groups_ * width, width))
          total = {total.numbers + part.numbers, total.squares + part.squares};
      }
      const double mean = total.numbers / count;
      const double variance = std::max(total.squares / count - mean * mean, 0.0);
      std::fill_n(call.output(0).as<float>() + group * width, width, static_cast<float>(mean));
      std::fill_n(call.output(1).as<float>() + group * width, width,
                  static_cast<float>(1 / std::sqrt(variance + epsilon_)));
    }
  }

 private:
  void sum_segment(const Tensor& x, const float* start, int64_t pixels, Sums* sums) const {
    const int64_t channels = x.sizes[1];
    std::fill_n(sums, channels, Sums());
    if (microkernel_ != nullptr && x.strides[1] == 1 && channels > 1)
      return sum_columns(start, pixels, x.strides[2], channels, sums, 1);
    // A contiguous channel is folded into rows.
    constexpr int64_t kWidth = 16;
    const int64_t rows = microkernel_ != nullptr && x.strides[2] == 1 ? pixels / kWidth : 0;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float* plane = start + channel * x.strides[1];
      sum_columns(plane, rows, kWidth, kWidth, sums + channel, 0);
      for (int64_t i = rows * kWidth; i < pixels; ++i) {
        const double number = plane[i * x.strides[2]];
        sums[channel] = {sums[channel].numbers + number, sums[channel].squares + number * number};
      }
    }
  }

  /// Column c adds to `sums[c * step]`.
  void sum_columns(const float* x, int64_t rows, int64_t stride, int64_t columns, Sums* sums,
                   int64_t step) const {
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      const int64_t height = std::min(kBlockRows, rows - row);
      for (int64_t column = 0; column < columns; column += kBlockColumns) {
        const int64_t width = std::min(kBlockColumns, columns - column);
        const float* first = x + row * stride + column;
        std::array<float, kBlockColumns> differences;
        std::array<float, kBlockColumns> squares;
        microkernel_(first, height, stride, width, differences.data(), squares.data());
        for (int64_t c = 0; c < width; ++c) {
          const double numbers = static_cast<double>(height) * first[c] + differences[c];
          Sums& total = sums[(column + c) * step];
          total = {total.numbers + numbers,
                   total.squares + squares[c] + first[c] * (numbers + differences[c])};
        }
      }
    }
  }

  int64_t groups_;
  int64_t segments_;
  double epsilon_;
  Scratch sums_;
  FunctionOf<micro::kColumnMoments> microkernel_;
};

}  // namespace

extern const Kernel kGroupMoments = define<GroupMoments>();

}  // namespace rushlight::kernels
