#include "kernels/gemm.h"

#include <cmath>

#include "kernels/denormals.h"

namespace rushlight::kernels {
namespace {

// A block of weights is read by every tile of a task, so it should stay in the second-level cache. Blocks
// that fit the first level measure slower, because partial sums are stored and loaded between them.
constexpr int64_t kBlockFloats = 32768;

using Four = float __attribute__((vector_size(16)));

/// to[k][i] = from[i][k], for four of each.
void transpose_four(const float* from, const int64_t* offsets, float* to) {
  Four x[4];
  for (int i = 0; i < 4; ++i) __builtin_memcpy(&x[i], from + offsets[i], sizeof(Four));
  for (int round = 0; round < 2; ++round) {
    const Four mixed[] = {
        __builtin_shufflevector(x[0], x[2], 0, 4, 1, 5), __builtin_shufflevector(x[0], x[2], 2, 6, 3, 7),
        __builtin_shufflevector(x[1], x[3], 0, 4, 1, 5), __builtin_shufflevector(x[1], x[3], 2, 6, 3, 7)};
    std::copy_n(mixed, 4, x);
  }
  for (int k = 0; k < 4; ++k) __builtin_memcpy(to + k * kPanel, &x[k], sizeof(Four));
}

}  // namespace

struct Gemm::Task : GemmTask {
  GemmOperands operands;
  float* repacked;
};

/// The weights that one pass over a task's rows multiplies by.
struct Gemm::Block {
  int64_t first_column;
  int64_t columns;
  int64_t first_tap;
  int64_t taps;
  int64_t first_k;
  int64_t depth;
};

void pack_panels(const float* weights, const WeightLayout& layout, int64_t first, int64_t columns,
                 int64_t depth, float* panels, int64_t panel_stride) {
  for (int64_t done = 0; done < columns; done += kPanel, panels += panel_stride) {
    const int64_t width = std::min(kPanel, columns - done);
    std::array<int64_t, kPanel> offsets{};
    for (int64_t i = 0; i < width; ++i) offsets[i] = layout.column_offset(first + done + i);
    const bool whole_lines = width == kPanel && layout.column_stride == 1 &&
                             (first + done) % layout.panel + kPanel <= layout.panel;
    int64_t k = 0;
    for (; width == kPanel && layout.depth_stride == 1 && k + 4 <= depth; k += 4) {
      for (int64_t i = 0; i < kPanel; i += 4)
        transpose_four(weights + k, &offsets[i], panels + k * kPanel + i);
    }
    for (; k < depth; ++k) {
      const float* from = weights + k * layout.depth_stride;
      float* to = panels + k * kPanel;
      if (whole_lines) {
        __builtin_memcpy(to, from + offsets[0], kPanel * sizeof(float));
      } else {
        for (int64_t i = 0; i < kPanel; ++i) to[i] = i < width ? from[offsets[i]] : 0;
      }
    }
  }
}

void multiply_rows(const GemmMicrokernel& gemm, GemmTile tile, int64_t rows, const Upcoming& upcoming) {
  // A tile of few rows has too few sums to keep the multipliers busy, so the last ones share the shortfall.
  const auto count = static_cast<int>(rows);
  const int tiles = (count + gemm.tile.rows - 1) / gemm.tile.rows;
  const int least = count / tiles;
  const int larger = count % tiles;
  const int sharers = std::max(tiles / std::max(static_cast<int>(upcoming.count), 1), 1);
  const int64_t step = (int{kPanel * sizeof(float)} + sharers - 1) / sharers;
  const int64_t share = tile.taps * tile.depth * step;
  for (int number = 0, stream = 0, part = 0;;) {
    const int height = least + (number < larger ? 1 : 0);
    tile.row_count = height;
    tile.prefetch =
        stream < upcoming.count ? upcoming.start + stream * upcoming.stride + part * share : tile.weights;
    tile.prefetch_step = stream < upcoming.count ? step : 0;
    if (++part == sharers) {
      part = 0;
      ++stream;
    }
    gemm.function(tile);
    if (++number == tiles) return;
    tile.rows += height;
    tile.out += height * tile.out_stride;
    if (tile.addend != nullptr) tile.addend += height * tile.addend_stride;
  }
}

Status Gemm::bind(Binding& binding, const GemmShape& shape, const WeightLayout& layout) {
  shape_ = shape;
  layout_ = layout;
  weight_type_ = binding.input(steps::Layer::kWeight).dtype;
  microkernel_ = binding.microkernels.find(micro::kGemm, {DType::kFloat32, weight_type_});
  packed_ = microkernel_.function != nullptr &&
            layout.is_packed(shape.taps, shape.depth, microkernel_.packing.panel);
  // Other weights are repacked as float32, a block at a time.
  if (!packed_) microkernel_ = binding.microkernels.find(micro::kGemm);
  const TileShape tile = microkernel_.tile;

  // The blocks fix the order of summation, so they must not depend on the number of threads.
  const int64_t block_columns = round_up(std::min<int64_t>(tile.columns, shape.columns), kPanel);
  const int64_t block_limit = tile.depth != 0 ? tile.depth : kBlockFloats / block_columns;
  block_depth_ = even_part(shape.depth, block_limit, shape.depth > block_limit ? kPanel : 1);
  block_taps_ = block_depth_ < shape.depth ? 1 : even_part(shape.taps, block_limit / shape.depth);

  tasks_.bind(binding, shape, tile.rows, tile.columns, sizeof(float));
  if (!packed_)
    repacked_ =
        binding.reserve_per_thread(block_taps_ * block_depth_ * block_columns * int64_t{sizeof(float)});
  return activation_.bind(binding, DType::kFloat32, true);
}

void Gemm::run(const Call& call, const LayerStages& stages, bool batches_are_groups, Locate locate) const {
  tasks_.run(call, shape_, [&](const GemmTask& task) {
    GemmOperands operands = locate(task);
    operands.out += task.first_row * shape_.out_stride + task.first_column;
    operands.out_stride = shape_.out_stride;
    run_task(call, task, operands);
    stages.apply(call, task.thread, task.first_row + (batches_are_groups ? 0 : task.batch * shape_.rows),
                 task.rows, task.first_column + (batches_are_groups ? task.batch * shape_.columns : 0),
                 task.columns);
  });
}

void Gemm::run_task(const Call& call, const GemmTask& part, const GemmOperands& operands) const {
  Task task{part, operands, call.scratch<float>(repacked_, part.thread)};
  if (operands.residual != nullptr)
    task.operands.residual += task.first_row * shape_.residual_stride + task.first_column;
  const FlushDenormals flush;
  const int64_t tile_columns = microkernel_.tile.columns;
  const int64_t end = task.first_column + task.columns;
  for (int64_t column = task.first_column, columns = 0; column < end; column += columns) {
    columns = next_block_columns(end - column, tile_columns);
    for (int64_t tap = 0; tap < shape_.taps; tap += block_taps_) {
      for (int64_t k = 0; k < shape_.depth; k += block_depth_) {
        run_block(task, {column, columns, tap, std::min(block_taps_, shape_.taps - tap), k,
                         std::min(block_depth_, shape_.depth - k)});
      }
    }
    if (operands.only_clamps) continue;
    activation_.finish(StridedSpan(operands.out + (column - task.first_column), DType::kFloat32), task.rows,
                       columns, operands.out_stride);
  }
}

void Gemm::run_block(const Task& task, const Block& block) const {
  const GemmOperands& operands = task.operands;
  const WeightLayout& layout = layout_;
  const bool first = block.first_tap == 0 && block.first_k == 0;
  const bool last =
      block.first_tap + block.taps == shape_.taps && block.first_k + block.depth == shape_.depth;
  const int64_t panel_floats = block.taps * block.depth * kPanel;
  const StridedSpan all(operands.weights, weight_type_);
  const StridedSpan weights =
      all.at(block.first_tap * layout.tap_stride + block.first_k * layout.depth_stride);

  const int64_t column = block.first_column - task.first_column;
  const float* addend = first ? operands.residual : operands.out;
  GemmTile tile{.rows = task.table.tap(block.first_tap),
                .taps = block.taps,
                .tap_stride = task.table.tap_stride,
                .offset = operands.offset + block.first_k,
                .depth = block.depth,
                .zeros = operands.zeros,
                .bias = first && operands.bias != nullptr ? operands.bias + block.first_column : nullptr,
                .addend = addend != nullptr ? addend + column : nullptr,
                .addend_stride = first ? shape_.residual_stride : operands.out_stride,
                .out = operands.out + column,
                .out_stride = operands.out_stride,
                .columns = block.columns,
                .low = last ? activation_.low : -HUGE_VALF,
                .high = last ? activation_.high : HUGE_VALF};
  Upcoming next;
  if (packed_) {
    const std::byte* start = weights.at(layout.column_offset(block.first_column)).data;
    tile.weights = start;
    tile.panel_stride = layout.panel_stride;
    const int64_t next_column = block.first_column + (last ? block.columns : 0);
    next = {
        last ? all.at(layout.column_offset(next_column % shape_.columns)).data
             : start + panel_floats * sizeof(float),
        ceil_div(std::min<int64_t>(microkernel_.tile.columns, shape_.columns - next_column), layout.panel),
        layout.panel_stride * all.element_bytes};
  } else {
    repack(task, block, weights);
    tile.weights = task.repacked;
    tile.panel_stride = panel_floats;
  }
  multiply_rows(microkernel_, tile, task.rows, next);
}

void Gemm::repack(const Task& task, const Block& block, StridedSpan weights) const {
  const int64_t panel_floats = block.taps * block.depth * kPanel;
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    const StridedSpan from = weights.at(tap * layout_.tap_stride);
    float* to = task.repacked + tap * block.depth * kPanel;
    if (weight_type_ == DType::kFloat32) {
      pack_panels(reinterpret_cast<const float*>(from.data), layout_, block.first_column, block.columns,
                  block.depth, to, panel_floats);
      continue;
    }
    for (int64_t column = 0; column < round_up(block.columns, kPanel); ++column) {
      const int64_t source = block.first_column + std::min(column, block.columns - 1);
      copy_span(StridedSpan(from.at(layout_.column_offset(source)).data, weight_type_, layout_.depth_stride),
                StridedSpan(to + column / kPanel * panel_floats + column % kPanel, DType::kFloat32, kPanel),
                block.depth);
    }
  }
}

}  // namespace rushlight::kernels
