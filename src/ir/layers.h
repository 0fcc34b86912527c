#pragma once

// The layers that stay whole, because kernels and accelerators have them.

#include "ir/graph.h"
#include "steps/batch.h"

namespace rushlight::ir {

/// PyTorch's `matmul`, for operands of any rank above 0.
inline constexpr const Primitive& kMatmul = kPrimitive<steps::Matmul>;
Value matmul(Value a, Value b);
/// `x @ weight.T + bias`. The bias may be null.
Value linear(Value x, Value weight, Value bias);

/// Has the inputs and the meaning of `steps::ExpertMatmul`. Its weights are constant, as [experts, columns,
/// depth]; or those of `steps::ExpertBlockMatmul`, if it has the attributes of that. Only the CPU has it.
inline constexpr Primitive kExperts{"experts"};

/// How a window moves over the axes after the batch and the channels. Each list has an entry for each of
/// them.
struct Window {
  Shape stride;
  Shape dilation;
  Shape before;
  Shape after;

  static Window of(const Node& node);
  Attributes attributes() const;
};

/// The weight is [O, C / groups, size...]. The bias may be null.
inline constexpr const Primitive& kConv = kPrimitive<steps::Conv>;
Value conv(Value x, Value weight, Value bias, const Window& window, const Size& groups);
/// Whether a convolution has one filter for each channel, which sees only that channel.
bool is_depthwise(const Node& node);

/// The weight is [C, O / groups, size...], and the window's padding crops the result.
Values decompose_conv_transpose(const Node& node);
inline constexpr Primitive kConvTranspose{.name = "conv_transpose", .decompose = decompose_conv_transpose};
Value conv_transpose(Value x, Value weight, Value bias, const Window& window, const Size& groups);

struct Pooling {
  std::string_view kind;  ///< "max" or "mean".
  bool with_indices = false;
  bool ceil_mode = false;
  bool count_padding = false;
  int64_t divisor = 0;
};

inline constexpr const Primitive& kPool = kPrimitive<steps::Pool>;
Values pool(Value x, const Shape& size, const Window& window, const Pooling& pooling);
Values adaptive_pool(Value x, const Shape& out_sizes, const Pooling& pooling);

/// Over the last axis. The weight and the bias may be null.
inline constexpr const Primitive& kNorm = kPrimitive<steps::Norm>;
Value norm(Value x, Value weight, Value bias, double epsilon, bool centered);

inline constexpr const Primitive& kSoftmax = kPrimitive<steps::Softmax>;
Value softmax(Value x, int64_t axis, bool logarithm = false);

// For the back ends that lack these two.
Value decompose_norm(const Node& node);
Value decompose_softmax(const Node& node);

struct Resizing {
  std::string_view mode;  ///< "nearest", "nearest_exact", "linear" or "cubic".
  bool align_corners = false;
  bool antialias = false;
  /// For each resized axis, the factor that the user gave, or 0.
  List<double> factors;

  static constexpr steps::Text kMode{"mode"};
  static constexpr steps::Flag kAlignCorners{"align_corners"};
  static constexpr steps::Flag kAntialias{"antialias"};
  static constexpr steps::Reals kFactors{"factors"};
};

/// Resizes the last axes.
Values decompose_resize(const Node& node);
inline constexpr Primitive kResize{.name = "resize", .decompose = decompose_resize};
Value resize(Value x, const Shape& sizes, const Resizing& resizing);

/// The weights of Keys' cubic kernel with the parameter `a`, at these distances.
Value cubic_weights(Value distance, double a);

/// PyTorch's `grid_sample`. It has the attributes of `steps::GridSample`, but any mode, rank and float type.
Values decompose_grid_sample(const Node& node);
inline constexpr Primitive kGridSample{.name = "grid_sampling", .decompose = decompose_grid_sample};
Value grid_sample(Value x, Value grid, std::string_view mode, std::string_view border, bool align_corners);

/// In PyTorch's layout. The biases and the projection may be null.
struct CellWeights {
  Value input;
  Value hidden;
  Value input_bias;
  Value hidden_bias;
  Value projection;
};

/// One layer in one direction over [time, batch, features]. `kind` is "lstm", "gru", "tanh" or "relu".
/// `state` is the hidden one and, for an LSTM, the cell's. Gives the last state and then the sequence.
/// Where `is_padding` [time, batch] is true, an LSTM's cell keeps its value. It may be null.
Values decompose_recurrent(const Node& node);
inline constexpr Primitive kRecurrent{.name = "recurrent", .decompose = decompose_recurrent};
Values recurrent(std::string_view kind, Value x, const Values& state, const CellWeights& weights,
                 Value is_padding);
struct RecurrentInputs {
  Value x;
  Value is_padding;
  CellWeights weights;
  Values state;

  /// The inputs of all times go through their weights and bias as one large product.
  Value projected() const;
};
RecurrentInputs recurrent_inputs(const Node& node);
/// The next state, from `x` after its input weights and bias.
Values recurrent_step(std::string_view kind, Value projected, const Values& state,
                      const CellWeights& weights);

inline constexpr const Primitive& kNms = kPrimitive<steps::Nms>;
inline constexpr const Primitive& kRoiAlign = kPrimitive<steps::RoiAlign>;

}  // namespace rushlight::ir
