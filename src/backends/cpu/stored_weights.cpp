// All of it is operations on constants, which the writer computes into the file.

#include "backends/cpu/stored_weights.h"

#include <numeric>

#include "backends/cpu/rules.h"
#include "compiler/evaluate.h"

namespace rushlight::cpu {
namespace {

using steps::kNibbleOffset;
using steps::kQuad;

/// Weights as (numbers - zero point) * scale, where the last two may be null. All have one shape.
struct Narrow {
  Value numbers;
  Value scale;
  Value zero_point;

  bool is_whole() const { return numbers && !is_float(numbers.dtype()); }
};

/// Looks back through what made `x`. A rounding to 16 bits on the way is passed over if it
/// `may_skip_rounding`.
Narrow find_narrow(Value x, bool may_skip_rounding, int steps_left = 32) {
  const Node& node = x.node();
  if (steps_left == 0 || node.inputs.empty()) return {};
  const auto before = [&](Value input) { return find_narrow(input, may_skip_rounding, steps_left - 1); };
  const Value from = node.inputs[0];
  if (node.is(kConvert)) {
    if (from.dtype() == DType::kInt8 || from.dtype() == DType::kUint8) return {from};
    if (const Narrow found = may_skip_rounding ? before(from) : Narrow(); found.is_whole()) return found;
    return is_half(from.dtype()) && x.dtype() == DType::kFloat32 ? Narrow{from} : Narrow();
  }
  if (node.is(kDequantize)) {
    const Values spread = spread_scales(node);
    if (!spread.empty()) return before(spread[0]);
    const Value zero_point = node.inputs[steps::Conversion::kZeroPoint];
    return {from, node.inputs[steps::Conversion::kScale],
            literal_of(zero_point) == 0 ? Value() : to_float(zero_point)};
  }
  if (node.is(kBinary) && x.dtype() == DType::kFloat32 && (node.kind() == "mul" || node.kind() == "sub")) {
    const int64_t side = node.kind() == "mul" && from.node().is(kExpand) ? 1 : 0;
    const Narrow found = before(node.inputs[side]);
    const Value other = node.inputs[1 - side];
    if (!found.is_whole()) return {};
    if (node.kind() == "mul")
      return {found.numbers, found.scale ? found.scale * other : other, found.zero_point};
    return found.scale || found.zero_point ? Narrow() : Narrow{found.numbers, {}, other};
  }
  if (node.primitive->role != Role::kView || node.is(kBitcast)) return {};
  const Narrow found = before(from);
  const auto viewed = [&](Value each) {
    return each ? emit(*node.primitive, {each}, {each.dtype(), x.shape()}, node.attributes) : each;
  };
  return {viewed(found.numbers), viewed(found.scale), viewed(found.zero_point)};
}

/// Not if it would overflow one, or keep few bits of all.
bool suits_float16(Value weights) {
  constexpr double kLargest = 65504;
  constexpr double kTiny = 0x1p-10;
  return compiler::holds_everywhere(abs(weights) <= kLargest) &&
         !compiler::holds_everywhere(abs(weights) < kTiny);
}

/// The longest blocks, which divide `block`, along which no row of `x` changes.
int64_t constant_block(Value x, int64_t block) {
  const int64_t depth = x.size(1).constant();
  if (literal_of(x) || depth == 1) return block;
  const Bytes changes = compiler::evaluate(
      to_index(reduce("max", not_equal(slice(x, 1, 1, depth - 1), slice(x, 1, 0, depth - 1)), {0})));
  for (int64_t k = 1; const int64_t count : compiler::elements_of<int64_t>(changes)) {
    if (count != 0) block = std::gcd(block, k);
    ++k;
  }
  return block;
}

int64_t extreme(std::string_view kind, Value integers) {
  return compiler::elements_of<int64_t>(compiler::evaluate(to_index(reduce(kind, integers, {0, 1}))))[0];
}

/// Rows of a matrix that lies in panels.
Value take_from_panels(Value panels, Value index) {
  const Size& length = panels.size(1);
  const Size& width = panels.size(2);
  const Value row = unsqueeze(index, 1);
  return take(flatten(panels), 0,
              row + binary("floor_div", row, width) * (width * (length - 1)) + iota(length, 0, width));
}

}  // namespace

StoredWeights::StoredWeights(Value weights, Precision precision, Reader reader)
    : precision_(precision), shape_(weights.shape()), depth_(shape_[-1].constant()), codes_(weights) {
  constexpr int64_t kLeastNarrowDepth = 8;
  if (depth_ < kLeastNarrowDepth || (reader.takes_only_whole_words && depth_ % 2 != 0)) return;
  const Value matrix = flatten(weights, 0, -2);
  const Narrow found = find_narrow(matrix, precision != Precision::kFloat32);
  if (found.is_whole() && !reader.takes_only_whole_words &&
      keep_scaled(found.numbers, found.scale ? found.scale : full(matrix.shape(), 1, DType::kFloat32),
                  found.zero_point))
    return;
  const DType own = found.numbers && !found.is_whole() ? found.numbers.dtype() : DType::kFloat32;
  const DType wanted = precision == Precision::kBfloat16 ? DType::kBfloat16 : DType::kFloat16;
  if (own != DType::kFloat32 && (precision == Precision::kFloat32 || own == wanted)) {
    codes_ = found.numbers;
  } else if (precision == Precision::kBfloat16 ||
             (precision != Precision::kFloat32 && suits_float16(matrix))) {
    codes_ = convert(matrix, wanted);
  }
  // The wider panels of float16 would save nothing.
  if (codes_.dtype() == DType::kFloat16 && reader.columns <= steps::kPanel) codes_ = weights;
  dtype_ = codes_.dtype();
  if (dtype_ != DType::kBfloat16) return;
  const int64_t words = ceil_div(depth_, 2);
  codes_ = bitcast(reshape(fit(codes_, 1, 2 * words), {matrix.size(0), words, 2}), DType::kInt32);
}

bool StoredWeights::keep_scaled(Value numbers, Value scale, Value zero_point) {
  const int64_t least = extreme("min", numbers);
  const int64_t greatest = extreme("max", numbers);
  if (greatest - least > UINT8_MAX) return false;
  if (zero_point && compiler::holds_everywhere(equal(zero_point, 0))) zero_point = {};
  bits_ = greatest - least < 2 * kNibbleOffset ? 4 : 8;
  const int64_t half_range = int64_t{1} << (bits_ - 1);
  const int64_t shift = std::clamp<int64_t>(0, greatest - half_range + 1, least + half_range);
  if (shift != 0)
    zero_point = zero_point ? zero_point - shift : full(numbers.shape(), -shift, DType::kFloat32);
  block_ = constant_block(scale, zero_point ? constant_block(zero_point, depth_) : depth_);
  const int64_t words = ceil_div(block_ * bits_, 32);
  if (words + (zero_point ? 2 : 1) >= block_) return false;

  const Size& count = numbers.size(0);
  const int64_t blocks = depth_ / block_;
  const Value levels = convert(shift != 0 ? convert(numbers, DType::kInt32) - shift : numbers, DType::kInt8);
  Value bytes = fit(reshape(levels, {count, blocks, block_}), 2, words * 32 / bits_);
  if (bits_ == 4) {
    const Value nibbles =
        reshape(bitcast(bytes + kNibbleOffset, DType::kUint8), {count, blocks * words, 2, kQuad});
    bytes = pick(nibbles, 2, 0) + pick(nibbles, 2, 1) * 16;
  }
  dtype_ = DType::kInt32;
  codes_ = bitcast(reshape(bytes, {count, blocks * words, kQuad}), dtype_);
  scales_ = slice(scale, 1, 0, blocks, block_);
  if (zero_point) zero_points_ = slice(zero_point, 1, 0, blocks, block_);
  return true;
}

int64_t StoredWeights::panel() const { return dtype_ == DType::kFloat16 ? steps::kHalfPanel : steps::kPanel; }

Attributes StoredWeights::attributes() const {
  using Scaled = steps::WithScaledWeights;
  Attributes all{{steps::Layer::kPanelWidth, panel()}};
  if (dtype_ == DType::kFloat16 && precision_ != Precision::kFloat16)
    all.set({steps::WithArithmetic::kArithmetic, "float32"});
  if (dtype_ == DType::kBfloat16 && precision_ == Precision::kBfloat16)
    all.set({steps::WithArithmetic::kArithmetic, "bfloat16"});
  if (dtype_ != DType::kInt32) return all;
  return all + Attributes{{Scaled::kWeightBits, bits_},
                          {Scaled::kWeightBlock, block_},
                          {Scaled::kWeightZeroPoints, bool(zero_points_)}};
}

/// With each block's scale and zero point before it.
Value StoredWeights::rows() const {
  if (!scales_) return codes_;
  Values parts;
  for (const Value header : {scales_, zero_points_}) {
    if (header) parts.push_back(unsqueeze(bitcast(header, DType::kInt32), 2));
  }
  parts.push_back(reshape(codes_, scales_.shape() + Shape{floor_div(codes_.size(1), scales_.size(1))}));
  return flatten(concat(parts, 2), 1);
}

Value StoredWeights::packed(int64_t axis) const {
  const Value all = rows();
  const Value panels = in_panels(reshape(all, shape_.with(-1, all.size(-1))), axis, panel());
  return dtype_ == DType::kBfloat16 ? flatten(bitcast(panels, dtype_), -2) : panels;
}

Value StoredWeights::decode(Value codes, Value scales, Value zero_points) const {
  if (dtype_ == DType::kBfloat16) codes = slice(flatten(bitcast(codes, dtype_), 1), 1, 0, depth_);
  if (dtype_ != DType::kInt32) return convert(codes, DType::kFloat32);
  Value numbers = bitcast(codes, bits_ == 8 ? DType::kInt8 : DType::kUint8);
  if (bits_ == 4) numbers = stack({numbers & 15, binary("shift_right", numbers, 4)}, -2);
  const int64_t padded = ceil_div(block_ * bits_, 32) * 32 / bits_;
  numbers = to_float(slice(reshape(numbers, scales.shape() + Shape{padded}), 2, 0, block_));
  if (bits_ == 4) numbers = numbers - kNibbleOffset;
  if (zero_points) numbers = numbers - unsqueeze(zero_points, 2);
  return flatten(numbers * unsqueeze(scales, 2), 1);
}

Value StoredWeights::look_up(Value index, Tie tie) const {
  const auto taken = [&](Value x) { return x ? take(x, 0, index) : x; };
  if (tie == Tie::kNone) return decode(taken(codes_), taken(scales_), taken(zero_points_));
  index = checked_index(index, codes_.size(0));
  if (tie == Tie::kIntegerLayer && scales_) {
    // That layer fills its last panel with weights of zero, which in nibbles are eights.
    const int32_t zeros = bits_ == 4 ? static_cast<int32_t>(kNibbleOffset * 0x11111111U) : 0;
    const Size missing = floor_mod(-codes_.size(0), panel());
    const Value panels = in_panels(pad(codes_, {0, 0}, {missing, 0}, zeros), 0, panel());
    return decode(take_from_panels(panels, index), taken(scales_), taken(zero_points_));
  }
  const Value found = take_from_panels(in_panels(rows(), 0, panel()), index);
  if (!scales_) return decode(found, {}, {});
  const int64_t headers = zero_points_ ? 2 : 1;
  const Value blocks =
      reshape(found, {index.size(0), scales_.size(1), floor_div(found.size(1), scales_.size(1))});
  const auto header = [&](int64_t line) {
    return line < headers ? bitcast(pick(blocks, 2, line), DType::kFloat32) : Value();
  };
  return decode(slice(blocks, 2, headers, blocks.size(2) - headers), header(0), header(1));
}

}  // namespace rushlight::cpu
