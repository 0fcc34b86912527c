// The kernels for weights in the blocks of `steps/packing.h`.

#include <utility>

#include "base/half.h"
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

class BlockMatmul : public steps::BlockMatmul {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor* residual = binding.optional(kResidual);
    const Tensor* multiplier = binding.optional(kMultiplier);
    const Tensor& out = binding.output();
    const int last = out.rank - 1;
    RL_EXPECT(out.rank >= 1 && out.dtype == DType::kFloat32 && out.is_contiguous() && x.dtype == out.dtype);
    RL_EXPECT(same_shape_but_for(last, x, out) && has_unit_stride(x, last));
    RL_EXPECT(residual == nullptr || (same_type(*residual, out) && residual->is_contiguous()));
    columns_ = out.sizes[last];
    blocks_ = x.sizes[last] / kBlockDepth;
    RL_TRY(format_.bind(binding));
    RL_EXPECT(format_.describes(binding.input(kWeight), x.sizes[last], columns_));
    RL_EXPECT(multiplier == nullptr || format_.describes(*multiplier, x.sizes[last], columns_));
    RL_EXPECT(is_optional_vector(binding.optional(kBias), columns_, out.dtype));
    RL_EXPECT(binding.optional(kBias) == nullptr || binding.input(kBias).is_contiguous());
    RL_TRY(activation_.bind(binding, out.dtype, false));
    RL_TRY(add_.bind_binary(binding, "add", out.dtype));
    if (multiplier != nullptr) RL_TRY(multiply_.bind_binary(binding, "mul", out.dtype));

    rows_ = Loop({&x}, axes_below(last), Loop::Order::kLogical);
    const MicrokernelTable& table = binding.microkernels.or_portable();
    const auto product = table.find(rows_.count() <= kFewRows ? micro::kBlockGemv : micro::kBlockGemm,
                                    micro::blocks_of(format_.bits));
    product_ = product.function;
    tile_rows_ = product.tile.rows;
    round_blocks_ = table.function(micro::kRoundBlocks);
    task_rows_ = even_part(std::max<int64_t>(rows_.count(), 1), kMostTaskRows, tile_rows_);
    const Checked input_bytes = Checked(round_up(rows_.count(), tile_rows_)) * blocks_ * sizeof(InputBlock);
    inputs_ = tile_rows_ == 1 ? binding.reserve_per_thread(input_bytes) : binding.reserve_shared(input_bytes);
    last_rounded_.bind(binding);
    opened_ = binding.reserve_per_thread(tile_rows_ == 1 ? 0 : kMostOpenBlocks * sizeof(OpenBlock));
    sums_ = binding.reserve_per_thread(Checked(2 * task_rows_ * kBlockPanel) * sizeof(float));
    return {};
  }

  void run(Call& call) const {
    if (call.output().element_count() == 0) return;
    last_rounded_.forget(call);
    const int64_t depth = blocks_ * kBlockDepth;
    if (tile_rows_ > 1) {
      call.for_ranges(
          ceil_div(rows_.count(), tile_rows_), tile_rows_ * depth,
          [&](int64_t begin, int64_t end, int) { round(call, begin * tile_rows_, end * tile_rows_, 0); });
    }
    const int64_t panels = ceil_div(columns_, kBlockPanel);
    call.for_ranges(ceil_div(rows_.count(), task_rows_) * panels, task_rows_ * depth * kPanelCost,
                    [&](int64_t begin, int64_t end, int thread) {
                      const FlushDenormals flush;
                      // For a few rows, each thread rounds its own copy sooner than it could wait for one.
                      if (tile_rows_ == 1 && std::exchange(last_rounded_.of(call, thread), 0) != 0)
                        round(call, 0, rows_.count(), thread);
                      for (int64_t task = begin; task < end; ++task)
                        run_panel(call, task / panels * task_rows_, task % panels, thread);
                    });
  }

 private:
  static constexpr int64_t kFewRows = 2;
  static constexpr int64_t kMostTaskRows = 264;
  /// They fill most of the smallest first-level cache.
  static constexpr int64_t kMostOpenBlocks = 20;
  static constexpr int64_t kPanelCost = 8;

  void round(const Call& call, int64_t begin, int64_t end, int thread) const {
    for (int64_t row = begin; row < end; ++row) {
      InputBlock* out = call.scratch<InputBlock>(inputs_, thread) + row / tile_rows_ * blocks_ * tile_rows_ +
                        row % tile_rows_;
      const float* x = call.input(kX).as<float>() + rows_.offsets(std::min(row, rows_.count() - 1))[0];
      round_blocks_(x, blocks_, format_.bits, out, tile_rows_);
    }
  }

  void multiply(const Call& call, size_t weights, int64_t first_row, int64_t rows, int64_t panel, float* sums,
                int thread) const {
    const uint8_t* start = call.input(weights).as<uint8_t>() + panel * blocks_ * format_.block_bytes();
    const InputBlock* inputs = call.scratch<InputBlock>(inputs_, thread) + first_row * blocks_;
    if (tile_rows_ == 1) {
      for (int64_t row = 0; row < rows; ++row)
        product_({start, format_.levels.data(), blocks_, inputs + row * blocks_, sums + row * kBlockPanel});
      return;
    }
    const int64_t step = even_part(blocks_, kMostOpenBlocks, 1);
    for (int64_t block = 0; block < blocks_; block += step) {
      product_({start + block * format_.block_bytes(), format_.levels.data(), std::min(step, blocks_ - block),
                inputs + block * tile_rows_, sums, ceil_div(rows, tile_rows_), blocks_ * tile_rows_,
                block > 0, call.scratch<OpenBlock>(opened_, thread)});
    }
  }

  void run_panel(const Call& call, int64_t first_row, int64_t panel, int thread) const {
    const int64_t rows = std::min(task_rows_, rows_.count() - first_row);
    const int64_t first = panel * kBlockPanel;
    const int64_t width = std::min(kBlockPanel, columns_ - first);
    auto* sums = call.scratch<float>(sums_, thread);
    multiply(call, kWeight, first_row, rows, panel, sums, thread);

    // The last of the operations that follow writes to the output.
    const StridedSpan out = StridedSpan(call.output(), 1).at(first_row * columns_ + first);
    const StridedSpan kept(sums, DType::kFloat32);
    int left = int{call.optional(kBias) != nullptr} + int{call.optional(kResidual) != nullptr} +
               int{activation_.rest.bound()} + int{multiply_.bound()};
    if (left == 0) {
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(sums + row * kBlockPanel, width, reinterpret_cast<float*>(out.data) + row * columns_);
    }
    const auto apply = [&](const RowOp& op, StridedSpan other, int64_t stride) {
      const bool is_last = --left == 0;
      op.apply(kept, other, is_last ? out : kept, width,
               {rows, kBlockPanel, stride, is_last ? columns_ : kBlockPanel});
    };
    if (const Tensor* bias = call.optional(kBias)) apply(add_, StridedSpan(*bias, 1).at(first), 0);
    if (const Tensor* residual = call.optional(kResidual))
      apply(add_, StridedSpan(*residual, 1).at(first_row * columns_ + first), columns_);
    if (activation_.rest.bound()) apply(activation_.rest, StridedSpan(), 0);
    if (multiply_.bound()) {
      float* factors = sums + task_rows_ * kBlockPanel;
      multiply(call, kMultiplier, first_row, rows, panel, factors, thread);
      apply(multiply_, StridedSpan(factors, DType::kFloat32), kBlockPanel);
    }
  }

  BlockFormat format_;
  FunctionOf<micro::kRoundBlocks> round_blocks_;
  FunctionOf<micro::kBlockGemm> product_;
  Loop rows_;
  int64_t columns_;
  int64_t blocks_;
  int64_t tile_rows_;
  int64_t task_rows_;
  Activation activation_;
  RowOp add_;
  RowOp multiply_;
  LastPrepared last_rounded_;
  Scratch inputs_;
  Scratch opened_;
  Scratch sums_;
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
extern const Kernel kBlockRows = define<BlockRows>();

}  // namespace rushlight::kernels
