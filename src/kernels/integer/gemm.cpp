#include "kernels/integer/gemm.h"

#include <cstring>
#include <numeric>

namespace rushlight::kernels {
namespace {

using Step = steps::IntegerLayer;

constexpr int64_t kGenericColumns = LayerResults::kMostApplied;
constexpr int64_t kChunk = 256;
// Every tile of a task reads a block of weights, which should stay in the second-level cache beside the next.
constexpr int64_t kCachedWeightBytes = 320 << 10;

template <class Body>
void with_narrow_type(DType dtype, Body body) {
  if (dtype == DType::kInt8) return body(int8_t{});
  if (dtype == DType::kUint8) return body(uint8_t{});
  if (dtype == DType::kInt16) return body(int16_t{});
  return body(uint16_t{});
}

void sum_columns(const IntegerBlock& block, int32_t* sums) {
  for (int64_t column = 0; column < block.columns; ++column) {
    sums[column] = 0;
    for (int64_t tap = 0; tap < block.taps; ++tap) {
      const int8_t* quad = block.weights + column / kPanel * block.panel_stride +
                           tap * block.weights_tap_stride + column % kPanel * kQuad;
      for (int64_t i = 0; i < block.quads; ++i, quad += kPanel * kQuad)
        sums[column] = std::accumulate(quad, quad + kQuad, sums[column]);
    }
  }
}

}  // namespace

struct IntegerGemm::Task : GemmTask {
  const Call& call;
  LayerOffsets at;
  Rows per_row;
  bool has_row_scales;
};

Status IntegerGemm::bind(Binding& binding, const GemmShape& shape, const IntegerWeights& weights, int axis) {
  const DType x_type = binding.input(Step::kX).dtype;
  const DType weight_type = weights.nibbles ? DType::kInt8 : binding.input(Step::kWeight).dtype;
  RL_EXPECT(is_narrow(x_type) && is_narrow(weight_type));
  shape_ = shape;
  weights_ = weights;
  RL_TRY(bind_level(binding, Step::kXZeroPoint, x_type, zero_point_));
  RL_TRY(bind_level(binding, Step::kWeightZeroPoint, weight_type, weight_zero_point_));
  RL_TRY(results_.bind(binding, axis, shape.out_stride, shape.residual_stride));
  RL_EXPECT(shape.depth > 0 && shape.depth % results_.blocks() == 0);
  block_depth_ = shape.depth / results_.blocks();
  weight_shift_ = weight_type == DType::kUint8 ? -INT8_MIN : 0;
  const int64_t pair_sum = binding.get(Step::kPairSum);
  microkernel_ = binding.microkernels.find(micro::kSafePairGemm, micro::kBytes);
  has_safe_pairs_ =
      microkernel_.function != nullptr && pair_sum <= microkernel_.packing.pair_sum && weight_shift_ == 0;
  if (!has_safe_pairs_) microkernel_ = binding.microkernels.find(micro::kIntegerGemm, micro::kBytes);
  if (binding.get(Step::kSafeOctets) && !kIsSmallBuild && has_safe_pairs_ &&
      block_depth_ % (2 * kQuad) == 0) {
    const auto by_octets = binding.microkernels.find(micro::kSafeOctetGemm, micro::kBytes);
    if (by_octets.function != nullptr) microkernel_ = by_octets;
  }
  if (binding.output().element_count() == 0) return {};

  const bool fits_microkernel = x_type == DType::kUint8 && size_of(weight_type) == 1 &&
                                results_.fits_microkernel() && shape.taps <= kMostExactDepth / block_depth_ &&
                                (results_.blocks() == 1 || block_depth_ % kQuad == 0);
  if (!fits_microkernel) microkernel_ = {};
  const bool is_generic = microkernel_.function == nullptr;
  tile_columns_ = is_generic ? kGenericColumns : round_up(microkernel_.tile.columns, kPanel);
  tasks_.bind(binding, shape, is_generic ? 1 : microkernel_.tile.rows, tile_columns_, size_of(x_type));
  // The sums of one tile's columns, and then the three arrays of `Rows`.
  rows_ = binding.reserve_per_thread((tile_columns_ + 3 * tasks_.most_rows()) * int64_t{sizeof(float)});
  if (is_generic) {
    panels_ =
        binding.reserve_per_thread(Checked(shape.taps) * block_depth_ * kGenericColumns * sizeof(double));
    return {};
  }
  tap_bytes_ = round_up(shape.depth, 2 * kQuad) * kPanel;
  reads_stored_panels_ =
      weights.is_standard() && weight_shift_ == 0 && binding.optional(Step::kWeightSums) != nullptr;
  if (!reads_stored_panels_ || weights.nibbles)
    panels_ = binding.reserve_per_thread(Checked(shape.taps) * tap_bytes_ * (tile_columns_ / kPanel));
  if (const int64_t multiple = microkernel_.packing.repacked_depth; multiple != 0)
    repacked_ = binding.reserve_per_thread(Checked(shape.taps) * round_up(block_depth_, multiple) * kPanel);
  part_quads_ = !kIsSmallBuild && shape.taps * block_depth_ * tile_columns_ > kCachedWeightBytes
                    ? kCachedWeightBytes / kQuad / tile_columns_
                    : 0;
  if (part_quads_ != 0)
    carried_ = binding.reserve_per_thread(Checked(tasks_.most_rows()) * microkernel_.tile.columns *
                                          sizeof(uint32_t));
  if (shape.depth % kQuad != 0)
    padded_rows_ =
        binding.reserve_per_thread(Checked(tasks_.most_rows()) * shape.taps * round_up(shape.depth, kQuad));
  return {};
}

void IntegerGemm::run(const Call& call, Locate locate) const {
  tasks_.run(call, shape_, [&](const GemmTask& part) {
    auto* numbers = call.scratch<uint32_t>(rows_, part.thread) + tile_columns_;
    const Rows rows{reinterpret_cast<float*>(numbers), numbers + part.rows, numbers + 2 * part.rows};
    const Task task{part, call, locate(part, rows), rows,
                    call.optional(steps::IntegerMatmul::kRowScale) != nullptr};
    if (microkernel_.function != nullptr) {
      run_microkernel(task);
    } else {
      run_generic(task);
    }
    results_.finish(call, offsets(task, task.first_column), task.rows, task.columns);
  });
}

LayerOffsets IntegerGemm::offsets(const Task& task, int64_t column) const {
  return {task.at.weight + weights_.layout.column_offset(column), task.at.channel + column,
          task.at.residual + task.first_row * shape_.residual_stride + column,
          task.at.out + task.first_row * shape_.out_stride + column};
}

void IntegerGemm::run_microkernel(const Task& task) const {
  const WeightLayout& layout = weights_.layout;
  const bool needs_row_terms = weight_zero_point_ != weight_shift_;
  const bool is_in_place = reads_stored_panels_ && !weights_.nibbles;
  if (shape_.depth % kQuad != 0) pad_rows(task);
  if (needs_row_terms && !task.has_row_scales) {
    std::fill_n(task.per_row.scales, task.rows, 1.0f);
    std::fill_n(task.per_row.zero_points, task.rows, zero_point_);
  }
  if (task.has_row_scales) std::fill_n(task.per_row.terms, task.rows, 0);

  auto* panels = task.call.scratch<int8_t>(panels_, task.thread);
  auto* sums = task.call.scratch<int32_t>(rows_, task.thread);
  IntegerBlock block{.rows = task.table.slots,
                     .row_count = task.rows,
                     .taps = shape_.taps,
                     .tap_stride = task.table.tap_stride,
                     .quads = ceil_div(block_depth_, kQuad),
                     .weights_tap_stride = is_in_place ? layout.tap_stride : tap_bytes_,
                     .panel_stride = is_in_place ? layout.panel_stride : shape_.taps * tap_bytes_,
                     .column_sums = sums,
                     .repacked = task.call.scratch<int8_t>(repacked_, task.thread),
                     .zero_point = static_cast<uint32_t>(zero_point_),
                     .row_zero_points = task.per_row.zero_points,
                     .row_terms = task.per_row.terms,
                     .row_scales = task.has_row_scales || needs_row_terms ? task.per_row.scales : nullptr};
  const int64_t end = task.first_column + task.columns;
  const int64_t tile_width = microkernel_.tile.columns;
  for (int64_t column = task.first_column, columns = 0; column < end; column += columns) {
    columns = next_block_columns(end - column, tile_columns_);
    const auto* stored = task.call.input(Step::kWeight).as<int8_t>() + task.at.weight;
    const int8_t* weights = is_in_place ? stored + column / kPanel * layout.panel_stride : panels;
    const int8_t* next = reads_stored_panels_ && column + columns < shape_.columns
                             ? stored + (column + columns) / kPanel * layout.panel_stride
                             : weights;
    if (!reads_stored_panels_) {
      pack(task, column, columns, panels);
    } else if (weights_.nibbles) {
      unpack_nibbles(reinterpret_cast<const uint8_t*>(stored) + layout.column_offset(column), columns,
                     panels);
    }
    for (int64_t number = 0; number < results_.blocks(); ++number) {
      block.offset = number * block_depth_;
      if (needs_row_terms && (column == task.first_column || results_.blocks() > 1)) sum_rows(task, number);
      for (int64_t done = 0; done < columns; done += tile_width) {
        const LayerOffsets at = offsets(task, column + done);
        block.columns = std::min(tile_width, columns - done);
        block.weights = weights + block.offset * kPanel + done * kQuad;
        block.prefetch = next;
        block.epilogue = results_.epilogue(task.call, at, number);
        if (reads_stored_panels_) {
          const Tensor& given = task.call.input(Step::kWeightSums);
          std::copy_n(given.as<int32_t>() + number * given.sizes[1] + at.channel, block.columns, sums);
        } else {
          sum_columns(block, sums);
        }
        if (kIsSmallBuild || part_quads_ == 0) {
          microkernel_.function(block);
        } else {
          run_in_parts(task, block);
        }
      }
    }
  }
}

void IntegerGemm::run_in_parts(const Task& task, const IntegerBlock& whole) const {
  auto* carried = task.call.scratch<uint32_t>(carried_, task.thread);
  const int64_t quads = even_part(whole.quads, part_quads_, 2);
  const int64_t taps = even_part(whole.taps, part_quads_ / quads);
  const auto weights_at = [&](int64_t tap, int64_t quad) {
    return whole.weights + tap * whole.weights_tap_stride + quad * kQuad * kPanel;
  };
  IntegerBlock part = whole;
  for (int64_t tap = 0; tap < whole.taps; tap += taps) {
    for (int64_t quad = 0; quad < whole.quads; quad += quads) {
      part.rows = whole.rows + tap * whole.tap_stride;
      part.taps = std::min(taps, whole.taps - tap);
      part.offset = whole.offset + quad * kQuad;
      part.quads = std::min(quads, whole.quads - quad);
      part.weights = weights_at(tap, quad);
      const bool is_last = tap + part.taps == whole.taps && quad + part.quads == whole.quads;
      part.prefetch = is_last ? whole.prefetch : weights_at(tap + part.taps - 1, quad + part.quads);
      part.sums_after = is_last ? nullptr : carried;
      microkernel_.function(part);
      part.sums_before = carried;
    }
  }
}

/// Tiles read whole quads. What follows a row meets weights of zero, but must not lie past the input's end.
void IntegerGemm::pad_rows(const Task& task) const {
  auto* row = task.call.scratch<uint8_t>(padded_rows_, task.thread);
  const int64_t length = round_up(shape_.depth, kQuad);
  const Tensor& x = task.call.input(Step::kX);
  auto end = reinterpret_cast<uintptr_t>(x.data) + 1;
  for (int axis = 0; axis < x.rank; ++axis)
    end += (x.sizes[axis] - 1) * std::max<int64_t>(x.strides[axis], 0);
  for (int64_t tap = 0; tap < shape_.taps; ++tap) {
    for (const void*& slot : std::span(task.table.tap(tap), task.rows)) {
      if (!kIsSmallBuild && end - reinterpret_cast<uintptr_t>(slot) >= static_cast<uintptr_t>(length))
        continue;
      std::memset(row + length - kQuad, 0, kQuad);
      slot = std::memcpy(row, slot, shape_.depth);
      row += length;
    }
  }
}

/// Tiles multiply by the weights less `weight_shift_`. These terms make up for the rest of their zero point.
void IntegerGemm::sum_rows(const Task& task, int64_t block) const {
  for (int64_t row = 0; row < task.rows; ++row) {
    uint32_t sum = -task.per_row.zero_points[row] * static_cast<uint32_t>(shape_.taps * block_depth_);
    for (int64_t tap = 0; tap < shape_.taps; ++tap) {
      const uint8_t* x = static_cast<const uint8_t*>(task.table.tap(tap)[row]) + block * block_depth_;
      sum = std::accumulate(x, x + block_depth_, sum);
    }
    task.per_row.terms[row] = sum * static_cast<uint32_t>(weight_shift_ - weight_zero_point_);
  }
}

void IntegerGemm::unpack_nibbles(const uint8_t* weights, int64_t columns, int8_t* panels) const {
  constexpr int64_t kLine = kPanel * kQuad;
  for (int64_t panel = 0; panel * kPanel < columns; ++panel) {
    for (int64_t tap = 0; tap < shape_.taps; ++tap) {
      const uint8_t* __restrict from =
          weights + panel * weights_.layout.panel_stride + tap * weights_.layout.tap_stride;
      for (const int8_t* end = panels + tap_bytes_; panels != end; panels += 2 * kLine, from += kLine) {
        for (int64_t i = 0; i < kLine; ++i) {
          panels[i] = static_cast<int8_t>((from[i] & 15) - kNibbleOffset);
          panels[kLine + i] = static_cast<int8_t>((from[i] >> 4) - kNibbleOffset);
        }
      }
    }
  }
}

/// Brings weights of any layout into the one that tiles read.
void IntegerGemm::pack(const Task& task, int64_t column, int64_t columns, int8_t* panels) const {
  std::fill_n(panels, ceil_div(columns, kPanel) * shape_.taps * tap_bytes_, 0);
  for (int64_t i = 0; i < columns; ++i) {
    for (int64_t tap = 0; tap < shape_.taps; ++tap) {
      int8_t* to = panels + (i / kPanel * shape_.taps + tap) * tap_bytes_ + i % kPanel * kQuad;
      for (int64_t first = 0; first < shape_.depth; first += kChunk) {
        int16_t weights[kChunk];
        const int64_t count = std::min(kChunk, shape_.depth - first);
        read_weights(task, column + i, tap, first, StridedSpan(weights, DType::kInt16), count);
        for (int64_t k = 0; k < count; ++k)
          to[(first + k / kQuad * kQuad) * kPanel + k % kQuad] =
              static_cast<int8_t>(weights[k] - weight_shift_);
      }
    }
  }
}

/// Copies `count` weights of one column and tap, from depth `k` on.
void IntegerGemm::read_weights(const Task& task, int64_t column, int64_t tap, int64_t k, StridedSpan out,
                               int64_t count) const {
  const WeightLayout& layout = weights_.layout;
  const StridedSpan start = StridedSpan(task.call.input(Step::kWeight), layout.depth_stride)
                                .at(offsets(task, column).weight + tap * layout.tap_stride);
  if (weights_.group == 1 && !weights_.nibbles) return copy_span(start.skip(k), out, count);
  for (int64_t done = 0, length = 0; done < count; done += length) {
    const int64_t group = (k + done) / weights_.group;
    const int64_t place = (k + done) % weights_.group;
    length = std::min({weights_.group - place, count - done, kQuad});
    StridedSpan from = start.skip(weights_.nibbles ? group / 2 : group).at(place);
    from.stride = 1;
    int8_t halves[kQuad];
    if (weights_.nibbles) {
      for (int64_t i = 0; i < length; ++i)
        halves[i] =
            static_cast<int8_t>((std::to_integer<int>(from.data[i]) >> group % 2 * 4 & 15) - kNibbleOffset);
    }
    copy_span(weights_.nibbles ? StridedSpan(halves, DType::kInt8) : from, out.skip(done), length);
  }
}

/// Sums are made in float64, which holds them exactly up to a depth of 2^21, and which vectorizes.
void IntegerGemm::run_generic(const Task& task) const {
  auto* weights = task.call.scratch<double>(panels_, task.thread);
  const int64_t depth = shape_.taps * block_depth_;
  const int64_t end = task.first_column + task.columns;
  for (int64_t column = task.first_column; column < end; column += kGenericColumns) {
    const int64_t columns = std::min(kGenericColumns, end - column);
    for (int64_t block = 0; block < results_.blocks(); ++block) {
      std::fill_n(weights, depth * kGenericColumns, 0.0);
      for (int64_t i = 0; i < columns * shape_.taps; ++i) {
        const int64_t tap = i / columns;
        read_weights(task, column + i % columns, tap, block * block_depth_,
                     StridedSpan(weights + tap * block_depth_ * kGenericColumns + i % columns,
                                 DType::kFloat64, kGenericColumns),
                     block_depth_);
      }
      for (double& weight : std::span(weights, depth * kGenericColumns)) weight -= weight_zero_point_;
      const Epilogue epilogue = results_.epilogue(task.call, offsets(task, column), block);
      for (int64_t row = 0; row < task.rows; ++row) {
        GenericSums sums = multiply_row(task, row, block, weights);
        results_.apply(epilogue, row, sums.data(), columns);
      }
    }
  }
}

IntegerGemm::GenericSums IntegerGemm::multiply_row(const Task& task, int64_t row, int64_t block,
                                                   const double* weights) const {
  const double zero_point =
      task.has_row_scales ? static_cast<int32_t>(task.per_row.zero_points[row]) : zero_point_;
  std::array<double, kGenericColumns> sums{};
  with_narrow_type(task.call.input(Step::kX).dtype, [&]<class T>(T) {
    for (int64_t tap = 0; tap < shape_.taps; ++tap) {
      for (const T x :
           std::span(static_cast<const T*>(task.table.tap(tap)[row]) + block * block_depth_, block_depth_)) {
        for (double& sum : sums) sum += (x - zero_point) * *weights++;
      }
    }
  });
  GenericSums results;
  const float scale = task.has_row_scales ? task.per_row.scales[row] : 1;
  std::ranges::transform(sums, results.begin(), [&](double sum) { return static_cast<float>(sum) * scale; });
  return results;
}

}  // namespace rushlight::kernels
