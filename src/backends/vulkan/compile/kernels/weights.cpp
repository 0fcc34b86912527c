#include "backends/vulkan/compile/kernels/weights.h"

#include "steps/integer.h"

namespace rushlight::vulkan {

using ir::range;
using Scaled = steps::WithScaledWeights;

Weights::Weights(Kernel& kernel, Accessor stored, Sizes sizes)
    : kernel_(kernel),
      stored_(std::move(stored)),
      sizes_(std::move(sizes)),
      panel_(kernel.get(steps::Layer::kPanelWidth)),
      bits_(kernel.get(kernel.has(Scaled::kWeightBits) ? Scaled::kWeightBits : steps::InBlocks::kBits)),
      headers_(kernel.get(Scaled::kWeightZeroPoints) ? 2 : 1),
      block_(sizes_.depth) {
  constexpr int64_t kShallow = 8;
  if (kernel.has(steps::InBlocks::kBits)) {
    block_ = steps::kBlockDepth;
    unit_depth = bits_ == 6 ? 4 * steps::kQuad : 32 / bits_;
  } else if (kernel.has(Scaled::kWeightBits)) {
    block_ = kernel.get(Scaled::kWeightBlock);
    unit_depth = 32 / bits_;
  } else if (divides(kLanes, block_)) {
    unit_depth = kLanes;
  } else if (panel_ != 0 && stored_.dtype == DType::kBfloat16) {
    unit_depth = 2;
  } else {
    unit_depth =
        block_.is_constant() && block_.constant() < kShallow ? std::max<int64_t>(block_.constant(), 1) : 1;
  }
  units_in_block = ceil_div(block_, unit_depth);
  units = block_ == sizes_.depth ? units_in_block : floor_div(sizes_.depth, block_) * units_in_block;
}

Scalar Weights::depth_of(Scalar unit, int64_t i) const {
  return (is_ragged() ? unit / units_in_block * block_ + unit % units_in_block * unit_depth
                      : unit * unit_depth) +
         i;
}

Scalar Weights::is_real(Scalar unit, int64_t i) const {
  return is_ragged() ? unit % units_in_block * unit_depth + i < block_ : Scalar(true);
}

Scalars Weights::load(const Columns& columns, Scalar unit, int64_t i) const {
  if (panel_ == 0) return load_plain(columns, unit, i);
  if (kernel_.has(steps::InBlocks::kBits)) return load_blocks(columns, unit, i);
  if (bits_ != 0) return load_scaled(columns, unit, i);
  if (stored_.dtype != DType::kBfloat16) return load_line(columns, depth_of(unit, i));
  const Scalars pairs = stored_.load(line(columns, unit * (unit_depth / 2) + i / 2), -1,
                                     columns.first % panel_ * 2, columns.count * 2);
  return range(0, columns.count).map([&](int64_t column) { return pairs[2 * column + i % 2]; });
}

Scalars Weights::load_plain(const Columns& columns, Scalar unit, int64_t i) const {
  const Scalar base =
      stored_.place(range(0, stored_.shape.size() - 2), columns.batch * sizes_.taps + columns.tap);
  if (stored_.strides[-2] != 1)
    return stored_.load(base + depth_of(unit, i) * stored_.strides[-2], -1, columns.first, columns.count);
  return range(0, columns.count).map([&](int64_t next) {
    const Scalar column = divides(columns.count, sizes_.columns)
                              ? columns.first + next
                              : least(columns.first + next, sizes_.columns - 1);
    return stored_.load(base + column * stored_.strides[-1], -2, depth_of(unit, 0), unit_depth)[i];
  });
}

/// The place of a line of the columns' panel.
Scalar Weights::line(const Columns& columns, Scalar number) const {
  const Scalar panel = columns.batch * ceil_div(sizes_.columns, panel_) + columns.first / panel_;
  return ((panel * sizes_.taps + columns.tap) * stored_.shape[-2] + number) * stored_.shape[-1];
}

Scalars Weights::load_line(const Columns& columns, Scalar number) const {
  return stored_.load(line(columns, number), -1, columns.first % panel_, columns.count);
}

Scalars Weights::load_header(const Columns& columns, Scalar block, int64_t number) const {
  return load_line(columns, block * (units_in_block + headers_) + number).map(from_bits);
}

Scalars Weights::load_codes(const Columns& columns, Scalar unit) const {
  return load_line(columns,
                   units == units_in_block ? unit + headers_ : unit + (unit / units_in_block + 1) * headers_);
}

Scalars Weights::load_scaled(const Columns& columns, Scalar unit, int64_t i) const {
  const Scalar block = units == units_in_block ? Scalar(0) : unit / units_in_block;
  const Scalars codes = load_codes(columns, unit);
  const Scalars scales = load_header(columns, block, 0);
  return range(0, columns.count).map([&](int64_t column) {
    const int64_t first_bit = i % steps::kQuad * 8 + i / steps::kQuad * 4;
    Scalar number = to_float(bits_ == 8 ? field(codes[column], first_bit, 8, true)
                                        : field(codes[column], first_bit, 4) - steps::kNibbleOffset);
    if (headers_ > 1) number = number - load_header(columns, block, 1)[column];
    return number * scales[column];
  });
}

Scalar Weights::level_of(Scalar code) const {
  if (bits_ != 4) return code - (1 << (bits_ - 1));
  // The table is the bytes of four words.
  std::array<uint32_t, 4> table{};
  for (int i = 0; const int64_t level : kernel_.get(steps::InBlocks::kLevels)) {
    table.at(i / 4) |= static_cast<uint32_t>(level & UINT8_MAX) << i % 4 * 8;
    ++i;
  }
  const Scalar is_even = equal(code & 4, 0);
  return field(where(code < 8, where(is_even, table[0], table[1]), where(is_even, table[2], table[3])),
               (code & 3) << 3, 8, true);
}

Scalars Weights::load_blocks(const Columns& columns, Scalar unit, int64_t i) const {
  constexpr int64_t kScaleWords = steps::kBlockScaleBytes / 4;
  const Scalar start =
      (columns.first / panel_ * stored_.shape[1] + unit / units_in_block) * floor_div(stored_.shape[2], 4);
  const Scalar first = columns.first % panel_;
  const auto plane = [&](Scalar number, int64_t column) {
    const int64_t together = std::min(columns.count, kLanes);
    return stored_.load_words(start + kScaleWords + number * panel_ + first + column / together * together,
                              together)[column % together];
  };
  const Scalars scales = stored_.load_words(start + first / 2, ceil_div(columns.count, 2));
  const Scalar first_plane = unit % units_in_block * (bits_ == 6 ? 3 : 1);
  const int64_t quad = i / steps::kQuad;
  const int64_t first_bit = i % steps::kQuad * 8;
  return range(0, columns.count).map([&](int64_t column) {
    Scalar code = 0;
    if (bits_ != 6) {
      code = field(plane(first_plane, column), first_bit + quad * 4, static_cast<int>(bits_));
    } else if (quad < 3) {
      code = field(plane(first_plane + quad, column), first_bit, 6);
    } else {
      for (int part = 0; part < 3; ++part)
        code = code | field(plane(first_plane + part, column), first_bit + 6, 2) << 2 * part;
    }
    const Scalar half = columns.count == 1 ? first % 2 : Scalar(column % 2);
    return to_float(level_of(code)) * from_bits(scales[column / 2] >> half * 16 << 16);
  });
}

bool Weights::allows_halves() const {
  return panel_ != 0 && stored_.dtype == DType::kFloat16 &&
         !kernel_.has(steps::WithArithmetic::kArithmetic) && unit_depth == kLanes;
}

Scalars Weights::load_halves(const Columns& columns, Scalar unit, int64_t i) const {
  return stored_
      .load_words((line(columns, depth_of(unit, i)) + columns.first % panel_) / 2, columns.count / 2)
      .map([](Scalar word) { return compute(spv::OpBitcast, Scalar::kTwoHalves, {word}); });
}

bool Weights::allows_dot_products() const {
  // The sum of a longer block could overflow.
  constexpr int64_t kLongestBlock = 1 << 15;
  return kernel_.has(Scaled::kWeightBits) && headers_ == 1 && !is_ragged() && block_.high() <= kLongestBlock;
}

// A nibble stays in the high half of its byte, where it has its sign, and so counts 16 times.
Scalars Weights::load_bytes(const Columns& columns, Scalar unit, int64_t i) const {
  return load_codes(columns, unit).map([&](Scalar word) {
    return bits_ == 8 ? word : ((word << (i == 0 ? 4 : 0)) & 0xF0F0F0F0U) ^ 0x80808080U;
  });
}

Scalars Weights::byte_scales(const Columns& columns, Scalar block) const {
  return load_header(columns, block, 0).map([this](Scalar scale) {
    return bits_ == 8 ? scale : scale * (1.0 / 16);
  });
}

}  // namespace rushlight::vulkan
