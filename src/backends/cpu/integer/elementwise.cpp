// Rules for a `quantize` of an elementwise function or a mean.

#include "backends/cpu/integer/integer.h"
#include "compiler/passes/expansions.h"

namespace rushlight::cpu {
namespace {

Values make_table(const Node& node) {
  const std::optional<Affine> affine = quantized_result(node);
  if (!affine || size_of(node.outputs[0].dtype) != 1) return {};
  const Node* source = compiler::sole_source(node.inputs[0]);
  if (source == nullptr || size_of(source->inputs[0].dtype()) != 1) return {};
  const Value bytes = source->inputs[0];
  const Value numbers = compiler::tabulate(
      node.inputs[0], dequantize(all_bytes(bytes.dtype()), source->inputs[steps::Conversion::kScale],
                                 source->inputs[steps::Conversion::kZeroPoint], Levels::of(*source)));
  return {emit_for(node.inputs[0].node(), kLookUp, {bytes, quantize(numbers, *affine, Levels::of(node))},
                   node.outputs[0])};
}

Values make_binary(const Node& node) {
  const Node* work = made_by(kBinary, node.inputs[0]);
  const std::optional<Affine> out = quantized_result(node);
  if (work == nullptr || !out) return {};
  const std::string& kind = work->kind();
  const std::optional<Quantized> a = quantized_source(work->inputs[0]);
  const std::optional<Quantized> b = quantized_source(work->inputs[1]);
  if (!a || !b || !List<std::string>{"add", "sub", "mul", "max", "min"}.contains(kind)) return {};
  const double b_factor = kind == "mul" ? 1.0 : (kind == "sub" ? -1.0 : 1.0) / out->scale;
  Attributes attributes = Levels::of(node).attributes();
  attributes = attributes +
               Attributes({{steps::WithKind::kKind, kind == "sub" ? "add" : kind},
                           {steps::IntegerBinary::kAScale, static_cast<double>(a->affine.scale) / out->scale},
                           {steps::IntegerBinary::kBScale, b->affine.scale * b_factor},
                           {steps::IntegerBinary::kAZeroPoint, a->affine.zero_point},
                           {steps::IntegerBinary::kBZeroPoint, b->affine.zero_point},
                           {steps::IntegerBinary::kZeroPoint, out->zero_point}});
  return {emit_for(*work, kIntegerBinary, {a->integers, b->integers}, node.outputs[0], attributes)};
}

Values make_mean(const Node& node) {
  const Node& work = node.inputs[0].node();
  const std::optional<Affine> out = quantized_result(node);
  if (!(work.is(kPool) || work.is(kReduce)) || work.kind() != "mean" || !out) return {};
  const std::optional<Quantized> x = quantized_source(work.inputs[0]);
  if (!x) return {};
  const Type& type = node.outputs[0];
  Attributes attributes = Levels::of(node).attributes();
  attributes = attributes + work.attributes +
               Attributes({{steps::IntegerPool::kScale, static_cast<double>(x->affine.scale) / out->scale},
                           {steps::IntegerPool::kXZeroPoint, x->affine.zero_point},
                           {steps::IntegerPool::kZeroPoint, out->zero_point}});
  if (work.is(kPool)) return {emit_for(work, kIntegerPool, {x->integers}, type, attributes)};

  // A mean is one window over the axes that it reduces. The last of the others stands for the channels.
  const Ints kept = all_axes(x->integers).filter([&](int64_t axis) { return type.shape[axis] != 1; });
  const Ints reduced = all_axes(x->integers).filter([&](int64_t axis) { return type.shape[axis] == 1; });
  const Value ordered = permute(x->integers, kept + reduced);
  const Shape channels = ordered.shape().before(kept.size());
  const Shape planes{product(channels.before(-1)), product(channels.from(-1))};
  // With two axes, it takes an image that lies either way round.
  const Shape sides = ordered.shape().from(kept.size());
  const Shape size{product(sides.before(-1)), product(sides.from(-1))};
  if (product(size).low() == 0) return {};
  attributes = attributes + Window{{1, 1}, {1, 1}, {0, 0}, {0, 0}}.attributes();
  attributes.set({steps::Pool::kSize, size});
  return {reshape(emit_for(work, kIntegerPool, {reshape(ordered, planes + size)},
                           {type.dtype, planes + Shape{1, 1}}, attributes),
                  type.shape)};
}

}  // namespace

List<Rule> elementwise_rules() {
  return {{"tabulate a function of bytes", &kQuantize, make_table},
          {"combine integers", &kQuantize, make_binary},
          {"average integers", &kQuantize, make_mean}};
}

}  // namespace rushlight::cpu
