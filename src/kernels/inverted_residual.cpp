#include <utility>

#include "kernels/conv.h"
#include "kernels/denormals.h"

namespace rushlight::kernels {
namespace {

// The rows that are made at a time. They should stay in the second-level cache beside the input.
constexpr int64_t kStripBytes = 160 << 10;
constexpr int64_t kLeastStripPixels = 48;
// A block of channels is whole tiles on every instruction set.
constexpr int64_t kBlockChannels = 64;
// A thread with this many rows for each that it shares with its neighbour repeats little work.
constexpr int64_t kRowsPerSharedRow = 7;
constexpr int64_t kTasksPerThread = 4;

/// What lies between the convolutions is often the largest tensor of a network. Here only a strip of it
/// exists at a time.
class InvertedResidual : public steps::InvertedResidual {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    RL_EXPECT(out.rank == 4 && out.dtype == DType::kFloat32 && binding.optional(kDepthwiseWeight) != nullptr);
    projects_ = binding.optional(kProjection) != nullptr;
    RL_EXPECT(projects_ ? binding.outputs.size() == 1 : binding.inputs.size() <= kProjection);
    RL_TRY(bind_parts(binding));
    RL_EXPECT(!first_.has_stages() && !second_.has_stages() && !third_.has_stages());
    sum_rows_ = binding.microkernels.function(micro::kSumRows);
    scale_ = binding.microkernels.function(micro::kScale);
    if (binding.outputs.size() > 1) {
      const Tensor& means = binding.output(1);
      RL_EXPECT(means.dtype == out.dtype && means.is_contiguous() &&
                std::ranges::equal(means.shape(), std::array<int64_t, 4>{out.sizes[0], out.sizes[1], 1, 1}));
      row_sums_ = binding.reserve_shared(Checked(out.sizes[0]) * out.sizes[1] * out.sizes[2] * sizeof(float));
    }
    is_by_strips_ = is_one_product(first_) && second_.method() == Conv::Method::kDepthwise;
    if (is_by_strips_) divide_work(binding);
    if (!is_by_strips_)
      expanded_place_ = binding.reserve_shared(Checked(expanded_.element_count()) * sizeof(float));
    if (projects_ && !projects_strips_)
      filtered_place_ = binding.reserve_shared(Checked(filtered_.element_count()) * sizeof(float));
    return {};
  }

  void run(Call& call) const {
    Parts parts(call, expanded_, filtered_);
    parts.expanded.data = call.scratch<float>(expanded_place_);
    parts.filtered.data = projects_ ? call.scratch<float>(filtered_place_) : call.output().data;
    if (is_by_strips_) {
      run_strips(call, parts);
    } else {
      first_.run(call.with(parts.first()));
      second_.run(call.with(parts.second()));
      if (call.outputs.size() > 1) average_generic(call);
    }
    if (projects_ && !projects_strips_) third_.run(call.with(parts.third()));
  }

 private:
  /// The operands of each convolution.
  struct Parts {
    Parts(const Operands& whole, const Tensor& expanded, const Tensor& filtered)
        : whole(whole), expanded(expanded), filtered(filtered) {
      const auto input = [&](size_t i) { return i < whole.inputs.size() ? whole.inputs[i] : nullptr; };
      later = {&this->expanded,    input(kDepthwiseWeight), input(kDepthwiseBias), &this->filtered,
               input(kProjection), input(kProjectionBias),  input(kResidual)};
    }
    Parts(const Parts&) = delete;

    Operands first() const { return {whole.inputs.first(kDepthwiseWeight), std::span(later).first(1)}; }
    Operands second() const { return {std::span(later).first(3), std::span(later).subspan(3, 1)}; }
    Operands third() const { return {std::span(later).subspan(3), whole.outputs}; }

    Operands whole;
    Tensor expanded;
    Tensor filtered;
    std::array<Tensor*, 7> later;
  };

  /// Some output rows of one image, for one block of channels.
  struct Strip {
    int64_t image;
    int64_t begin;
    int64_t end;
    int64_t channel;
    int64_t channels;
    float* ring;  ///< Holds the last `ring_rows_` expanded rows.
    int thread;
  };

  static bool is_one_product(const Conv& conv) {
    return conv.method() == Conv::Method::kGemm && conv.groups() == 1;
  }

  static Status read_input_shape(Binding& binding, Tensor& x) {
    const std::span<const int64_t> shape = binding.get(kInputShape);
    RL_EXPECT(shape.size() == 4 && is_valid_shape(shape));
    x = Tensor::contiguous(nullptr, DType::kFloat32, shape);
    x.strides = {x.strides[0], 1, shape[3] * shape[1], shape[1]};
    return {};
  }

  Status bind_parts(Binding& binding) {
    binding.prefix = kDepthwisePrefix;
    RL_TRY(read_input_shape(binding, expanded_));
    filtered_ = binding.output();
    binding.prefix = kProjectionPrefix;
    if (projects_) RL_TRY(read_input_shape(binding, filtered_));
    RL_EXPECT(expanded_.sizes[1] == filtered_.sizes[1]);
    const Parts parts(binding, expanded_, filtered_);
    const auto bind_part = [&](Conv& conv, Operands operands, std::string_view prefix) {
      static_cast<Operands&>(binding) = operands;
      binding.prefix = prefix;
      const Status status = conv.bind(binding, true);
      static_cast<Operands&>(binding) = parts.whole;
      return status;
    };
    RL_TRY(bind_part(first_, parts.first(), ""));
    RL_TRY(bind_part(second_, parts.second(), kDepthwisePrefix));
    return projects_ ? bind_part(third_, parts.third(), kProjectionPrefix) : Status();
  }

  void divide_work(Binding& binding) {
    const WindowAxis& height = second_.window().axes[1];
    const int64_t channels = expanded_.sizes[1];
    // The last block takes the channels that fill no panel, so none is narrower than a vector.
    const int64_t panel = binding.input(kWeight).dtype == DType::kFloat16 ? kHalfPanel : kPanel;
    const int64_t panels = std::max<int64_t>(channels / panel, 1);
    block_channels_ = even_part(panels, kBlockChannels / panel) * panel;
    blocks_ = ceil_div(panels * panel, block_channels_);
    pixel_floats_ = round_up(std::max(block_channels_, channels - (blocks_ - 1) * block_channels_), kPanel);

    // Threads divide a tall image by rows. Where two meet, both compute the rows that their windows share.
    const int64_t shared_rows = std::max<int64_t>(height.extent() - height.stride, 1);
    const bool is_by_rows = height.in / shared_rows >= kRowsPerSharedRow * std::max(binding.threads, 2);
    task_blocks_ = is_by_rows ? blocks_ : 1;
    projects_strips_ = projects_ && is_by_rows && is_one_product(third_) && third_.window().is_pointwise();

    const int64_t width = expanded_.sizes[3];
    const int64_t row_bytes = width * task_blocks_ * pixel_floats_ * int64_t{sizeof(float)};
    const int64_t wanted = ceil_div(binding.threads * (is_by_rows ? kTasksPerThread : 1),
                                    expanded_.sizes[0] * blocks_ / task_blocks_);
    const int64_t cached = std::min(kStripBytes / row_bytes / height.stride, ceil_div(height.out, wanted));
    strips_ = ceil_div(height.out, std::max(cached, ceil_div(kLeastStripPixels, width * height.stride)));
    if (is_by_rows) strips_ = std::min(round_up(strips_, binding.threads), height.out);
    const int64_t strip_rows = ceil_div(height.out, strips_);
    ring_rows_ = std::min((strip_rows - 1) * height.stride + height.extent(), height.in);

    const int64_t strip_pixels = projects_strips_ ? strip_rows * filtered_.sizes[3] : 0;
    table_rows_ = std::max(ring_rows_ * width, strip_pixels);
    rings_ = binding.reserve_per_thread(Checked(ring_rows_) * row_bytes);
    filtered_place_ = binding.reserve_per_thread(Checked(strip_pixels) * channels * sizeof(float));
    table_ = binding.reserve_per_thread(Checked(table_rows_) * first_.window().taps() * sizeof(void*));
    rows_ = reserve_depthwise_rows(binding, second_.window());
    last_task_.bind(binding);
  }

  void run_strips(const Call& call, const Parts& parts) const {
    const Call first = call.with(parts.first());
    const Tensor x = first_.prepare(first);
    const int64_t channels = filtered_.sizes[1];
    const int64_t height = filtered_.sizes[2];
    const int64_t groups = blocks_ / task_blocks_;
    last_task_.forget(call);
    call.for_tasks(x.sizes[0] * groups * strips_, [&](int64_t task, int thread) {
      const FlushDenormals flush;
      const int64_t begin = task % strips_ * height / strips_;
      const bool goes_on = std::exchange(last_task_.of(call, thread), task) == task - 1 && begin > 0;
      Strip strip{.image = task / strips_ / groups,
                  .begin = begin,
                  .end = (task % strips_ + 1) * height / strips_,
                  .ring = call.scratch<float>(rings_, thread),
                  .thread = thread};
      float* filtered = projects_strips_ ? call.scratch<float>(filtered_place_, thread)
                                         : parts.filtered.as<float>() + strip.image * filtered_.strides[0] +
                                               begin * filtered_.strides[2];
      for (int64_t i = 0, block = task / strips_ % groups * task_blocks_; i < task_blocks_; ++i, ++block) {
        strip.channel = block * block_channels_;
        strip.channels = block + 1 == blocks_ ? channels - strip.channel : block_channels_;
        expand(first, x, strip, goes_on);
        filter(call, strip, filtered + strip.channel);
        if (strips_ == 1) average(call, strip);
        strip.ring += ring_rows_ * expanded_.sizes[3] * pixel_floats_;
      }
      if (projects_strips_) project(call.with(parts.third()), strip, filtered);
    });
    if (strips_ > 1) {
      for (int64_t image = 0; image < x.sizes[0]; ++image)
        average(call, {.image = image, .channels = channels});
    }
  }

  /// If the strip `goes_on` from the one before, the ring holds the rows that they share.
  void expand(const Call& first, const Tensor& x, const Strip& strip, bool goes_on) const {
    const WindowAxis& height = second_.window().axes[1];
    const int64_t width = expanded_.sizes[3];
    const auto below = [&](int64_t y) {
      return std::min(height.position(y, height.size - 1) + 1, height.in);
    };
    int64_t y = std::max({int64_t{0}, height.position(strip.begin, 0), goes_on ? below(strip.begin - 1) : 0});
    for (const int64_t bottom = below(strip.end - 1); y < bottom;) {
      const int64_t rows = std::min(bottom - y, ring_rows_ - y % ring_rows_);
      const GemmTask task{0,
                          (strip.image * height.in + y) * width,
                          rows * width,
                          strip.channel,
                          strip.channels,
                          table(first, strip),
                          strip.thread};
      first_.locate(first, x, task);
      first_.multiply(first, task, ring_row(strip, y), pixel_floats_);
      y += rows;
    }
  }

  void filter(const Call& call, const Strip& strip, float* out) const {
    const WindowAxis& height = second_.window().axes[1];
    const Activation& activation = second_.activation();
    const int64_t out_stride = filtered_.strides[3];
    const auto** rows = call.scratch<const void*>(rows_, strip.thread);
    const auto** weights = rows + height.size;
    WindowRow line = second_.window().row_arguments(as_volume(expanded_));
    line.rows = rows;
    line.weights = weights;
    line.in_stride = pixel_floats_;
    line.channels = strip.channels;
    line.epilogue = {.bias = call.optional(kDepthwiseBias) != nullptr
                                 ? call.input(kDepthwiseBias).as<float>() + strip.channel
                                 : nullptr,
                     .out_stride = out_stride,
                     .low = activation.low,
                     .high = activation.high};
    for (int64_t y = strip.begin; y < strip.end; ++y) {
      const TapRange taps = height.taps_inside(y);
      line.row_count = taps.end - taps.begin;
      for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
        rows[tap - taps.begin] = ring_row(strip, height.position(y, tap));
        weights[tap - taps.begin] =
            call.input(kDepthwiseWeight).as<float>() + tap * line.size * line.weight_stride + strip.channel;
      }
      float* results = out + (y - strip.begin) * filtered_.strides[2];
      line.epilogue.out = results;
      second_.depthwise()(line);
      if (activation.rest.bound())
        activation.finish(StridedSpan(results, DType::kFloat32), line.out_width, strip.channels, out_stride);
      if (call.outputs.size() > 1)
        sum_rows_(results, line.out_width, out_stride, row_sums(call, strip, y), strip.channels);
    }
  }

  void project(const Call& third, const Strip& strip, const float* filtered) const {
    const Tensor& out = third.output();
    const GemmTask task{0,
                        (strip.image * out.sizes[2] + strip.begin) * out.sizes[3],
                        (strip.end - strip.begin) * out.sizes[3],
                        0,
                        out.sizes[1],
                        table(third, strip),
                        strip.thread};
    for (int64_t i = 0; i < task.rows; ++i) task.table.slots[i] = filtered + i * filtered_.sizes[1];
    third_.multiply(third, task, out.as<float>() + task.first_row * third_.out_stride(), third_.out_stride());
  }

  RowTable table(const Call& call, const Strip& strip) const {
    return {call.scratch<const void*>(table_, strip.thread), table_rows_};
  }

  float* ring_row(const Strip& strip, int64_t y) const {
    return strip.ring + y % ring_rows_ * expanded_.sizes[3] * pixel_floats_;
  }

  float* row_sums(const Call& call, const Strip& strip, int64_t y) const {
    return call.scratch<float>(row_sums_) + (strip.image * filtered_.sizes[2] + y) * filtered_.sizes[1] +
           strip.channel;
  }

  void average(const Call& call, const Strip& strip) const {
    if (call.outputs.size() == 1) return;
    const Tensor& out = call.output();
    float* means = call.output(1).as<float>() + strip.image * out.sizes[1] + strip.channel;
    sum_rows_(row_sums(call, strip, 0), out.sizes[2], out.sizes[1], means, strip.channels);
    scale_(means, 1 / static_cast<float>(out.sizes[2] * out.sizes[3]), means, strip.channels);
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
  Conv third_;
  Tensor expanded_;
  Tensor filtered_;
  FunctionOf<micro::kSumRows> sum_rows_;
  FunctionOf<micro::kScale> scale_;
  bool projects_;
  bool is_by_strips_;
  bool projects_strips_ = false;
  int64_t blocks_;
  int64_t task_blocks_;
  int64_t block_channels_;
  int64_t pixel_floats_;
  int64_t strips_;
  int64_t ring_rows_;
  int64_t table_rows_;
  LastPrepared last_task_;
  Scratch expanded_place_;
  Scratch filtered_place_;
  Scratch rings_;
  Scratch table_;
  Scratch rows_;
  Scratch row_sums_;
};

}  // namespace

extern const Kernel kInvertedResidual = define<InvertedResidual>();

}  // namespace rushlight::kernels
