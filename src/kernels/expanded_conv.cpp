#include <cstring>

#include "kernels/conv.h"
#include "kernels/denormals.h"

namespace rushlight::kernels {
namespace {

// The rows that are made at a time. They should stay in the second-level cache beside the input.
constexpr int64_t kStripBytes = 160 << 10;
constexpr int64_t kLeastStripPixels = 48;
// A band of this many rows for each that it shares with its neighbour repeats little work.
constexpr int64_t kRowsPerSharedRow = 14;
constexpr int64_t kTasksPerThread = 4;

/// Two `conv` steps over two spatial axes, of which the second is depthwise. The inputs are x, the first's
/// weight and bias, and the second's. The second's attributes start with "then_", and `middle` is the shape
/// between them. A second output gets the mean of each channel of each image, as [N, C, 1, 1].
///
/// What lies between is often the largest tensor of a network. Here only a strip of it exists at a time.
class ExpandedConv {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    const std::span<const int64_t> shape = binding.integers("middle");
    RL_EXPECT(out.rank == 4 && out.dtype == DType::kFloat32 && shape.size() == 4 && is_valid_shape(shape) &&
              shape[1] == out.sizes[1]);
    RL_EXPECT(binding.optional(3) != nullptr);
    middle_ = Tensor::contiguous(nullptr, out.dtype, shape);
    middle_.strides = {middle_.strides[0], 1, shape[3] * shape[1], shape[1]};
    Parts parts(binding, middle_);
    const Operands whole = binding;
    static_cast<Operands&>(binding) = parts.first();
    RL_TRY(first_.bind(binding));
    static_cast<Operands&>(binding) = parts.second();
    binding.prefix = "then_";
    RL_TRY(second_.bind(binding));
    static_cast<Operands&>(binding) = whole;

    tuned_ = binding.tuned;
    if (binding.outputs.size() > 1) {
      const Tensor& means = binding.output(1);
      RL_EXPECT(means.dtype == out.dtype && means.is_contiguous() &&
                std::ranges::equal(means.shape(), std::array<int64_t, 4>{out.sizes[0], out.sizes[1], 1, 1}));
      row_sums_ = binding.reserve_shared(Checked(out.sizes[0]) * out.sizes[1] * out.sizes[2] * sizeof(float));
    }
    is_by_strips_ = first_.method() == Conv::Method::kGemm && first_.groups() == 1 &&
                    second_.method() == Conv::Method::kDepthwise;
    if (is_by_strips_) {
      divide_work(binding);
    } else {
      buffer_ = binding.reserve_shared(Checked(middle_.element_count()) * sizeof(float));
    }
    return {};
  }

  void run(Call& call) const {
    Tensor middle = middle_;
    middle.data = call.scratch<float>(buffer_);
    Parts parts(call, middle);
    const Call first = call.with(parts.first());
    const Tensor& out = call.output();
    if (!is_by_strips_) {
      first_.run(first);
      second_.run(call.with(parts.second()));
      if (call.outputs.size() > 1) average_generic(call);
      return;
    }
    const Tensor x = first_.prepare(first);
    const int64_t panels = std::max<int64_t>(out.sizes[1] / kPanel, 1);
    call.for_tasks(out.sizes[0] * bands_ * blocks_, [&](int64_t number, int thread) {
      const int64_t band = number / blocks_ % bands_;
      const int64_t block = number % blocks_;
      const int64_t channel = std::min(block * block_panels_, panels) * kPanel;
      const Task task{number / blocks_ / bands_,
                      out.sizes[2] * band / bands_,
                      out.sizes[2] * (band + 1) / bands_,
                      channel,
                      block + 1 == blocks_ ? out.sizes[1] - channel : block_panels_ * kPanel,
                      thread};
      run_task(call, first, x, task);
      if (bands_ == 1) average(call, task);
    });
    for (int64_t image = 0; bands_ > 1 && image < out.sizes[0]; ++image)
      average(call, {.image = image, .channels = out.sizes[1]});
  }

 private:
  class Parts {
   public:
    Parts(const Operands& whole, Tensor& middle)
        : whole_(whole),
          second_{&middle, whole.inputs[3], whole.inputs.size() > 4 ? whole.inputs[4] : nullptr} {}

    Operands first() const { return {whole_.inputs.first(3), std::span(second_).first(1)}; }
    Operands second() const { return {second_, whole_.outputs.first(1)}; }

   private:
    Operands whole_;
    std::array<Tensor*, 3> second_;
  };

  /// Some output rows of one image, for some channels.
  struct Task {
    int64_t image;
    int64_t begin;
    int64_t end;
    int64_t channel;
    int64_t channels;
    int thread;
  };

  void divide_work(Binding& binding) {
    const Tensor& out = binding.output();
    const WindowAxis& height = second_.window().axes[1];
    // The last block takes the channels that fill no panel, so none is narrower than a vector.
    const int64_t panels = std::max<int64_t>(out.sizes[1] / kPanel, 1);
    block_panels_ = even_part(panels, int64_t{kMostTileVectors});
    blocks_ = ceil_div(panels, block_panels_);
    pixel_floats_ = round_up(
        std::max(block_panels_ * kPanel, out.sizes[1] - (blocks_ - 1) * block_panels_ * kPanel), kPanel);

    // Where two bands meet, both compute the rows that their windows share.
    const int64_t shared_rows = std::max<int64_t>(height.extent() - height.stride, 1);
    const int64_t cheap_bands = std::max<int64_t>(height.in / (kRowsPerSharedRow * shared_rows), 1);
    const int64_t tasks = out.sizes[0] * blocks_;
    bands_ = 1;
    if (binding.threads > 1 && (cheap_bands >= binding.threads || tasks < binding.threads))
      bands_ =
          std::min(height.out, binding.threads *
                                   std::clamp<int64_t>(kTasksPerThread / tasks, 1,
                                                       std::max<int64_t>(cheap_bands / binding.threads, 1)));

    const int64_t width = middle_.sizes[3];
    const int64_t new_rows = std::max(kStripBytes / (width * pixel_floats_ * int64_t{sizeof(float)}),
                                      ceil_div(kLeastStripPixels, width));
    strip_ = even_part(ceil_div(height.out, bands_), ceil_div(new_rows, height.stride));
    const int64_t rows = std::min((strip_ - 1) * height.stride + height.extent(), height.in);
    table_rows_ = rows * width;
    buffer_ = binding.reserve_per_thread(Checked(table_rows_) * pixel_floats_ * sizeof(float));
    table_ = binding.reserve_per_thread(Checked(table_rows_) * first_.window().taps() * sizeof(void*));
    rows_ = reserve_depthwise_rows(binding, second_.window());
  }

  void run_task(const Call& call, const Call& first, const Tensor& x, const Task& task) const {
    const FlushDenormals flush;
    const WindowAxis& height = second_.window().axes[1];
    const int64_t width = middle_.sizes[3];
    const int64_t row_floats = width * pixel_floats_;
    auto* buffer = call.scratch<float>(buffer_, task.thread);
    // The buffer holds the rows of the middle from `top` to `bottom`.
    for (int64_t begin = task.begin, top = 0, bottom = 0; begin < task.end; begin += strip_) {
      const int64_t end = std::min(begin + strip_, task.end);
      const int64_t new_top = std::clamp<int64_t>(height.position(begin, 0), 0, height.in);
      const int64_t kept = std::max<int64_t>(bottom - new_top, 0);
      if (kept > 0)
        std::memmove(buffer, buffer + (new_top - top) * row_floats, kept * row_floats * sizeof(float));
      top = new_top;
      bottom = std::clamp(height.position(end - 1, height.size - 1) + 1, top, height.in);
      if (bottom > top + kept) {
        const GemmTask pixels{0,
                              (task.image * height.in + top + kept) * width,
                              (bottom - top - kept) * width,
                              task.channel,
                              task.channels,
                              {call.scratch<const void*>(table_, task.thread), table_rows_},
                              task.thread};
        first_.run_pixels(first, x, pixels, buffer + kept * row_floats, pixel_floats_);
      }
      run_rows(call, task, begin, end, top);
    }
  }

  /// The depthwise convolution of the output rows from `begin` to `end`.
  void run_rows(const Call& call, const Task& task, int64_t begin, int64_t end, int64_t top) const {
    const Tensor& out = call.output();
    const WindowAxis& height = second_.window().axes[1];
    const Activation& activation = second_.activation();
    const auto** rows = call.scratch<const void*>(rows_, task.thread);
    const auto** weights = rows + height.size;
    WindowRow line = second_.window().tuned_row(as_volume(middle_));
    line.rows = rows;
    line.weights = weights;
    line.in_stride = pixel_floats_;
    line.channels = task.channels;
    line.epilogue = {.bias = call.optional(4) != nullptr ? call.input(4).as<float>() + task.channel : nullptr,
                     .out_stride = out.strides[3],
                     .low = activation.low,
                     .high = activation.high};
    for (int64_t y = begin; y < end; ++y) {
      const TapRange taps = height.taps_inside(y);
      line.row_count = taps.end - taps.begin;
      for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
        rows[tap - taps.begin] = call.scratch<float>(buffer_, task.thread) +
                                 (height.position(y, tap) - top) * line.in_width * pixel_floats_;
        weights[tap - taps.begin] = call.input(3).as<float>() + tap * line.size * out.sizes[1] + task.channel;
      }
      float* results = out.as<float>() + task.image * out.strides[0] + y * out.strides[2] + task.channel;
      line.epilogue.out = results;
      tuned_->depthwise(line);
      if (activation.rest.bound())
        activation.finish(Run(results, DType::kFloat32), line.out_width, task.channels, out.strides[3]);
      if (call.outputs.size() > 1)
        tuned_->sum_rows(results, line.out_width, out.strides[3], row_sums(call, task, y), task.channels);
    }
  }

  float* row_sums(const Call& call, const Task& task, int64_t y) const {
    return call.scratch<float>(row_sums_) +
           (task.image * call.output().sizes[2] + y) * call.output().sizes[1] + task.channel;
  }

  void average(const Call& call, const Task& task) const {
    if (call.outputs.size() == 1) return;
    const Tensor& out = call.output();
    float* means = call.output(1).as<float>() + task.image * out.sizes[1] + task.channel;
    tuned_->sum_rows(row_sums(call, task, 0), out.sizes[2], out.sizes[1], means, task.channels);
    tuned_->scale(means, 1 / static_cast<float>(out.sizes[2] * out.sizes[3]), means, task.channels);
  }

  static void average_generic(const Call& call) {
    const Tensor& out = call.output();
    const Loop images({&out}, axes_below(2), Loop::Order::kLogical);
    const Loop pixels({&out}, ~axes_below(2));
    call.for_ranges(images.count(), pixels.count(), [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const float* image = out.as<float>() + images.offsets(i)[0];
        double sum = 0;
        pixels.for_each(0, pixels.count(), [&](const Loop::Offsets& at) { sum += image[at[0]]; });
        call.output(1).as<float>()[i] = static_cast<float>(sum / static_cast<double>(pixels.count()));
      }
    });
  }

  Conv first_;
  Conv second_;
  Tensor middle_;
  const Tuned* tuned_;
  bool is_by_strips_;
  int64_t bands_;
  int64_t blocks_;
  int64_t block_panels_;
  int64_t pixel_floats_;
  int64_t strip_;  ///< Output rows at a time.
  int64_t table_rows_;
  Scratch buffer_;
  Scratch table_;
  Scratch rows_;
  Scratch row_sums_;
};

}  // namespace

extern const Kernel kExpandedConv = define<ExpandedConv>("expanded_conv", {2, 5, 2});

}  // namespace rushlight::kernels
