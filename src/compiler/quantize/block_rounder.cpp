#include "compiler/quantize/block_rounder.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"

namespace rushlight::compiler {
namespace {

using steps::kBlockDepth;
using steps::kBlockPanel;

/// The 4-bit levels lie closer together near zero, where most weights are. They reach further below zero than
/// above it, and a scale's sign puts a block's largest weight on that side.
constexpr std::array<int64_t, steps::kTableLevels> kUnevenLevels{-32, -26, -21, -16, -12, -9, -6, -3,
                                                                 0,   3,   6,   9,   13,  17, 22, 28};
constexpr float kLeastWeight = 0x1p-60f;

float inverse_or_zero(float x) { return std::abs(x) > kLeastWeight ? 1 / x : 0; }

}  // namespace

BlockRounder::BlockRounder(int bits)
    : bits_(bits),
      levels_(bits == 4 ? ir::Ints(kUnevenLevels.begin(), kUnevenLevels.end())
                        : ir::range(-(1 << (bits - 1)), 1 << (bits - 1))) {
  // Two products of -128 would overflow the sums of 16 bits that plain NEON makes.
  const int64_t least_code = bits == 8 ? 1 : 0;
  lowest_ = static_cast<float>(levels_[least_code]);
  for (int64_t half = 2 * levels_[least_code], code = least_code; half <= 2 * levels_[-1]; ++half) {
    if (code + 1 < levels_.size() && half >= levels_[code] + levels_[code + 1]) ++code;
    codes_.push_back(static_cast<uint8_t>(code));
    nearest_.push_back(static_cast<float>(levels_[code]));
  }
  last_half_step_ = static_cast<float>(codes_.size() - 1);
  ir::List<float> stretches{1};
  if (bits == 4) stretches = {0.88f, 0.92f, 0.96f, 1, 1.05f, 1.11f};
  if (bits == 6) stretches = {0.94f, 0.97f, 1};
  for (const float stretch : stretches) {
    candidates_.push_back(stretch * lowest_);
    if (bits < 8) candidates_.push_back(stretch * static_cast<float>(levels_[-1]));
  }
}

int BlockRounder::half_step_of(float number) const {
  const float steps = 2 * (number - lowest_);
  const float above = steps > 0 ? steps : 0;
  return static_cast<int>(above < last_half_step_ ? above : last_half_step_);
}

/// Each candidate gives codes, those give the scale with the least error, and the best of them wins.
BlockRounder::Row BlockRounder::choose_scales(const Row* block, const float* costs) const {
  Row largest{};
  for (int64_t k = 0; k < kBlockDepth; ++k) {
    for (int64_t c = 0; c < kBlockPanel; ++c)
      largest[c] = std::abs(block[k][c]) > std::abs(largest[c]) ? block[k][c] : largest[c];
  }
  std::array<Row, kBlockDepth> unit;
  for (int64_t c = 0; c < kBlockPanel; ++c) {
    const float inverse = inverse_or_zero(largest[c]);
    for (int64_t k = 0; k < kBlockDepth; ++k) unit[k][c] = block[k][c] * inverse;
  }
  Row scales{};
  Row gains{};
  for (const float candidate : candidates_) {
    Row products{};
    Row squares{};
    for (int64_t k = 0; k < kBlockDepth; ++k) {
      const float cost = costs != nullptr ? costs[k] : 1;
      std::array<int, kBlockPanel> steps;
      Row levels;
      for (int64_t c = 0; c < kBlockPanel; ++c) steps[c] = half_step_of(unit[k][c] * candidate);
      for (int64_t c = 0; c < kBlockPanel; ++c) levels[c] = nearest_[steps[c]];
      for (int64_t c = 0; c < kBlockPanel; ++c) {
        products[c] += cost * levels[c] * unit[k][c];
        squares[c] += cost * levels[c] * levels[c];
      }
    }
    for (int64_t c = 0; c < kBlockPanel; ++c) {
      if (products[c] * products[c] <= gains[c] * squares[c]) continue;
      gains[c] = products[c] * products[c] / squares[c];
      scales[c] = products[c] / squares[c] * largest[c];
    }
  }
  return scales;
}

void BlockRounder::put(int code, int64_t k, int64_t column, uint8_t* planes) const {
  const auto add = [&](int64_t plane, int bits) {
    planes[plane * steps::kPlaneBytes + 4 * column + k % 4] |= static_cast<uint8_t>(bits);
  };
  const int64_t quad = k / 4;
  if (bits_ == 4) return add(quad / 2, code << 4 * (quad % 2));
  if (bits_ == 8) return add(quad, code);
  if (quad % 4 < 3) return add(quad / 4 * 3 + quad % 4, code);
  for (int part = 0; part < 3; ++part) add(quad / 4 * 3 + part, (code >> 2 * part & 3) << 6);
}

BlockRounder::Powers BlockRounder::round_panel(std::span<const float> columns, int64_t depth,
                                               const ErrorFeedback* feedback, uint8_t* out) const {
  std::vector<Row> weights(depth);
  for (int64_t c = 0; c < std::ssize(columns) / depth; ++c) {
    for (int64_t k = 0; k < depth; ++k) weights[k][c] = columns[c * depth + k];
  }
  std::vector<Row> targets = weights;
  Powers powers;
  for (int64_t first = 0; first < depth; first += kBlockDepth, out += block_bytes()) {
    std::fill_n(out, block_bytes(), 0);
    Row scales = choose_scales(&targets[first], feedback != nullptr ? feedback->costs() + first : nullptr);
    Row inverses;
    for (int64_t c = 0; c < kBlockPanel; ++c) {
      const Bfloat16 stored = Bfloat16::from(scales[c]);
      out[2 * c] = static_cast<uint8_t>(stored.bits);
      out[2 * c + 1] = static_cast<uint8_t>(stored.bits >> 8);
      scales[c] = stored.widen();
      inverses[c] = inverse_or_zero(scales[c]);
    }
    for (int64_t k = first; k < first + kBlockDepth; ++k) {
      Row errors;
      for (int64_t c = 0; c < kBlockPanel; ++c) {
        const int step = half_step_of(targets[k][c] * inverses[c]);
        put(codes_[step], k - first, c, out + steps::kBlockScaleBytes);
        errors[c] = nearest_[step] * scales[c] - weights[k][c];
        powers.signal += static_cast<double>(weights[k][c]) * weights[k][c];
        powers.noise += static_cast<double>(errors[c]) * errors[c];
      }
      if (feedback == nullptr) continue;
      Row* later = &targets[k];
      for (const float share : feedback->shares(k)) {
        Row& target = *++later;
        for (int64_t c = 0; c < kBlockPanel; ++c) target[c] -= share * errors[c];
      }
    }
  }
  return powers;
}

}  // namespace rushlight::compiler
