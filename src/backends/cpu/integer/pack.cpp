#include "backends/cpu/integer/integer.h"

#include <numeric>

#include "compiler/evaluate.h"
#include "steps/octets.h"

namespace rushlight::cpu {
namespace {

using steps::kNibbleOffset;
using steps::kPanel;
using steps::kQuad;

/// The weights in rows, each of one output and one tap.
struct Rows {
  std::span<const int32_t> all;
  Ints shape;
  int32_t shift = 0;  ///< Taken from each weight as it is stored.

  int64_t depth() const { return shape[-1]; }
  int64_t count() const { return std::ssize(all) / depth(); }
  int64_t taps() const { return count() / shape[0] / shape[1]; }
  std::span<const int32_t> operator[](int64_t row) const { return all.subspan(row * depth(), depth()); }
};

int64_t largest_pair_sum(const Rows& rows) {
  int32_t largest = 0;
  for (int64_t row = 0; row < rows.count(); ++row) {
    const std::span<const int32_t> weights = rows[row];
    for (size_t k = 0; k + 1 < weights.size(); k += 2)
      largest = std::max(largest, std::abs(weights[k] + weights[k + 1] - 2 * rows.shift));
  }
  return largest;
}

bool has_safe_octets(const Rows& rows) {
  if (rows.depth() % steps::kOctet != 0 || rows.shift != 0) return false;
  for (size_t first = 0; first < rows.all.size(); first += steps::kOctet) {
    if (steps::largest_sum_in_octet<int32_t>(&rows.all[first]) > steps::kSafePairSum) return false;
  }
  return true;
}

Value sum_blocks(const Rows& rows, int64_t blocks) {
  const int64_t outputs = rows.count() / rows.taps();
  const int64_t length = rows.depth() / blocks;
  List<int32_t> sums(blocks * outputs);
  for (int64_t row = 0; row < rows.count(); ++row) {
    for (int64_t block = 0; block < blocks; ++block) {
      const std::span<const int32_t> weights = rows[row].subspan(block * length, length);
      sums[block * outputs + row / rows.taps()] +=
          static_cast<int32_t>(std::accumulate(weights.begin(), weights.end(), -length * rows.shift));
    }
  }
  return constant(std::move(sums), DType::kInt32, {blocks, outputs});
}

/// `store(line, k, weight)` puts a weight into the line of its run.
template <class T, class Store>
Value into_panels(const Rows& rows, DType dtype, int64_t run_depth, T padding, Store store) {
  const int64_t columns = rows.shape[1];
  const int64_t panels = ceil_div(columns, kPanel);
  const int64_t runs = ceil_div(rows.depth(), run_depth);
  const int64_t taps = rows.taps();
  const Shape shape = to_shape(rows.shape.with(1, panels).replacing(-1, {runs, kPanel, kQuad}));
  List<T> packed(product(shape).constant(), padding);
  for (int64_t row = 0; row < rows.count(); ++row) {
    const int64_t column = row / taps % columns;
    const int64_t panel = row / taps / columns * panels + column / kPanel;
    T* start = &packed[((panel * taps + row % taps) * runs * kPanel + column % kPanel) * kQuad];
    for (size_t k = 0; const int32_t weight : rows[row]) store(start, k++, weight - rows.shift);
  }
  return constant(std::move(packed), dtype, shape);
}

template <class T>
Value whole_panels(const Rows& rows, DType dtype) {
  return into_panels(rows, dtype, kQuad, T{0}, [](T* start, size_t k, int32_t weight) {
    start[k / kQuad * kQuad * kPanel + k % kQuad] = static_cast<T>(weight);
  });
}

Value nibble_panels(const Rows& rows) {
  constexpr uint8_t kTwoZeros = kNibbleOffset * 0x11;
  return into_panels(rows, DType::kUint8, 2 * kQuad, kTwoZeros, [](uint8_t* start, size_t k, int32_t weight) {
    const size_t at = k / (2 * kQuad) * kQuad * kPanel + k % kQuad;
    start[at] = static_cast<uint8_t>(start[at] + weight * (k / kQuad % 2 == 0 ? 1 : 16));
  });
}

}  // namespace

std::optional<PackedWeights> pack_integers(Value integers, int64_t blocks, bool is_depthwise) {
  const Bytes bytes = compiler::evaluate(integers);
  Rows rows{compiler::elements_of<int32_t>(bytes),
            integers.shape().map([](const Size& size) { return size.constant(); })};
  int32_t least = 0;
  int32_t greatest = 0;
  for (const int32_t weight : rows.all) {
    least = std::min(least, weight);
    greatest = std::max(greatest, weight);
  }
  if (least < INT16_MIN || greatest > INT16_MAX) return std::nullopt;
  const bool fits_bytes = greatest - least <= UINT8_MAX;
  if (fits_bytes) rows.shift = std::clamp(0, greatest - INT8_MAX, least - INT8_MIN);
  if (rows.shift > -INT8_MIN || rows.shift < -INT8_MAX) rows.shift = 0;
  const DType dtype =
      least - rows.shift >= INT8_MIN && greatest - rows.shift <= INT8_MAX ? DType::kInt8 : DType::kInt16;

  PackedWeights packed;
  if (rows.shift != 0) packed.attributes.set({steps::IntegerLayer::kWeightZeroPoint, -rows.shift});
  if (is_depthwise) {
    packed.weights = pick(convert(integers - rows.shift, dtype), -1, 0);
    return packed;
  }
  packed.attributes.set({steps::Layer::kPanelWidth, kPanel});
  if (dtype == DType::kInt16) {
    packed.weights = whole_panels<int16_t>(rows, dtype);
    return packed;
  }
  const bool fits_nibbles = least >= -kNibbleOffset && greatest < kNibbleOffset && rows.depth() > kQuad;
  if (fits_nibbles) packed.attributes.set({steps::IntegerLayer::kNibbles, true});
  packed.weights = fits_nibbles ? nibble_panels(rows) : whole_panels<int8_t>(rows, dtype);
  packed.sums = sum_blocks(rows, blocks);
  packed.attributes.set({steps::IntegerLayer::kPairSum, largest_pair_sum(rows)});
  if (has_safe_octets(rows)) packed.attributes.set({steps::IntegerLayer::kSafeOctets, true});
  return packed;
}

}  // namespace rushlight::cpu
