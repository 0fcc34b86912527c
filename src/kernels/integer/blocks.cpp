// The kernels for weights in the blocks of `steps/packing.h`.

#include <utility>

#include "base/half.h"
#include "kernels/batch.h"
#include "kernels/denormals.h"
#include "kernels/gemm.h"
#include "kernels/loop.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

struct BlockFormat : steps::InBlocks {
  int bits;
  std::array<int8_t, kTableLevels> levels;

  Status bind(Binding& binding) {
    const int64_t wanted = binding.get(kBits);
    const std::span<const int64_t> table = binding.get(kLevels);
    RL_EXPECT(binding.get(kBlock) == kBlockDepth && binding.get(steps::Layer::kPanelWidth) == kBlockPanel);
    RL_EXPECT(wanted == 4 ? table.size() == kTableLevels : (wanted == 6 || wanted == 8) && table.empty());
    bits = static_cast<int>(wanted);
    for (size_t code = 0; code < table.size(); ++code) {
      RL_EXPECT(kLeastTableLevel <= table[code] && table[code] < -kLeastTableLevel);
      levels[code] = static_cast<int8_t>(table[code]);
    }
    return {};
  }

  int64_t block_bytes() const { return kBlockScaleBytes + bits * kPlaneBytes; }

  bool describes(const Tensor& weights, int64_t depth, int64_t columns) const {
    return weights.dtype == DType::kUint8 && weights.rank == 3 && weights.is_contiguous() && depth > 0 &&
           depth % kBlockDepth == 0 && weights.sizes[0] == ceil_div(columns, kBlockPanel) &&
           weights.sizes[1] == depth / kBlockDepth && weights.sizes[2] == block_bytes();
  }

  float weight(const uint8_t* block, int64_t column, int64_t k) const {
    const int64_t quad = k / 4;
    const auto plane = [&](int64_t index) {
      return block[kBlockScaleBytes + index * kPlaneBytes + 4 * column + k % 4];
    };
    const int64_t first = quad / 4 * 3;
    const int level =
        bits == 4      ? levels[plane(quad / 2) >> 4 * (quad % 2) & 15]
        : bits == 8    ? plane(quad) - 128
        : quad % 4 < 3 ? (plane(first + quad % 4) & 63) - 32
                       : (plane(first) >> 6 | plane(first + 1) >> 6 << 2 | plane(first + 2) >> 6 << 4) - 32;
    const Bfloat16 scale{static_cast<uint16_t>(block[2 * column] | block[2 * column + 1] << 8)};
    return scale.widen() * static_cast<float>(level);
  }
};

/// Multiplies some rows of `x` by one matrix in blocks, a panel at a time.
class BlockProducts {
 public:
  /// One thread's share: some rows by one panel.
  struct Task {
    int64_t first_row;
    int64_t rows;
    int64_t panel;
    int thread;
    /// The rows as they were rounded.
    const InputBlock* inputs;
    bool is_few;
  };

  Status bind(Binding& binding, const BlockFormat& format) {
    const Tensor& x = binding.input(steps::Layer::kX);
    const Tensor& out = binding.output();
    const int last = out.rank - 1;
    RL_EXPECT(out.rank >= 1 && out.dtype == DType::kFloat32 && out.is_contiguous() && x.dtype == out.dtype);
    RL_EXPECT(same_shape_but_for(last, x, out) && has_unit_stride(x, last));
    format_ = format;
    columns_ = out.sizes[last];
    blocks_ = x.sizes[last] / kBlockDepth;
    rows_ = Loop({&x}, axes_below(last), Loop::Order::kLogical);
    const MicrokernelTable& table = binding.microkernels.or_portable();
    const auto gemm = table.find(micro::kBlockGemm, micro::blocks_of(format.bits));
    gemm_ = gemm.function;
    tile_rows_ = gemm.tile.rows;
    gemv_ = table.function(micro::kBlockGemv, micro::blocks_of(format.bits));
    round_blocks_ = table.function(micro::kRoundBlocks);
    const bool has_many = rows() > kFewRows;
    const Checked row_bytes = Checked(blocks_) * sizeof(InputBlock);
    few_inputs_ = binding.reserve_per_thread(row_bytes * std::min(rows(), kFewRows));
    tiled_inputs_ = binding.reserve_shared(row_bytes * (has_many ? round_up(rows(), tile_rows_) : 0));
    opened_ = binding.reserve_per_thread(has_many ? kMostOpenBlocks * sizeof(OpenBlock) : 0);
    last_rounded_.bind(binding);
    most_task_rows_ = round_up(std::min(rows(), kMostTaskRows), tile_rows_);
    sums_ = binding.reserve_per_thread(Checked(2 * most_task_rows_ * kBlockPanel) * sizeof(float));
    return {};
  }

  int64_t rows() const { return rows_.count(); }
  int64_t columns() const { return columns_; }
  int64_t width(const Task& task) const { return std::min(kBlockPanel, columns_ - task.panel * kBlockPanel); }
  /// Where the task's first result belongs, in a matrix with rows of this length.
  static int64_t start(const Task& task, int64_t stride) {
    return task.first_row * stride + task.panel * kBlockPanel;
  }

  /// Rounds `count` rows from `first` on, and shares their panels out.
  void for_tasks(const Call& call, int64_t first, int64_t count, FunctionRef<void(const Task&)> body) const {
    const bool is_few = count <= kFewRows;
    const int64_t depth = blocks_ * kBlockDepth;
    const auto round = [&](int64_t begin, int64_t end, InputBlock* out, int64_t tile) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t offset = rows_.offsets(first + std::min(row, count - 1))[0];
        round_blocks_(call.input(steps::Layer::kX).as<float>() + offset, blocks_, format_.bits,
                      out + row / tile * blocks_ * tile + row % tile, tile);
      }
    };
    last_rounded_.forget(call);
    if (!is_few) {
      call.for_ranges(ceil_div(count, tile_rows_), tile_rows_ * depth, [&](int64_t begin, int64_t end, int) {
        round(begin * tile_rows_, end * tile_rows_, call.scratch<InputBlock>(tiled_inputs_), tile_rows_);
      });
    }
    const int64_t panels = ceil_div(columns_, kBlockPanel);
    const int64_t step = is_few ? count : even_part(count, kMostTaskRows, tile_rows_);
    call.for_ranges(ceil_div(count, step) * panels, step * depth * kPanelCost,
                    [&](int64_t begin, int64_t end, int thread) {
                      const FlushDenormals flush;
                      auto* inputs = call.scratch<InputBlock>(is_few ? few_inputs_ : tiled_inputs_, thread);
                      // For a few rows, each thread rounds its own copy sooner than it could wait for one.
                      if (is_few && std::exchange(last_rounded_.of(call, thread), 0) != 0)
                        round(0, count, inputs, 1);
                      for (int64_t task = begin; task < end; ++task) {
                        const int64_t row = task / panels * step;
                        body({first + row, std::min(step, count - row), task % panels, thread,
                              inputs + row * blocks_, is_few});
                      }
                    });
  }

  /// Gives [rows][kBlockPanel] sums, in the first or the second of the thread's places.
  float* multiply(const Call& call, const Task& task, const uint8_t* weights, int place = 0) const {
    float* sums = call.scratch<float>(sums_, task.thread) + place * most_task_rows_ * kBlockPanel;
    weights += task.panel * blocks_ * format_.block_bytes();
    if (task.is_few) {
      gemv_({weights, format_.levels.data(), blocks_, task.inputs, sums, task.rows, blocks_});
      return sums;
    }
    const int64_t step = even_part(blocks_, kMostOpenBlocks, 1);
    for (int64_t block = 0; block < blocks_; block += step) {
      gemm_({weights + block * format_.block_bytes(), format_.levels.data(), std::min(step, blocks_ - block),
             task.inputs + block * tile_rows_, sums, ceil_div(task.rows, tile_rows_), blocks_ * tile_rows_,
             block > 0, call.scratch<OpenBlock>(opened_, task.thread)});
    }
    return sums;
  }

  void store(const Call& call, const Task& task, const float* sums) const {
    float* out = call.output().as<float>() + start(task, columns_);
    for (int64_t row = 0; row < task.rows; ++row)
      std::copy_n(sums + row * kBlockPanel, width(task), out + row * columns_);
  }

 private:
  static constexpr int64_t kFewRows = 16;
  /// A multiple of each tile's rows.
  static constexpr int64_t kMostTaskRows = 264;
  /// They fill most of the smallest first-level cache.
  static constexpr int64_t kMostOpenBlocks = 20;
  static constexpr int64_t kPanelCost = 8;

  BlockFormat format_;
  FunctionOf<micro::kRoundBlocks> round_blocks_;
  FunctionOf<micro::kBlockGemm> gemm_, gemv_;
  Loop rows_;
  int64_t columns_;
  int64_t blocks_;
  int64_t tile_rows_;
  int64_t most_task_rows_;
  LastPrepared last_rounded_;
  Scratch few_inputs_;
  Scratch tiled_inputs_;
  Scratch opened_;
  Scratch sums_;
};

class BlockMatmul : public steps::BlockMatmul {
 public:
  Status bind(Binding& binding) {
    const Tensor* residual = binding.optional(kResidual);
    const Tensor* multiplier = binding.optional(kMultiplier);
    const Tensor& out = binding.output();
    BlockFormat format;
    RL_TRY(format.bind(binding));
    RL_TRY(products_.bind(binding, format));
    const int64_t depth = binding.input(kX).sizes[out.rank - 1];
    RL_EXPECT(residual == nullptr || (same_type(*residual, out) && residual->is_contiguous()));
    RL_EXPECT(format.describes(binding.input(kWeight), depth, products_.columns()));
    RL_EXPECT(multiplier == nullptr || format.describes(*multiplier, depth, products_.columns()));
    RL_EXPECT(is_optional_vector(binding.optional(kBias), products_.columns(), out.dtype));
    RL_EXPECT(binding.optional(kBias) == nullptr || binding.input(kBias).is_contiguous());
    modules_.bind(binding);
    RL_TRY(activation_.bind(binding, out.dtype, false));
    RL_TRY(add_.bind_binary(binding, "add", out.dtype));
    return multiplier != nullptr ? multiply_.bind_binary(binding, "mul", out.dtype) : Status();
  }

  void run(Call& call) const {
    const float* adapted = adaptation(call, modules_, adapted_columns());
    products_.for_tasks(call, 0, products_.rows(), [&](const Task& task) { run_panel(call, task, adapted); });
  }

 private:
  using Task = BlockProducts::Task;

  int64_t adapted_columns() const { return products_.columns() * (multiply_.bound() ? 2 : 1); }

  void run_panel(const Call& call, const Task& task, const float* adapted) const {
    const int64_t columns = products_.columns();
    const int64_t width = products_.width(task);
    const auto product = [&](size_t weights, int place) {
      const StridedSpan sums(products_.multiply(call, task, call.input(weights).as<uint8_t>(), place),
                             DType::kFloat32);
      if (adapted != nullptr) {
        const float* added = adapted + BlockProducts::start(task, adapted_columns()) + place * columns;
        add_.apply(sums, {added, DType::kFloat32}, sums, width,
                   {task.rows, kBlockPanel, adapted_columns(), kBlockPanel});
      }
      return sums;
    };
    const StridedSpan kept = product(kWeight, 0);

    // The last of the operations that follow writes to the output.
    const int64_t start = BlockProducts::start(task, columns);
    const StridedSpan out = StridedSpan(call.output(), 1).at(start);
    int left = int{call.optional(kBias) != nullptr} + int{call.optional(kResidual) != nullptr} +
               int{activation_.rest.bound()} + int{multiply_.bound()};
    if (left == 0) products_.store(call, task, reinterpret_cast<const float*>(kept.data));
    const auto apply = [&](const RowOp& op, StridedSpan other, int64_t stride) {
      const bool is_last = --left == 0;
      op.apply(kept, other, is_last ? out : kept, width,
               {task.rows, kBlockPanel, stride, is_last ? columns : kBlockPanel});
    };
    if (const Tensor* bias = call.optional(kBias))
      apply(add_, StridedSpan(*bias, 1).at(task.panel * kBlockPanel), 0);
    if (const Tensor* residual = call.optional(kResidual))
      apply(add_, StridedSpan(*residual, 1).at(start), columns);
    if (activation_.rest.bound()) apply(activation_.rest, StridedSpan(), 0);
    if (multiply_.bound()) apply(multiply_, product(kMultiplier, 1), kBlockPanel);
  }

  BlockProducts products_;
  Modules modules_;
  Activation activation_;
  RowOp add_;
  RowOp multiply_;
};

class ExpertBlockMatmul : public steps::ExpertBlockMatmul {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& weights = binding.input(kWeight);
    BlockFormat format;
    RL_TRY(format.bind(binding));
    RL_TRY(products_.bind(binding, format));
    RL_EXPECT(x.rank == 2 && is_optional_vector(&binding.input(kExpert), x.sizes[0], DType::kInt64));
    RL_EXPECT(weights.rank == 4 && weights.is_contiguous());
    RL_EXPECT(format.describes(Tensor::contiguous(nullptr, weights.dtype, weights.shape().subspan(1)),
                               x.sizes[1], products_.columns()));
    return {};
  }

  void run(Call& call) const {
    if (!check_experts(call)) return;
    const Tensor& all = call.input(kWeight);
    for (int64_t first = 0, end = 0; first < products_.rows(); first = end) {
      while (end < products_.rows() && expert_of(call, end) == expert_of(call, first)) ++end;
      const uint8_t* weights = all.as<uint8_t>() + expert_of(call, first) * all.strides[0];
      products_.for_tasks(call, first, end - first, [&](const BlockProducts::Task& task) {
        products_.store(call, task, products_.multiply(call, task, weights));
      });
    }
  }

 private:
  BlockProducts products_;
};

class BlockRows : public steps::BlockRows {
 public:
  Status bind(Binding& binding) {
    const Tensor& index = binding.input(kIndex);
    const Tensor& out = binding.output();
    count_ = binding.get(kCount);
    RL_TRY(format_.bind(binding));
    RL_EXPECT(out.rank == 2 && out.dtype == DType::kFloat32 && out.is_contiguous() && count_ >= 0);
    RL_EXPECT(index.rank == 1 && index.dtype == DType::kInt64 && index.sizes[0] == out.sizes[0]);
    RL_EXPECT(format_.describes(binding.input(kWeight), out.sizes[1], count_));
    return {};
  }

  void run(Call& call) const {
    const Tensor& index = call.input(kIndex);
    const int64_t depth = call.output().sizes[1];
    call.for_ranges(index.sizes[0], 8 * depth, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t column = index.as<int64_t>()[row * index.strides[0]];
        if (column < 0 || column >= count_)
          return call.fail(
              failure(ErrorKind::kInput, "index {} is out of range for an axis of size {}", column, count_));
        const uint8_t* block = call.input(kWeight).as<uint8_t>() +
                               column / kBlockPanel * (depth / kBlockDepth) * format_.block_bytes();
        float* out = call.output().as<float>() + row * depth;
        for (const float* stop = out + depth; out != stop; block += format_.block_bytes()) {
          for (int64_t k = 0; k < kBlockDepth; ++k) *out++ = format_.weight(block, column % kBlockPanel, k);
        }
      }
    });
  }

 private:
  BlockFormat format_;
  int64_t count_;
};

}  // namespace

extern const Kernel kBlockMatmul = define<BlockMatmul>();
extern const Kernel kExpertBlockMatmul = define<ExpertBlockMatmul>();
extern const Kernel kBlockRows = define<BlockRows>();

}  // namespace rushlight::kernels
