// A camera gives bytes, which a model converts, scales and shifts before its first layer.

#include <cmath>

#include "backends/cpu/rules.h"
#include "compiler/evaluate.h"

namespace rushlight::cpu {
namespace {

/// bytes * scale + shift, with a number for each channel.
struct Image {
  Value bytes;
  List<double> scale;
  List<double> shift;
};

/// The numbers of a constant that varies only along `axis`, or none.
List<double> channel_numbers(Value x, int64_t axis) {
  const Value vector = x.node().is_static ? as_channel_vector(x, axis) : Value();
  if (!vector) return {};
  const Bytes bytes = compiler::evaluate(convert(vector, DType::kFloat64));
  const std::span<const double> numbers = compiler::elements_of<double>(bytes);
  return {numbers.begin(), numbers.end()};
}

std::optional<Image> apply(const Node& node, Image image, const List<double>& numbers, bool is_image_first) {
  const std::string& kind = node.kind();
  for (int64_t c = 0; c < numbers.size(); ++c) {
    const bool scales = kind == "mul" || (kind == "div" && is_image_first);
    if (!scales && kind != "add" && !(kind == "sub" && is_image_first)) return std::nullopt;
    const double factor = !scales ? 1 : kind == "mul" ? numbers[c] : 1 / numbers[c];
    image.scale[c] *= factor;
    image.shift[c] = image.shift[c] * factor + (scales ? 0 : kind == "add" ? numbers[c] : -numbers[c]);
    if (!std::isfinite(static_cast<float>(image.scale[c] + image.shift[c]))) return std::nullopt;
  }
  return numbers.empty() ? std::nullopt : std::optional(image);
}

/// `axis` is that of the channels.
std::optional<Image> trace(Value x, int64_t axis) {
  const Node& node = x.node();
  if (x.dtype() != DType::kFloat32 || node.is_static) return std::nullopt;
  if (node.is(kConvert) && node.inputs[0].dtype() == DType::kUint8)
    return Image{node.inputs[0], List<double>(x.size(axis).constant(), 1),
                 List<double>(x.size(axis).constant(), 0)};
  if (node.is(kPermute) ||
      (node.is(kReshape) && x.shape() == Shape{1} + node.inputs[0].shape() && axis > 0)) {
    std::optional<Image> image =
        trace(node.inputs[0], node.is(kPermute) ? node.get(kPermutation)[axis] : axis - 1);
    if (image)
      image->bytes = node.is(kPermute) ? permute(image->bytes, node.get(kPermutation))
                                       : reshape(image->bytes, x.shape());
    return image;
  }
  if (!node.is(kBinary)) return std::nullopt;
  const bool is_image_first = node.inputs[1].node().is_static;
  const std::optional<Image> image = trace(node.inputs[is_image_first ? 0 : 1], axis);
  if (!image) return std::nullopt;
  return apply(node, *image, channel_numbers(node.inputs[is_image_first ? 1 : 0], axis), is_image_first);
}

Values take_normalization(const Node& node) {
  const Size& channels = node.inputs[0].size(1);
  if (node.optional(steps::Conv::kGate) || !channels.is_constant() ||
      channels.constant() > steps::Conv::kMostScaledChannels || channels == 0)
    return {};
  const std::optional<Image> image = trace(node.inputs[0], 1);
  if (!image) return {};
  return {remake(node, node.inputs.with(0, image->bytes),
                 {{steps::Conv::kInputScale, image->scale}, {steps::Conv::kInputShift, image->shift}})};
}

}  // namespace

List<Rule> normalization_fusions() {
  return {{"let a convolution normalize its image", &kConv, take_normalization},
          {"let a packed convolution normalize its image", &kPackedConv, take_normalization}};
}

}  // namespace rushlight::cpu
