// Rules for a `quantize` of an elementwise function or a mean.

#include "backends/cpu/integer/integer.h"
#include "compiler/passes/tabulate.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// It keeps the origin of the node that does the work.
Value replace(const Node& work, const Primitive& primitive, const Values& inputs, const Type& type,
              const Attributes& attributes = {}) {
  const Value result = emit(primitive, inputs, type, attributes);
  result.node().origin = work.origin;
  return result;
}

Values make_table(const Node& node) {
  const std::optional<Affine> affine = quantized_result(node);
  if (!affine || size_of(node.outputs[0].dtype) != 1) return {};
  const Node* source = sole_source(node.inputs[0]);
  if (source == nullptr || size_of(source->inputs[0].dtype()) != 1) return {};
  const Value bytes = source->inputs[0];
  const Value numbers = tabulate(node.inputs[0], dequantize(all_bytes(bytes.dtype()), source->inputs[1],
                                                            source->inputs[2], Levels::of(*source)));
  return {replace(node.inputs[0].node(), kLookUp, {bytes, quantize(numbers, *affine, Levels::of(node))},
                  node.outputs[0])};
}

Values make_binary(const Node& node) {
  const Node* work = made_by(kBinary, node.inputs[0]);
  const std::optional<Affine> out = quantized_result(node);
  if (work == nullptr || !out) return {};
  const std::string& kind = work->text("kind");
  const std::optional<Quantized> a = quantized_source(work->inputs[0]);
  const std::optional<Quantized> b = quantized_source(work->inputs[1]);
  if (!a || !b || !List<std::string>{"add", "sub", "mul", "max", "min"}.contains(kind)) return {};
  const double b_factor = kind == "mul" ? 1.0 : (kind == "sub" ? -1.0 : 1.0) / out->scale;
  Attributes attributes = Levels::of(node).attributes();
  attributes.insert({{"kind", kind == "sub" ? "add" : kind},
                     {"a_scale", static_cast<double>(a->affine.scale) / out->scale},
                     {"b_scale", b->affine.scale * b_factor},
                     {"a_zero_point", a->affine.zero_point},
                     {"b_zero_point", b->affine.zero_point},
                     {"zero_point", out->zero_point}});
  return {replace(*work, kIntegerBinary, {a->integers, b->integers}, node.outputs[0], attributes)};
}

Values make_mean(const Node& node) {
  const Node& work = node.inputs[0].node();
  const std::optional<Affine> out = quantized_result(node);
  if (!(work.is(kPool) || work.is(kReduce)) || work.text("kind") != "mean" || !out) return {};
  const std::optional<Quantized> x = quantized_source(work.inputs[0]);
  if (!x) return {};
  const Type& type = node.outputs[0];
  Attributes attributes = Levels::of(node).attributes();
  attributes.insert(work.attributes.begin(), work.attributes.end());
  attributes.insert({{"scale", static_cast<double>(x->affine.scale) / out->scale},
                     {"x_zero_point", x->affine.zero_point},
                     {"zero_point", out->zero_point}});
  if (work.is(kPool)) return {replace(work, kIntegerPool, {x->integers}, type, attributes)};

  // A mean is one window over the axes that it reduces. The last of the others stands for the channels.
  Ints kept;
  Ints reduced;
  for (const int64_t axis : all_axes(x->integers)) (type.shape[axis] == 1 ? reduced : kept).push_back(axis);
  const Value ordered = permute(x->integers, kept + reduced);
  const Shape channels = ordered.shape().before(kept.size());
  const Shape planes{product(channels.before(-1)), product(channels.from(-1))};
  const Shape size{product(ordered.shape().from(kept.size()))};
  if (size[0].low() == 0) return {};
  attributes.merge(Window{{1}, {1}, {0}, {0}}.attributes());
  attributes["size"] = size;
  return {reshape(replace(work, kIntegerPool, {reshape(ordered, planes + size)},
                          {type.dtype, planes + Shape{1}}, attributes),
                  type.shape)};
}

}  // namespace

List<Rule> elementwise_rules() {
  return {{"tabulate a function of bytes", &kQuantize, make_table},
          {"combine integers", &kQuantize, make_binary},
          {"average integers", &kQuantize, make_mean}};
}

}  // namespace rushlight::compiler
