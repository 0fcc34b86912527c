#pragma once

// What the float and the integer convolutions share.

#include "kernels/gemm_tasks.h"
#include "kernels/strided_span.h"
#include "kernels/window.h"

namespace rushlight::kernels {

/// Binds the window, and checks the output's size against it.
Status bind_convolution(Binding& binding, Window& window);

/// Gets results that have just been made, as a task of the layer's GEMM that has no table.
using FinishResults = FunctionRef<void(const GemmTask&)>;

/// About what a GEMM with this tile takes for a convolution, in multiply-adds at the peak rate. The other
/// methods are measured against it. No cost may depend on the number of threads, or the results would.
double gemm_cost(const GemmShape& shape, int64_t tile_columns);

/// How many columns at the peak rate these take. A narrow tile loads more than it multiplies.
double effective_columns(int64_t columns, int64_t tile_columns);

/// Whether to read each row of the window as one tap of several pixels, which needs the padding to be there.
bool is_stem(const Window& window, int64_t channels);

/// Reads each row of the window as one tap of several pixels, where those lie side by side in the input.
/// Short taps spend much of their time on pointers. Only the windows that reach into the padding are copied.
class WideTaps {
 public:
  /// For a channels-last volume, with all channels in one group.
  static bool suit(const Window& window, const Tensor& x);
  static GemmShape widened(GemmShape shape, const Window& window);

  void bind(Binding& binding, const Window& window, const Tensor& x, int64_t most_rows);
  /// As `locate_pixels`. The padding is a whole tap of it.
  void locate(const Call& call, const Window& window, const Tensor& x, const void* padding,
              const GemmTask& task) const;

 private:
  Scratch copies_;
};

/// The `kInputScale` and `kInputShift` of `steps::Conv`.
struct Normalization {
  bool is_used = false;
  std::array<float, steps::Conv::kMostScaledChannels> scale;
  std::array<float, steps::Conv::kMostScaledChannels> shift;

  Status bind(Binding& binding);
  float apply(uint8_t byte, int64_t channel) const {
    return static_cast<float>(byte) * scale[channel] + shift[channel];
  }
};

/// A channels-last copy of a convolution's input in scratch memory, optionally with its padding written out.
class StagedInput {
 public:
  /// Changes `window` to describe the copy, which may have more channels than `x`.
  Status bind(Binding& binding, const Tensor& x, Window& window, bool padded, int64_t channels,
              const Normalization& normalization = {});
  /// For a copy in bfloat16, of an even number of contiguous channels.
  Status bind_pairs(Binding& binding, const Tensor& x, Window& window);
  /// The padding is bytes of `filler`. Further channels hold anything.
  Tensor fill(const Call& call, const Tensor& x, uint8_t filler) const;

 private:
  void fill_pairs(const Call& call, const Tensor& x) const;
  void fill_row(const Tensor& x, StridedSpan from, StridedSpan to) const;

  Tensor volume_;
  Normalization normalization_;
  std::array<int64_t, kSpatialAxes> margin_{};
  Scratch place_;
  FunctionOf<micro::kInterleave> interleave_;
  FunctionOf<micro::kPairRows> pair_rows_;
};

/// Points each tap of a task's pixels at `channel` of its input pixel, or at `padding`.
void locate_pixels(const Window& window, const Tensor& x, int64_t channel, const void* padding,
                   const GemmTask& task);

Scratch reserve_depthwise_rows(Binding& binding, const Window& window);

/// Shares the output rows out among the threads. `finish` gets the arguments of each, all but the epilogue.
/// `weights` are [taps][channels].
void for_depthwise_rows(const Call& call, const Window& window, const Tensor& x, const void* weights,
                        Scratch scratch,
                        FunctionRef<void(WindowRow& line, OutputRow row, int thread)> finish);

}  // namespace rushlight::kernels
