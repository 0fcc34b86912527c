#include "kernels/gemm.h"

#include <cmath>

#include "kernels/denormals.h"

namespace rushlight::kernels {
namespace {

// A block of weights is read by every tile of a task, so it should stay in the second-level cache. Blocks
// that fit the first level measure slower, because partial sums are stored and loaded between them.
constexpr int64_t kBlockFloats = 32768;
// Up to this many rows, each tile widens 16-bit weights for itself sooner than they could be stored as
// floats.
constexpr int64_t kMostWideningRows = 48;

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
  const GemmMicrokernel& gemm;
  float* repacked;  ///< Null if the tiles read the weights in place.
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
  const int64_t step = (static_cast<int>(upcoming.step) + sharers - 1) / sharers;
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

GemmMicrokernel Gemm::rounding_gemm(const Binding& binding, const FloatWeights& weights) {
  if (kIsSmallBuild || weights.arithmetic() == DType::kFloat32) return {};
  const MicrokernelTable& table = binding.microkernels;
  const DType stored = binding.input(steps::Layer::kWeight).dtype;
  GemmMicrokernel gemm{};
  if (weights.arithmetic() == DType::kFloat16) {
    gemm = table.find(micro::kHalfGemm, micro::floats_by(DType::kFloat16));
  } else if (stored == DType::kBfloat16 || stored == DType::kFloat32) {
    gemm = table.find(micro::kGemm, micro::kPairs);
  }
  return gemm.gain > table.find(micro::kGemm).gain ? gemm : GemmMicrokernel{};
}

void Gemm::choose_microkernel(const Binding& binding, Rows rows) {
  microkernel_ = rounding_gemm(binding, weights_);
  has_pairs_ = microkernel_.function != nullptr && weights_.arithmetic() == DType::kBfloat16;
  pairing_ = Pairing::kNever;
  if (has_pairs_ && rows != Rows::kPairs) {
    // The taps of a window would each round the same pixels again.
    has_pairs_ = shape_.taps == 1 && std::min(shape_.depth, shape_.columns) >= kLeastPairedSize &&
                 (!weights_.is_narrow() || weights_.layout().tap_stride == shape_.depth * kPanel);
    if (!has_pairs_) microkernel_ = {};
    pairing_ = has_pairs_ ? Pairing::kByTask : Pairing::kNever;
  }
  is_in_place_ = microkernel_.function != nullptr && weights_.is_narrow();
  if (microkernel_.function != nullptr) return;
  microkernel_ = binding.microkernels.find(micro::kGemm);
  is_in_place_ = !weights_.is_narrow() && layout_.is_packed(shape_.taps, shape_.depth);
}

Status Gemm::bind(Binding& binding, const GemmShape& shape, const WeightLayout& layout,
                  const FloatWeights& weights, Rows rows) {
  shape_ = shape;
  layout_ = layout;
  weights_ = weights;
  choose_microkernel(binding, rows);
  const TileShape tile = microkernel_.tile;

  // The blocks fix the order of summation, so they must not depend on the number of threads.
  const int64_t block_columns = round_up(std::min<int64_t>(tile.columns, shape.columns), kPanel);
  const int64_t block_limit =
      tile.depth != 0 ? tile.depth : kBlockFloats / block_columns * (has_pairs_ ? 2 : 1);
  block_depth_ = even_part(shape.depth, block_limit, shape.depth > block_limit ? kPanel : 1);
  block_taps_ = block_depth_ < shape.depth ? 1 : even_part(shape.taps, block_limit / shape.depth);

  tasks_.bind(binding, shape, tile.rows, tile.columns, has_pairs_ ? sizeof(uint16_t) : sizeof(float));
  if (!is_in_place_)
    repacked_ =
        binding.reserve_per_thread(block_taps_ * block_depth_ * block_columns * int64_t{sizeof(float)});
  if (!kIsSmallBuild && pairing_ != Pairing::kNever) {
    pair_rows_ = binding.microkernels.function(micro::kPairRows);
    pair_lines_ = binding.microkernels.function(micro::kPairLines);
    const Checked row_bytes = Checked(words(shape.depth)) * sizeof(uint32_t);
    if (rows == Rows::kFloats && tasks_.most_columns() < shape.columns) pairing_ = Pairing::kBeforeTasks;
    pairs_ = pairing_ == Pairing::kByTask ? binding.reserve_per_thread(row_bytes * tasks_.most_rows())
                                          : binding.reserve_shared(row_bytes * shape.batches * shape.rows);
    pair_table_ = binding.reserve_per_thread(Checked(tasks_.most_rows()) * sizeof(void*));
  }
  return activation_.bind(binding, DType::kFloat32, true);
}

uint32_t* Gemm::pairs_of(const Call& call, const GemmTask& task) const {
  const int64_t row = pairing_ == Pairing::kByTask ? 0 : task.batch * shape_.rows + task.first_row;
  return call.scratch<uint32_t>(pairs_, task.thread) + row * words(shape_.depth);
}

void Gemm::pair_rows(const Call& call, const GemmTask& task, int64_t offset) const {
  pair_rows_({task.table.slots, task.rows, offset, shape_.depth, pairs_of(call, task), words(shape_.depth)});
}

void Gemm::run(const Call& call, const LayerStages& stages, bool batches_are_groups, Locate locate) const {
  if (!kIsSmallBuild && pairing_ == Pairing::kBeforeTasks) {
    GemmShape only_rows = shape_;
    only_rows.columns = 1;
    tasks_.run(call, only_rows, [&](const GemmTask& task) { pair_rows(call, task, locate(task).offset); });
  }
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
  if (kIsSmallBuild || pairing_ != Pairing::kByTask) return run_rows(call, part, operands);
  // A caller's task may have more rows than there is room for.
  const int64_t step = even_part(part.rows, most_rows());
  for (int64_t done = 0; done < part.rows; done += step) {
    GemmTask some = part;
    some.first_row += done;
    some.rows = std::min(step, part.rows - done);
    some.table.slots += done;
    GemmOperands moved = operands;
    moved.out += done * operands.out_stride;
    pair_rows(call, some, operands.offset);
    run_rows(call, some, moved);
  }
}

void Gemm::run_rows(const Call& call, const GemmTask& part, const GemmOperands& operands) const {
  // Either way gives the same bits.
  const bool tiles_widen =
      !kIsSmallBuild && !is_in_place_ && weights_.widening_gemm().function != nullptr &&
      part.rows <= (microkernel_.gain == 0 ? kMostWideningRows : kPanel / 2) &&
      part.first_column % std::min<int64_t>(weights_.widening_gemm().tile.columns, weights_.panel()) == 0;
  Task task{part, operands, tiles_widen ? weights_.widening_gemm() : microkernel_,
            is_in_place_ || tiles_widen ? nullptr : call.scratch<float>(repacked_, part.thread)};
  if (operands.residual != nullptr)
    task.operands.residual += task.first_row * shape_.residual_stride + task.first_column;
  if (!kIsSmallBuild && pairing_ != Pairing::kNever) {
    task.table = {call.scratch<const void*>(pair_table_, task.thread), 0};
    const uint32_t* pairs = pairs_of(call, task);
    for (int64_t row = 0; row < task.rows; ++row) task.table.slots[row] = pairs + row * words(shape_.depth);
    task.operands.offset = 0;
  }
  const FlushDenormals flush;
  const int64_t end = task.first_column + task.columns;
  for (int64_t column = task.first_column, columns = 0; column < end; column += columns) {
    columns = next_block_columns(end - column, task.gemm.tile.columns, task.gemm.packing.panel);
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
  const bool first = block.first_tap == 0 && block.first_k == 0;
  const bool last =
      block.first_tap + block.taps == shape_.taps && block.first_k + block.depth == shape_.depth;
  const int64_t column = block.first_column - task.first_column;
  const float* addend = first ? operands.residual : operands.out;
  GemmTile tile{.rows = task.table.tap(block.first_tap),
                .taps = block.taps,
                .tap_stride = task.table.tap_stride,
                .offset = words(operands.offset + block.first_k),
                .depth = words(block.depth),
                .zeros = operands.zeros,
                .bias = first && operands.bias != nullptr ? operands.bias + block.first_column : nullptr,
                .addend = addend != nullptr ? addend + column : nullptr,
                .addend_stride = first ? shape_.residual_stride : operands.out_stride,
                .out = operands.out + column,
                .out_stride = operands.out_stride,
                .columns = block.columns,
                .low = last ? activation_.low : -HUGE_VALF,
                .high = last ? activation_.high : HUGE_VALF};
  const int64_t index = block.first_tap * shape_.depth + block.first_k;
  if (task.repacked != nullptr) {
    repack(task, block, tile);
  } else if (weights_.is_narrow()) {
    tile.weights = weights_.address(operands.weights, block.first_column, index);
    tile.panel_stride = weights_.panel_bytes() / int64_t{sizeof(float)};
  } else {
    tile.weights = static_cast<const float*>(operands.weights) + layout_.column_offset(block.first_column) +
                   index * kPanel;
    tile.panel_stride = layout_.panel_stride;
  }
  const int64_t next_column = block.first_column + (last ? block.columns : 0);
  multiply_rows(task.gemm, tile, task.rows,
                upcoming(task, next_column, last ? 0 : index + block.taps * block.depth));
}

/// The block of weights that starts there.
Upcoming Gemm::upcoming(const Task& task, int64_t column, int64_t index) const {
  const int64_t columns = std::min<int64_t>(task.gemm.tile.columns, shape_.columns - column);
  if (columns == 0 || (!is_in_place_ && !weights_.is_narrow())) return {};
  if (!weights_.is_narrow()) {
    const float* start = static_cast<const float*>(task.operands.weights) + layout_.column_offset(column);
    return {reinterpret_cast<const std::byte*>(start + index * kPanel), ceil_div(columns, kPanel),
            layout_.panel_stride * int64_t{sizeof(float)}};
  }
  Upcoming next = weights_.upcoming(task.operands.weights, column, columns, index);
  if (has_pairs_) next.step = kLineBytes;
  return next;
}

/// Points the tile at a copy of the block's weights, in the form that it reads.
void Gemm::repack(const Task& task, const Block& block, GemmTile& tile) const {
  const int64_t lines = block.taps * block.depth;
  tile.weights = task.repacked;
  tile.panel_stride = lines * kPanel;
  if (weights_.is_narrow()) {
    // A tile may be narrower than a panel.
    const int64_t skipped = block.first_column % kPanel;
    tile.weights = task.repacked + skipped;
    for (int64_t done = 0; done < skipped + block.columns; done += kPanel)
      weights_.widen(task.operands.weights, block.first_column - skipped + done,
                     block.first_tap * shape_.depth + block.first_k, lines, task.repacked + done * lines);
    return;
  }
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    const int64_t start = (block.first_tap + tap) * layout_.tap_stride + block.first_k * layout_.depth_stride;
    pack_panels(static_cast<const float*>(task.operands.weights) + start, layout_, block.first_column,
                block.columns, block.depth, task.repacked + tap * block.depth * kPanel, tile.panel_stride);
  }
  if (kIsSmallBuild || !has_pairs_) return;
  for (int64_t done = 0; done < block.columns; done += kPanel)
    pair_lines_(task.repacked + done * lines, lines,
                reinterpret_cast<uint32_t*>(task.repacked + done * lines));
}

}  // namespace rushlight::kernels
