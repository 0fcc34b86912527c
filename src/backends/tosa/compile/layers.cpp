#include "backends/tosa/compile/layers.h"

#include <numeric>

namespace rushlight::tosa {
namespace {

Ints channels_last(int64_t rank) { return Ints{0} + ir::range(2, rank) + Ints{1}; }

/// TOSA has no windows over one axis.
Ints as_image(const Ints& shape) { return shape.size() == 3 ? shape.replacing(2, {1, shape[2]}) : shape; }

struct Window {
  Ints stride{1, 1};
  Ints dilation{1, 1};
  Ints before{0, 0};
  Ints after{0, 0};

  static Window of(const ir::Node& node) {
    const auto read = [&](steps::Integers key, int64_t otherwise) {
      const Ints given = node.get(key);
      return given.size() == 1 ? Ints{otherwise, given[0]} : given;
    };
    return {read(steps::Windowed::kStride, 1), read(steps::Windowed::kDilation, 1),
            read(steps::Windowed::kPadBefore, 0), read(steps::Windowed::kPadAfter, 0)};
  }

  /// TOSA wants the last window to end where the padding does. Returns `x` without what no window reaches.
  Tensor fit(Builder& b, const Tensor& x, const Ints& size, const Ints& out) {
    Ints kept = x.shape;
    for (int64_t axis = 0; axis < size.size(); ++axis) {
      const int64_t reach =
          (out[2 + axis] - 1) * stride[axis] + (size[axis] - 1) * dilation[axis] + 1 - before[axis];
      if (reach < 1) unsupported("a window lies wholly in the padding");
      kept[2 + axis] = std::min(kept[2 + axis], reach);
      after[axis] = reach - kept[2 + axis];
      if (out[2 + axis] == 1) stride[axis] = 1;
    }
    return b.slice(x, Ints(x.rank(), 0), kept);
  }

  Ints padding(int64_t sign = 1) const {
    Ints amounts;
    for (int64_t axis = 0; axis < before.size(); ++axis)
      amounts = amounts + Ints{sign * before[axis], sign * after[axis]};
    return amounts;
  }
};

/// Of one group, or of all where each has one input channel.
Tensor convolve(Builder& b, const Layer& layer, const Window& window, const Ints& shape, bool is_transposed) {
  const Ints order = channels_last(shape.size());
  const Ints& size = layer.weight.shape;
  const int64_t channels = layer.x.shape[1];
  const bool is_depthwise = !is_transposed && size[1] != channels;
  const int64_t image = b.place(layer.x, order);
  const int64_t weight =
      is_depthwise ? b.place(layer.weight, {2, 3, 1, 0}, {size[2], size[3], channels, size[0] / channels})
                   : b.place(layer.weight, is_transposed ? Ints{1, 2, 3, 0} : order);
  const Ints inputs{image, weight, b.place(layer.bias), b.place(layer.zero_point, layer.x.type),
                    b.place(0, layer.weight.type)};
  const List<Field> accumulator{false, static_cast<int64_t>(layer.bias.type)};
  if (is_transposed)
    return b.emit("TRANSPOSE_CONV2D", inputs, layer.bias.type, shape, order,
                  List<Field>{window.padding(-1), window.stride} + accumulator);
  const std::string_view dense = shape.size() == 5 ? "CONV3D" : "CONV2D";
  return b.emit(is_depthwise ? "DEPTHWISE_CONV2D" : dense, inputs, layer.bias.type, shape, order,
                List<Field>{window.padding(), window.stride, window.dilation} + accumulator);
}

Tensor apply_convolution(Builder& b, const ir::Node& node, Layer layer) {
  const Ints shape = as_image(to_ints(node.outputs[0].shape));
  Window window = Window::of(node);
  layer.x = b.reshape(layer.x, as_image(layer.x.shape));
  layer.weight = b.reshape(layer.weight, as_image(layer.weight.shape));
  if (node.is(ir::kConvTranspose)) return layer.epilogue(convolve(b, layer, window, shape, true), 0);
  layer.x = window.fit(b, layer.x, layer.weight.shape.from(2), shape);

  const int64_t depth = layer.weight.shape[1];
  const int64_t groups = depth == 1 && shape.size() == 4 ? 1 : node.get(steps::Conv::kGroups);
  if (groups == 1) return layer.epilogue(convolve(b, layer, window, shape, false), 0);
  const int64_t outputs = shape[1] / groups;
  const auto one_group = [&](int64_t group) {
    const Layer part{b.slice(layer.x, 1, group * depth, depth), layer.zero_point,
                     b.slice(layer.weight, 0, group * outputs, outputs),
                     b.slice(layer.bias, 0, group * outputs, outputs), layer.epilogue};
    return layer.epilogue(convolve(b, part, window, shape.with(1, outputs), false), group * outputs);
  };
  return b.concat(ir::range(0, groups).map(one_group), 1);
}

/// A 1 x 1 convolution, whose pixels are the rows. The image is up to 8 wide, which suits NPUs.
Tensor apply_linear(Builder& b, const ir::Node& node, Layer layer) {
  const int64_t rows = ir::product(node.outputs[0].shape.before(-1)).constant();
  const int64_t width = std::gcd(rows, 8);
  const int64_t depth = layer.weight.shape[0];
  const int64_t outputs = layer.weight.shape[1];
  layer.x = Builder::permute(b.reshape(layer.x, {1, rows / width, width, depth}), {0, 3, 1, 2});
  layer.weight = b.reshape(Builder::permute(layer.weight, {1, 0}), {outputs, depth, 1, 1});
  const Tensor sums = convolve(b, layer, {}, {1, outputs, rows / width, width}, false);
  return Builder::permute(layer.epilogue(sums, 0), {0, 2, 3, 1});
}

}  // namespace

Element accumulator_of(Element type) {
  if (type == Element::kInt8) return Element::kInt32;
  return type == Element::kInt16 ? Element::kInt48 : type;
}

Tensor apply_layer(Builder& b, const ir::Node& node, const Layer& layer) {
  const Tensor y = node.is(ir::kMatmul) ? apply_linear(b, node, layer) : apply_convolution(b, node, layer);
  return b.reshape(y, to_ints(node.outputs[0].shape));
}

bool is_plain_transpose(const ir::Node& node, const Specification& specification) {
  const Window window = Window::of(node);
  const Ints size = as_image(to_ints(node.inputs[steps::Conv::kWeight].shape())).from(2);
  if (node.get(steps::Conv::kGroups) != 1 || window.dilation != Ints{1, 1}) return false;
  const ir::Node& source = node.inputs[0].node();
  const bool is_bytes = source.is(ir::kDequantize) && source.inputs[0].dtype() == DType::kInt8;
  if (specification.is_u55 && (!is_bytes || (window.stride != Ints{1, 1} && window.stride != Ints{2, 2})))
    return false;
  return std::ranges::all_of(Ints{0, 1}, [&](int64_t axis) {
    return std::max(window.before[axis], window.after[axis]) < size[axis];
  });
}

Tensor multiply_matrices(Builder& b, const Tensor& left, int64_t left_zero, const Tensor& right,
                         int64_t right_zero) {
  if (left.type != right.type) unsupported("TOSA multiplies only matrices of one type");
  const Ints shape = left.shape.with(-1, right.shape[-1]);
  const int64_t batch = count_of(right.shape.before(-2));
  const int64_t rows = count_of(shape.before(-1)) / batch;
  const Ints inputs{b.place(b.reshape(left, {batch, rows, left.shape[-1]})),
                    b.place(b.reshape(right, Ints{batch} + right.shape.from(-2))),
                    b.place(left_zero, left.type), b.place(right_zero, right.type)};
  return b.reshape(b.emit("MATMUL", inputs, accumulator_of(left.type), {batch, rows, shape[-1]}), shape);
}

double pool_factor(const ir::Node& node) {
  const auto divisor = static_cast<double>(node.get(steps::Pool::kDivisor));
  return divisor != 0 ? static_cast<double>(count_of(node.get(steps::Pool::kSize))) / divisor : 1;
}

Tensor pool(Builder& b, const ir::Node& node, const Tensor& given, int64_t zero_point) {
  if (!node.has(steps::Pool::kSize)) unsupported("TOSA has no pooling with windows of uneven size");
  if (node.outputs.size() > 1) unsupported("TOSA has no pooling that gives indices");
  Window window = Window::of(node);
  if (window.dilation != Ints{1, 1}) unsupported("TOSA has no pooling with dilation, or over three axes");
  const Ints shape = as_image(to_ints(node.outputs[0].shape));
  const Ints size = as_image(Ints{1, 1} + node.get(steps::Pool::kSize)).from(2);
  const bool is_mean = node.kind() == "mean";
  const Ints stated = window.after;
  Tensor x = window.fit(b, b.reshape(given, as_image(given.shape)), size, shape);
  const bool has_divisor = node.get(steps::Pool::kDivisor) != 0;
  if (is_mean && (node.get(steps::Pool::kCountPadding) || has_divisor)) {
    // TOSA never counts padding. What `ceil_mode` adds counts only under a divisor.
    Ints after = window.after;
    if (!has_divisor) after = {std::min(stated[0], after[0]), std::min(stated[1], after[1])};
    x = b.pad(x, Ints{0, 0} + window.before, Ints{0, 0} + after, Builder::scalar(zero_point, x.type));
    window.before = {0, 0};
    window.after = {window.after[0] - after[0], window.after[1] - after[1]};
  }
  Ints inputs{b.place(x, channels_last(4))};
  while (is_mean && inputs.size() < 3) inputs.push_back(b.place(zero_point, x.type));
  const Element accumulator = is_floating(x.type) ? Element::kFloat32 : Element::kInt32;
  const int64_t last = is_mean ? static_cast<int64_t>(accumulator) : kPropagateNan;
  return b.reshape(b.emit(is_mean ? "AVG_POOL2D" : "MAX_POOL2D", inputs, x.type, shape, channels_last(4),
                          {size, window.stride, window.padding(), last}),
                   to_ints(node.outputs[0].shape));
}

/// Output o lies at (o * denominator + offset) / numerator in the input.
std::optional<Resize> Resize::of(const ir::Node& node, const Specification& specification) {
  const List<double>& given = node.get(ir::Resizing::kFactors);
  const Ints in = as_image(to_ints(node.inputs[0].shape()));
  const Ints out = as_image(to_ints(node.outputs[0].shape));
  const bool align_corners = node.get(ir::Resizing::kAlignCorners);
  Resize resizing{.is_nearest = node.get(ir::Resizing::kMode).starts_with("nearest")};
  if (in.size() != 4 || given.size() != node.inputs[0].rank() - 2 ||
      node.get(ir::Resizing::kMode) == "cubic" || node.get(ir::Resizing::kAntialias))
    return std::nullopt;
  for (const int64_t axis : {-2, -1}) {
    const double factor = -axis <= given.size() && !align_corners ? given[axis] : 0;
    if (factor != 0 && factor * static_cast<double>(in[axis]) != static_cast<double>(out[axis]))
      return std::nullopt;
    // At other ratios, the nearest pixel depends on how PyTorch rounds.
    if (resizing.is_nearest && out[axis] % in[axis] != 0) return std::nullopt;
    // Vela lists bilinear resizing for the U55 too, but refuses it.
    if (specification.is_u55 && !(resizing.is_nearest && in[0] == 1 &&
                                  (out[axis] == 1 || Ints{2, 4, 8}.contains(out[axis] / in[axis]))))
      return std::nullopt;
    Ints terms = align_corners && in[axis] > 1 ? Ints{out[axis] - 1, in[axis] - 1, 0}
                                               : Ints{2 * out[axis], 2 * in[axis], in[axis] - out[axis]};
    const int64_t common = std::gcd(terms[0], std::gcd(terms[1], terms[2]));
    terms = terms.map([&](int64_t term) { return term / common; });
    const int64_t border = (out[axis] - 1) * terms[1] + terms[2] - (in[axis] - 1) * terms[0];
    if (terms[0] > 2048 || terms[0] > 256 * terms[1] || terms[1] >= 16 * terms[0] ||
        std::max(in[axis], out[axis]) >= 16384)
      return std::nullopt;
    resizing.scale = resizing.scale + terms.before(2);
    resizing.offset.push_back(terms[2]);
    resizing.border.push_back(border);
  }
  return resizing;
}

Tensor Resize::apply(Builder& b, const Tensor& x, const Ints& shape) const {
  const Ints inputs{b.place(b.reshape(x, as_image(x.shape)), channels_last(4)), b.place_shape(scale),
                    b.place_shape(offset), b.place_shape(border)};
  return b.reshape(b.emit("RESIZE", inputs, is_nearest ? x.type : accumulator_of(x.type), as_image(shape),
                          channels_last(4), {int64_t{is_nearest ? 1 : 2}}),
                   shape);
}

}  // namespace rushlight::tosa
