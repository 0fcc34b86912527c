// Matmuls, convolutions and tables, as the GPU's steps take them.

#include "backends/cpu/rules.h"
#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/lower.h"

namespace rushlight::vulkan {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using enum steps::Layer::Input;

constexpr Primitive kGpuMatmul{"gpu_matmul", Role::kCompute, &LayerStep::kMatmul};
constexpr Primitive kGpuConv{"gpu_conv", Role::kCompute, &LayerStep::kConv};
constexpr Primitive kGpuDepthwise{"gpu_depthwise", Role::kCompute, &LayerStep::kDepthwise};

bool is_conv(const Node& node) { return node.is(kConv) || node.is(cpu::kPackedConv); }
bool is_matmul(const Node& node) {
  return node.is(kMatmul) || node.is(cpu::kPackedMatmul) || node.is(kBlockMatmul);
}

bool is_too_large(Value weight) {
  return weight.node().is_static && unexpanded(weight).type().bytes().constant() > kLargestBuffer;
}

Values split_columns(const Node& node) {
  if (node.is_static || !is_matmul(node) || node.is(kMatmul) || !is_too_large(node.inputs[kWeight]) ||
      node.inputs[kWeight].size(0) == 1)
    return {};
  const Value weight = node.inputs[kWeight];
  const Type& type = node.outputs[0];
  const int64_t panel = node.get(steps::Layer::kPanelWidth);
  const auto part = [&](const Size& first, const Size& end) {
    const Size columns = min(end * panel, type.shape[-1]) - first * panel;
    const Value bias = node.optional(kBias) ? slice(node.inputs[kBias], 0, first * panel, columns) : Value();
    return emit(*node.primitive, {node.inputs[kX], slice(weight, 0, first, end - first), bias},
                {type.dtype, type.shape.with(-1, columns)}, node.attributes);
  };
  const Size half = floor_div(weight.size(0), 2);
  return {concat({part(0, half), part(half, weight.size(0))}, -1)};
}

Values split_table(const Node& node) {
  if (node.is_static || !(node.is(kGather) || node.is(kBlockRows)) || !is_too_large(node.inputs[0]))
    return {};
  const Value table = node.inputs[0];
  const bool has_panels = node.is(kBlockRows);
  const int64_t axis = has_panels ? 0 : node.axis();
  if (table.size(axis) == 1) return {};
  const int64_t panel = has_panels ? steps::kBlockPanel : 1;
  const Size count = has_panels ? node.size(steps::BlockRows::kCount) : table.size(axis);
  const Size half = floor_div(table.size(axis), 2);
  const Value index = checked_index(unexpanded(node.inputs[1]), count);
  const auto part = [&](const Size& first, const Size& end, Value own) {
    const Attributes rows =
        has_panels ? Attributes{{steps::BlockRows::kCount, min(end * panel, count) - first * panel}}
                   : Attributes();
    return remake(node, {slice(table, axis, first, end - first), expand(own, node.inputs[1].shape())}, rows);
  };
  const Value is_first = index < half * panel;
  return {where(has_panels ? unsqueeze(is_first, 1) : is_first,
                part(0, half, minimum(index, half * panel - 1)),
                part(half, table.size(axis), maximum(index - half * panel, 0)))};
}

/// The `dequantize` before a layer, if a row of the layer's product has one scale.
const Node* integer_source(const Node& layer) {
  const Node* source = made_by(kDequantize, layer.inputs[kX]);
  if (source == nullptr || size_of(source->inputs[0].dtype()) > 2) return nullptr;
  const Shape& counts = source->inputs[steps::Conversion::kScale].shape();
  const Shape rows = layer.inputs[kX].shape().with(-1, 1);
  const auto fits = [&](int64_t axis) {
    return counts[axis] == 1 || (is_matmul(layer) && counts[axis] == rows[axis]);
  };
  return std::ranges::all_of(range(0, counts.size()), fits) ? source : nullptr;
}

Values lower_layer(const Node& node) {
  if (node.is_static || !(is_conv(node) || is_matmul(node))) return {};
  const Type& type = node.outputs[0];
  if (!is_float(type.dtype)) unsupported("the GPU has no product of integers");
  Values inputs = node.inputs.before(kBias);
  Attributes attributes = node.attributes;
  const Primitive* primitive = is_conv(node) ? &kGpuConv : &kGpuMatmul;
  if (const Value weight = inputs[kWeight]; node.is(cpu::kPackedConv)) {
    attributes.set({LayerStep::kTaps, weight.shape().before(-2).from(2)});
  } else if (node.is(kConv) && is_depthwise(node) && weight.size(-1).is_constant() &&
             weight.size(-1).constant() <= LayerStep::kWidestDepthwise) {
    primitive = &kGpuDepthwise;
  } else if (node.is(kConv)) {
    attributes.set({LayerStep::kTaps, weight.shape().from(2)});
    const Size groups = node.size(steps::Conv::kGroups);
    inputs[kWeight] = permute(reshape(weight, {groups, floor_div(weight.size(0), groups), weight.size(1),
                                               product(weight.shape().from(2))}),
                              {0, 3, 2, 1});
  }
  const Node* source = integer_source(node);
  if (source != nullptr)
    inputs = {source->inputs[0], inputs[kWeight],
              expand(source->inputs[steps::Conversion::kZeroPoint], inputs[kX].shape())};
  Value y = emit(*primitive, inputs, type, attributes);
  if (source != nullptr) y = y * source->inputs[steps::Conversion::kScale];
  return {node.optional(kBias) ? y + along(node.inputs[kBias], is_conv(node) ? 1 : -1, y.rank()) : y};
}

}  // namespace

List<Rule> weight_splitting() {
  return {{"halve a large layer", nullptr, split_columns}, {"halve a large table", nullptr, split_table}};
}

Rule layer_lowering() { return {"use the GPU's layer", nullptr, lower_layer}; }

void fuse_elementwise(Graph& partition) {
  cpu::Epilogues epilogues{.most_sides = LayerStep::kMostSides, .convert = true};
  for (const Primitive* layer : {&kGpuMatmul, &kGpuConv, &kGpuDepthwise})
    epilogues.layers[layer] = LayerStep::kFirstSide;
  cpu::fuse_elementwise(partition, epilogues);
}

}  // namespace rushlight::vulkan
