#include "kernels/conv_common.h"

#include <cstring>
#include <optional>
#include <utility>

#include "kernels/box.h"
#include "kernels/copy.h"
#include "kernels/selection.h"

namespace rushlight::kernels {
namespace {

/// Copies one row of the volume `x`, from pixel `first` on, into pixels that are `spacing` apart.
template <class From, class To, class Convert>
void interleave(const Tensor& x, const From* __restrict from, To* __restrict to, int64_t spacing,
                int64_t first, Convert convert) {
  const auto copy_pixels = [&](auto channels) {
    for (int64_t pixel = first; pixel < x.sizes[4]; ++pixel) {
      for (int64_t channel = 0; channel < channels; ++channel)
        to[pixel * spacing + channel] = convert(from[channel * x.strides[1] + pixel * x.strides[4]], channel);
    }
  };
  if (!kIsSmallBuild && x.sizes[1] == 3) return copy_pixels(std::integral_constant<int64_t, 3>());
  copy_pixels(x.sizes[1]);
}

void point_along(const void** slots, int64_t count, const std::byte* start, int64_t step) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) slots[i] = start + i * step;
}

/// Calls `body(tap_row, line, done, column, length)` for each row of the window, over each piece of a task
/// that is in one output row. `line` is that row of the input, or null in the padding.
template <class Body>
void for_row_spans(const Window& window, const Tensor& x, const GemmTask& task, Body body) {
  const int64_t width = window.axes[2].out;
  const int64_t element_bytes = size_of(x.dtype);
  OutputRow row = window.row(task.first_row / width);
  for (int64_t done = 0, column = task.first_row % width; done < task.rows;
       column = 0, row = window.next(row)) {
    const int64_t length = std::min(width - column, task.rows - done);
    int64_t next = 0;
    const auto visit = [&](const std::byte* line) { body(next, line, done, column, length); };
    window.for_input_rows(x, row, [&](int64_t tap_row, int64_t offset) {
      for (; next <= tap_row; ++next)
        visit(next < tap_row ? nullptr : x.as<std::byte>() + offset * element_bytes);
    });
    for (; next < window.tap_rows(); ++next) visit(nullptr);
    done += length;
  }
}

/// The distance between the pixels of a volume, if it is always the same.
std::optional<int64_t> pixel_stride(const Tensor& x) {
  std::optional<int64_t> stride;
  int64_t pixels = 1;
  for (const int axis : {4, 3, 2, 0}) {
    if (x.sizes[axis] == 1) continue;
    if (stride && x.strides[axis] != *stride * pixels) return std::nullopt;
    stride = stride.value_or(x.strides[axis]);
    pixels *= x.sizes[axis];
  }
  return stride.value_or(0);
}

}  // namespace

Status bind_convolution(Binding& binding, Window& window) {
  const Tensor& x = binding.input(steps::Layer::kX);
  const Tensor& weight = binding.input(steps::Layer::kWeight);
  RL_EXPECT(x.rank >= 3 && weight.rank >= x.rank);
  RL_TRY(window.bind(binding, x, binding.output(), weight.shape().subspan(2, x.rank - 2)));
  for (const WindowAxis& axis : window.axes) {
    const int64_t slack = axis.in + axis.before + axis.after - axis.extent();
    RL_REQUIRE(slack >= 0, kInput, "an input of shape {} is smaller than the convolution's kernel",
               x.shape());
    RL_EXPECT(axis.out == slack / axis.stride + 1);
  }
  return {};
}

double effective_columns(int64_t columns, int64_t tile_columns) {
  if (columns > tile_columns) {
    const int64_t whole = (columns - 1) / tile_columns * tile_columns - tile_columns;
    const int64_t next = next_block_columns(columns - whole, tile_columns);
    return static_cast<double>(whole + next) + effective_columns(columns - whole - next, tile_columns);
  }
  const int64_t rest = columns % tile_columns;
  const double narrow =
      rest > 0 ? 0.45 * static_cast<double>(tile_columns) + 0.4 * static_cast<double>(rest) : 0;
  return static_cast<double>(columns - rest) +
         std::max(narrow, static_cast<double>(round_up(rest, std::min(tile_columns / 2, kPanel))));
}

double gemm_cost(const GemmShape& shape, int64_t tile_columns) {
  // Each tap loads its pointers, and each tile is set up and stored.
  constexpr double kTapDepth = 3;
  constexpr double kTileDepth = 6;
  const double depth =
      static_cast<double>(shape.taps) * (static_cast<double>(shape.depth) + kTapDepth) + kTileDepth;
  return static_cast<double>(shape.batches) * static_cast<double>(shape.rows) * depth *
         effective_columns(shape.columns, tile_columns);
}

bool is_stem(const Window& window, int64_t channels) {
  // With fewer channels than this, a tap is too short to repay its pointers.
  constexpr int64_t kFewChannels = 8;
  return channels < kFewChannels && window.axes[2].size > 1 && window.axes[2].dilation == 1;
}

bool WideTaps::suit(const Window& window, const Tensor& x) {
  constexpr int64_t kLongTapBytes = 128;
  const WindowAxis& width = window.axes[2];
  return !kIsSmallBuild && width.size > 1 && width.dilation == 1 && x.strides[1] == 1 &&
         x.strides[4] == x.sizes[1] && x.sizes[1] * size_of(x.dtype) <= kLongTapBytes &&
         width.out >= 4 * (width.before + width.after);
}

GemmShape WideTaps::widened(GemmShape shape, const Window& window) {
  shape.depth *= window.axes[2].size;
  shape.taps /= window.axes[2].size;
  return shape;
}

void WideTaps::bind(Binding& binding, const Window& window, const Tensor& x, int64_t most_rows) {
  const WindowAxis& width = window.axes[2];
  const int64_t edge = ceil_div(width.before, width.stride) + ceil_div(width.after, width.stride);
  const int64_t windows = std::min(most_rows, (most_rows / width.out + 2) * edge);
  copies_ = binding.reserve_per_thread(Checked(windows) * window.taps() * x.sizes[1] * size_of(x.dtype));
}

void WideTaps::locate(const Call& call, const Window& window, const Tensor& x, const void* padding,
                      const GemmTask& task) const {
  const WindowAxis width = window.axes[2];
  const int64_t element_bytes = size_of(x.dtype);
  const int64_t pixel_bytes = x.sizes[1] * element_bytes;
  const int64_t tap_bytes = width.size * pixel_bytes;
  auto* copy = call.scratch<std::byte>(copies_, task.thread);
  const auto padded_copy = [&](const std::byte* line, int64_t column) {
    const TapRange taps = width.taps_inside(column);
    move_bytes(static_cast<const std::byte*>(padding), copy, tap_bytes);
    if (taps.begin < taps.end)
      move_bytes(line + width.position(column, taps.begin) * pixel_bytes, copy + taps.begin * pixel_bytes,
                 (taps.end - taps.begin) * pixel_bytes);
    return std::exchange(copy, copy + tap_bytes);
  };
  for_row_spans(window, x, task,
                [&](int64_t tap_row, const std::byte* line, int64_t done, int64_t column, int64_t length) {
                  const void** slots = task.table.tap(tap_row) + done;
                  if (line == nullptr) return void(std::fill_n(slots, length, padding));
                  int64_t begin = 0;
                  int64_t end = length;
                  for (; begin < end && width.position(column + begin, 0) < 0; ++begin)
                    slots[begin] = padded_copy(line, column + begin);
                  for (; begin < end && width.position(column + end - 1, width.size) > width.in; --end)
                    slots[end - 1] = padded_copy(line, column + end - 1);
                  if (begin < end)
                    point_along(slots + begin, end - begin,
                                line + width.position(column + begin, 0) * pixel_bytes,
                                width.stride * pixel_bytes);
                });
}

Status Normalization::bind(Binding& binding) {
  const std::span<const double> scales = binding.get(steps::Conv::kInputScale);
  const std::span<const double> shifts = binding.get(steps::Conv::kInputShift);
  is_used = !scales.empty();
  RL_EXPECT(scales.size() == shifts.size() && scales.size() <= scale.size() &&
            (!is_used || std::ssize(scales) == binding.input(steps::Layer::kX).sizes[1]));
  std::ranges::copy(scales, scale.begin());
  std::ranges::copy(shifts, shift.begin());
  return {};
}

Status StagedInput::bind(Binding& binding, const Tensor& x, Window& window, bool padded, int64_t channels,
                         const Normalization& normalization) {
  volume_ = x;
  normalization_ = normalization;
  if (normalization.is_used) volume_.dtype = DType::kFloat32;
  volume_.sizes[1] = channels;
  if (padded) {
    for (int i = 0; i < kSpatialAxes; ++i) {
      WindowAxis& axis = window.axes[i];
      margin_[i] = axis.before;
      volume_.sizes[2 + i] = axis.in += axis.before + axis.after;
      axis.before = axis.after = 0;
    }
  }
  RL_EXPECT(is_valid_shape(volume_.shape()));
  int64_t stride = 1;
  for (int axis : {1, 4, 3, 2, 0}) {
    volume_.strides[axis] = stride;
    stride *= volume_.sizes[axis];
  }
  const bool has_planes = x.sizes[1] == 3 && x.strides[4] == 1 && volume_.dtype == x.dtype;
  interleave_ = nullptr;
  if (has_planes && channels == (x.dtype == DType::kUint8 ? kQuad : 3))
    interleave_ = binding.microkernels.function(micro::kInterleave, {x.dtype});
  place_ = binding.reserve_shared(Checked(stride) * size_of(volume_.dtype) + kQuad);
  return {};
}

Status StagedInput::bind_pairs(Binding& binding, const Tensor& x, Window& window) {
  Tensor narrow = x;
  narrow.dtype = DType::kBfloat16;
  pair_rows_ = binding.microkernels.function(micro::kPairRows);
  return bind(binding, narrow, window, false, x.sizes[1]);
}

void StagedInput::fill_pairs(const Call& call, const Tensor& x) const {
  const int64_t channels = x.sizes[1];
  const int64_t width = x.sizes[4];
  const int64_t run = x.strides[4] == channels ? width : 1;
  call.for_ranges(
      x.sizes[0] * x.sizes[2] * x.sizes[3], width * channels, [&](int64_t begin, int64_t end, int) {
        for (int64_t number = begin; number < end; ++number) {
          const int64_t plane = number / x.sizes[3];
          const OutputRow row{plane / x.sizes[2], plane % x.sizes[2], number % x.sizes[3]};
          const void* start = x.as<float>() + row.offset_in(x);
          for (int64_t pixel = 0; pixel < width; pixel += run)
            pair_rows_({&start, 1, pixel * x.strides[4], run * channels,
                        call.scratch<uint32_t>(place_) + (number * width + pixel) * channels / 2});
        }
      });
}

Tensor StagedInput::fill(const Call& call, const Tensor& x, uint8_t filler) const {
  Tensor volume = volume_;
  volume.data = call.scratch<uint8_t>(place_);
  if (!kIsSmallBuild && volume.dtype == DType::kBfloat16) {
    fill_pairs(call, x);
    return volume;
  }
  if (!kIsSmallBuild && same_type(volume, x)) {
    copy(call, x, volume);
    return volume;
  }
  const int64_t height = volume.sizes[3];
  const int64_t line = volume.strides[3];
  const StridedSpan out(volume, 1);
  call.for_ranges(volume.element_count() / line, 8 * line, [&](int64_t begin, int64_t end, int) {
    std::memset(out.at(begin * line).data, filler, (end - begin) * line * out.element_bytes);
    for (int64_t number = begin; number < end; ++number) {
      const int64_t plane = number / height;
      const OutputRow row{plane / volume.sizes[2], plane % volume.sizes[2] - margin_[0],
                          number % height - margin_[1]};
      if (row.z < 0 || row.z >= x.sizes[2] || row.y < 0 || row.y >= x.sizes[3]) continue;
      fill_row(x, StridedSpan(x, 1).at(row.offset_in(x)),
               out.at(number * line + margin_[2] * volume.sizes[1]));
    }
  });
  return volume;
}

void StagedInput::fill_row(const Tensor& x, StridedSpan from, StridedSpan to) const {
  const int64_t spacing = volume_.sizes[1];
  if (normalization_.is_used) {
    return interleave(
        x, reinterpret_cast<const uint8_t*>(from.data), reinterpret_cast<float*>(to.data), spacing, 0,
        [own = normalization_](uint8_t byte, int64_t channel) { return own.apply(byte, channel); });
  }
  const int64_t done = interleave_ != nullptr ? interleave_(from.data, x.strides[1], to.data, x.sizes[4]) : 0;
  with_word(from.element_bytes, [&]<class Word>(Word) {
    interleave(x, reinterpret_cast<const Word*>(from.data), reinterpret_cast<Word*>(to.data), spacing, done,
               [](Word word, int64_t) { return word; });
  });
}

void locate_pixels(const Window& window, const Tensor& x, int64_t channel, const void* padding,
                   const GemmTask& task) {
  const WindowAxis width = window.axes[2];
  const int64_t element_bytes = size_of(x.dtype);
  const int64_t pixel_bytes = x.strides[4] * element_bytes;
  const int64_t step = width.stride * pixel_bytes;
  const std::byte* origin = x.as<std::byte>() + channel * element_bytes;
  if (const std::optional<int64_t> stride = window.is_pointwise() ? pixel_stride(x) : std::nullopt) {
    const int64_t apart = *stride * element_bytes;
    return point_along(task.table.slots, task.rows, origin + task.first_row * apart, apart);
  }
  for_row_spans(window, x, task,
                [&](int64_t tap_row, const std::byte* line, int64_t done, int64_t column, int64_t length) {
                  for (int64_t tap = 0; tap < width.size; ++tap) {
                    const void** slots = task.table.tap(tap_row * width.size + tap) + done;
                    const int64_t start = width.position(column, tap);
                    int64_t begin = 0;
                    int64_t end = length;
                    while (begin < end && (line == nullptr || start + begin * width.stride < 0))
                      slots[begin++] = padding;
                    while (begin < end && start + (end - 1) * width.stride >= width.in)
                      slots[--end] = padding;
                    if (begin < end)
                      point_along(slots + begin, end - begin,
                                  line + (channel * element_bytes + start * pixel_bytes + begin * step),
                                  step);
                  }
                });
}

Scratch reserve_depthwise_rows(Binding& binding, const Window& window) {
  return binding.reserve_per_thread(Checked(window.tap_rows()) * 2 * sizeof(void*));
}

void for_depthwise_rows(const Call& call, const Window& window, const Tensor& x, const void* weights,
                        Scratch scratch,
                        FunctionRef<void(WindowRow& line, OutputRow row, int thread)> finish) {
  const int64_t element_bytes = size_of(x.dtype);
  const int64_t cost = std::min(window.taps(), int64_t{4}) * window.axes[2].out * x.sizes[1];
  call.for_ranges(x.sizes[0] * window.rows_per_image(), cost, [&](int64_t begin, int64_t end, int thread) {
    const auto** rows = call.scratch<const void*>(scratch, thread);
    const auto** row_weights = rows + window.tap_rows();
    WindowRow line = window.row_arguments(x);
    line.rows = rows;
    line.weights = row_weights;
    OutputRow row = window.row(begin);
    for (int64_t number = begin; number < end; ++number, row = window.next(row)) {
      line.row_count = 0;
      window.for_input_rows(x, row, [&](int64_t tap_row, int64_t offset) {
        rows[line.row_count] = x.as<std::byte>() + offset * element_bytes;
        row_weights[line.row_count++] =
            static_cast<const std::byte*>(weights) + tap_row * line.size * line.channels * element_bytes;
      });
      finish(line, row, thread);
    }
  });
}

}  // namespace rushlight::kernels
