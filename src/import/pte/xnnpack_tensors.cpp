#include "import/pte/xnnpack_tensors.h"

#include "import/pte/values.h"
#include "ir/rewrite.h"
#include "ir/strides.h"

namespace rushlight::import::pte {
namespace {

using ir::Levels;
using ir::Shape;
using enum xnnpack::Element;

constexpr int64_t kNoTensor = UINT32_MAX;
constexpr int64_t kNibbleOffset = 8;

bool is_nibbles(xnnpack::Element element) { return element == Int4ByChannel || element == Int4ByBlock; }

DType dtype_of(xnnpack::Element element) {
  switch (element) {
    case Float32:
    case PackedFloat32: return DType::kFloat32;
    case Float16: return DType::kFloat16;
    case Bfloat16: return DType::kBfloat16;
    case Uint8: return DType::kUint8;
    case Int32:
    case Int32ByChannel:
    case PlainInt32: return DType::kInt32;
    default:
      if (element <= Invalid || element > Bfloat16)
        unsupported("it has a type of tensor that is newer than ExecuTorch 1.6");
      return DType::kInt8;
  }
}

}  // namespace

Value permuted(Value x, const ir::Ints& order) {
  const ir::Node* inner = made_by(ir::kPermute, x);
  if (inner == nullptr) return permute(x, order);
  return permute(inner->inputs[0], inner->get(ir::kPermutation).take(order));
}

Value before_permuting(const ir::Values& inputs, FunctionRef<Value(const ir::Values&)> function) {
  const int64_t rank = std::ranges::max(inputs, {}, &Value::rank).rank();
  const auto leader = std::ranges::find_if(
      inputs, [&](Value x) { return x.rank() == rank && x.node().is(ir::kPermute) && !x.node().is_static; });
  if (leader == inputs.end()) return function(inputs);
  const ir::Ints order = leader->node().get(ir::kPermutation);
  const auto unpermuted = [&](Value x) {
    if (x.count() == 1) return reshape(x, {});
    return permuted(reshape(x, Shape(rank - x.rank(), 1) + x.shape()), ir::inverse(order));
  };
  return permute(function(inputs.map(unpermuted)), order);
}

XnnpackTensors::XnnpackTensors(const File& file, const Bytes& payload) : file_(file), table_(payload) {
  if (part_of(payload, 4, 4).text() == "XH00") {
    table_ = part_of(payload, number_at<uint32_t>(payload, 10), number_at<uint32_t>(payload, 14));
    constants_ = part_of(payload, number_at<uint32_t>(payload, 18), number_at<uint64_t>(payload, 22));
  }
  const std::string_view identifier = part_of(table_, 4, 4).text();
  if (identifier != "XN00" && identifier != "XN01")
    unsupported("its format is not that of ExecuTorch 1.6 or older");
  if (table_.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      reinterpret_cast<uintptr_t>(table_.data()) % alignof(uint64_t) != 0)
    malformed("it is damaged");
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(table_.data()), table_.size());
  if (!xnnpack::VerifyGraphBuffer(verifier)) malformed("it is damaged");
  graph_ = xnnpack::GetGraph(table_.data());
  for (const xnnpack::Value* value : items(graph_->values())) {
    const xnnpack::Quantized* with_scales = value->content_as_Quantized();
    values_[present(with_scales != nullptr ? with_scales->tensor() : value->content_as_Tensor()).id()] =
        value;
  }
}

const xnnpack::Tensor& XnnpackTensors::tensor(int64_t id) const {
  if (!values_.contains(id)) malformed("it has no tensor {}", id);
  return quantized(id) != nullptr ? *quantized(id)->tensor() : *values_.at(id)->content_as_Tensor();
}

Bytes XnnpackTensors::constant_data(int64_t index) const {
  if (format::length_of(graph_->constants()) == 0) {
    const auto& bytes = present(item(graph_->old_constants(), index)->bytes());
    return {std::as_bytes(std::span(bytes.data(), bytes.size())), table_.owner};
  }
  const xnnpack::Constant& entry = *item(graph_->constants(), index);
  return format::length_of(entry.name()) > 0 ? file_.named(text_of(entry.name()))
                                             : part_of(constants_, entry.offset(), entry.bytes());
}

Value XnnpackTensors::constant(int64_t id) const {
  const xnnpack::Tensor& described = tensor(id);
  const ir::Ints sizes = items(described.sizes());
  if (!is_valid_shape(sizes)) malformed("a tensor is too large");
  const Shape shape = to_shape(sizes);
  const Bytes data = constant_data(described.constant());
  if (!is_nibbles(described.element())) return constant_from(data, {dtype_of(described.element()), shape});
  const Value pairs = constant_from(data, {DType::kUint8, shape.with(-1, ceil_div(shape[-1], 2))});
  const Value halves = flatten(ir::stack({pairs & 15, binary("shift_right", pairs, 4)}, -1), -2);
  return convert(slice(halves, -1, 0, shape[-1]), DType::kInt8) - kNibbleOffset;
}

Value XnnpackTensors::to_floats(int64_t id, Value stored) const {
  const xnnpack::Quantized* described = quantized(id);
  if (described == nullptr) return is_half(stored.dtype()) ? convert(stored, DType::kFloat32) : stored;
  const Levels levels = is_nibbles(tensor(id).element())
                            ? Levels{DType::kInt8, -kNibbleOffset, kNibbleOffset - 1}
                            : Levels::all_of(stored.dtype());
  if (const xnnpack::ByTensor* one = described->scales_as_ByTensor())
    return dequantize(stored, {one->scale(), one->zero_point()}, levels);
  const auto apply = [&](const auto& scales, DType dtype, const Shape& counts) {
    const Bytes inline_scales = Bytes::holding(items(scales.scales()));
    if (scales.constant() == 0)
      return dequantize(stored, constant_from(inline_scales, {DType::kFloat32, counts}), 0, levels);
    return dequantize(stored, constant_from(constant_data(scales.constant()), {dtype, counts}), 0, levels);
  };
  const Shape ones(stored.rank(), 1);
  if (const xnnpack::ByChannel* scales = described->scales_as_ByChannel())
    return apply(*scales, DType::kFloat32, ones.with(scales->axis(), stored.size(scales->axis())));
  const xnnpack::ByBlock& scales = present(described->scales_as_ByBlock());
  return apply(scales, DType::kBfloat16,
               stored.shape().with(-1, floor_div(stored.size(-1), std::max(scales.block_size(), 1))));
}

Value XnnpackTensors::read(int64_t id) {
  if (id == kNoTensor) return {};
  if (!floats_.contains(id)) {
    if (tensor(id).constant() == 0) malformed("it reads tensor {} before it is written", id);
    floats_[id] = to_floats(id, constant(id));
  }
  return floats_.at(id);
}

void XnnpackTensors::write(int64_t id, Value floats) {
  const DType dtype = dtype_of(tensor(id).element());
  const xnnpack::Quantized* described = quantized(id);
  if (const xnnpack::Dynamic* dynamic = described != nullptr ? described->scales_as_Dynamic() : nullptr) {
    const Value rows =
        flatten(floats, -std::clamp<int64_t>(dynamic->row_axes(), 1, std::max<int64_t>(floats.rank(), 1)));
    const ir::Values chosen = choose_scale(rows, {}, false, std::numeric_limits<float>::min());
    floats_[id] = reshape(dequantize(quantize(rows, chosen[0], chosen[1], {}), chosen[0], chosen[1], {}),
                          floats.shape());
    return;
  }
  const auto stored_from = [&](const ir::Values& x) {
    if (described == nullptr) return convert(x[0], dtype);
    const xnnpack::ByTensor& one = present(described->scales_as_ByTensor());
    return quantize(x[0], {one.scale(), one.zero_point()}, Levels::all_of(dtype));
  };
  set_input(
      id, described == nullptr && floats.dtype() == dtype ? floats : before_permuting({floats}, stored_from));
}

void XnnpackTensors::set_input(int64_t id, Value stored) {
  const bool is_floats = stored.dtype() == DType::kFloat32;
  if (tensor(id).element() == DynamicInt8 && is_floats) return write(id, stored);
  stored_[id] = stored;
  const auto widen = [&](const ir::Values& x) { return to_floats(id, x[0]); };
  floats_[id] = is_floats ? stored : before_permuting({stored}, widen);
}

Value XnnpackTensors::output(int64_t id) const {
  if (!stored_.contains(id)) malformed("it never writes its output {}", id);
  return stored_.at(id);
}

}  // namespace rushlight::import::pte
