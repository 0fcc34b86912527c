#include "kernels/gemm_tasks.h"

namespace rushlight::kernels {
namespace {

// A task's rows are read for every block of columns, so they should stay in the second-level cache.
constexpr int64_t kTaskInputBytes = 262144;
// Fewer rows than this cannot hide the fetch of the next block of weights.
constexpr int64_t kLeastTaskRows = 60;
constexpr int64_t kMostTaskRows = 240;
// About three microseconds, which repays handing a task to another thread.
constexpr float kLeastTaskProducts = 100'000;
// Loading the weights from the second-level cache takes as long as multiplying them by this many rows.
constexpr int64_t kRowsOfLoadingWeights = 4;
constexpr int64_t kTasksPerThread = 8;
// A task of fewer rows spends much of its time on reading weights.
constexpr int64_t kFewRows = 48;
constexpr int64_t kAmpleRows = 100;
// A line that another core has just written costs about as much to fetch as this many of weights.
constexpr int64_t kActivationCost = 2;
constexpr int64_t kMostPieces = 4;
constexpr int64_t kLeastPieceProducts = 200'000;
constexpr int64_t kCachedWeightBytes = 400'000;

}  // namespace

void GemmTasks::bind(Binding& binding, const GemmShape& shape, int64_t tile_rows, int64_t tile_columns,
                     int64_t element_bytes) {
  // Threads divide either the rows or the weights, and each reads all of the other.
  const int64_t whole_depth = shape.taps * shape.depth;
  const float products =
      static_cast<float>(shape.batches * std::max(shape.rows, kRowsOfLoadingWeights) * shape.columns) *
      static_cast<float>(whole_depth);
  const auto worthwhile = static_cast<int64_t>(std::clamp(products / kLeastTaskProducts, 1.0f, 1e6f));
  const int64_t wanted =
      binding.threads == 1 ? 1
                           : ceil_div(std::min(binding.threads * kTasksPerThread, worthwhile), shape.batches);
  const int64_t column_blocks = ceil_div(shape.columns, tile_columns);
  const bool columns_outermost =
      shape.rows < kFewRows / 2 ||
      shape.columns * whole_depth > kActivationCost * shape.rows * (shape.depth + shape.columns);
  const int64_t column_tasks = columns_outermost ? std::min(wanted, column_blocks) : 1;
  columns_ = ceil_div(column_blocks, column_tasks) * tile_columns;
  int64_t row_tasks = ceil_div(
      shape.rows, std::clamp(kTaskInputBytes / element_bytes / shape.depth, kLeastTaskRows, kMostTaskRows));
  if (!columns_outermost) {
    row_tasks =
        std::max(row_tasks, std::min(wanted, round_up(ceil_div(shape.rows, kAmpleRows), binding.threads)));
  } else if (wanted > 1 && ceil_div(shape.columns, columns_) * row_tasks % binding.threads != 0) {
    row_tasks = round_up(row_tasks, binding.threads);
  }
  rows_ = ceil_div(shape.rows, row_tasks);
  if (rows_ > kFewRows) rows_ = round_up(rows_, tile_rows);

  tile_rows_ = tile_rows;
  const int64_t weights = std::min(columns_, shape.columns) * whole_depth;
  const int64_t least_rows =
      std::max(weights * element_bytes <= kCachedWeightBytes ? kFewRows / 4 : kFewRows / 2,
               kLeastPieceProducts / weights);
  for (pieces_ = 1; binding.threads > 1 && pieces_ < kMostPieces && rows_ >> pieces_ >= least_rows;)
    ++pieces_;
  table_ = binding.reserve_per_thread(Checked(rows_) * shape.taps * sizeof(void*));
}

void GemmTasks::run(const Call& call, const GemmShape& shape, FunctionRef<void(const GemmTask&)> body) const {
  const int64_t row_tasks = ceil_div(shape.rows, rows_);
  const int64_t column_tasks = ceil_div(shape.columns, columns_);
  const int64_t tasks = shape.batches * row_tasks * column_tasks;
  const auto run_piece = [&](int64_t number, int64_t piece, int64_t pieces, int thread) {
    const int64_t start = number % row_tasks * rows_;
    const int64_t rows = std::min(rows_, shape.rows - start);
    // Each piece takes half of what is left, and the last one all.
    const int64_t tiles = pieces > 1 ? ceil_div(rows, tile_rows_) : 0;
    const int64_t begin = std::min((tiles - (tiles >> piece)) * tile_rows_, rows);
    const int64_t end =
        piece + 1 < pieces ? std::min((tiles - (tiles >> (piece + 1))) * tile_rows_, rows) : rows;
    if (begin == end) return;
    const int64_t first_column = number / row_tasks % column_tasks * columns_;
    body({.batch = number / row_tasks / column_tasks,
          .first_row = start + begin,
          .rows = end - begin,
          .first_column = first_column,
          .columns = std::min(columns_, shape.columns - first_column),
          .table = {call.scratch<const void*>(table_, thread), rows_},
          .thread = thread});
  };
  if (pieces_ == 1 || tasks < call.threads())
    return call.for_tasks(tasks, [&](int64_t number, int thread) { run_piece(number, 0, 1, thread); });

  // Each thread's share ends in ever smaller pieces, so that threads of unequal speed finish together.
  const int64_t shares = call.threads();
  const int64_t slots = ceil_div(tasks, shares) + pieces_ - 1;
  call.for_tasks(shares * slots, [&](int64_t slot, int thread) {
    const int64_t number = ceil_div(tasks * (slot / slots), shares) + slot % slots;
    const int64_t last = ceil_div(tasks * (slot / slots + 1), shares) - 1;
    if (number < last) return run_piece(number, 0, 1, thread);
    if (number - last < pieces_) run_piece(last, number - last, pieces_, thread);
  });
}

}  // namespace rushlight::kernels
