#include <cmath>
#include <utility>

#include "kernels/denormals.h"
#include "kernels/gemm.h"
#include "kernels/loop.h"

namespace rushlight::kernels {
namespace {

// One block of scores is all that is ever stored of them.
constexpr int64_t kQueryBlock = 96;
constexpr int64_t kKeyBlock = 768;
// Blocks of keys fix the order of summation. Multiples of this are whole tiles on every instruction set.
constexpr int64_t kKeyMultiple = 64;

/// Rows of floats, each contiguous.
struct Matrix {
  float* data;
  int64_t stride;

  float* row(int64_t index) const { return data + index * stride; }
};

/// As FlashAttention: it takes the keys a block at a time, with an online softmax.
class Attention : public steps::Attention {
 public:
  Status bind(Binding& binding) {
    const Tensor& query = binding.input(kQuery);
    const Tensor& key = binding.input(kKey);
    const Tensor& value = binding.input(kValue);
    const Tensor* mask = binding.optional(kMask);
    const Tensor& out = binding.output();
    RL_EXPECT(out.rank >= 2 && is_full_float(out.dtype));
    last_ = out.rank - 1;
    RL_EXPECT(same_shape_but_for(last_, query, out) && same_shape_but_for(last_ - 1, key, query));
    RL_EXPECT(same_shape_but_for(last_, value, key) && value.sizes[last_] == out.sizes[last_]);
    queries_ = query.sizes[last_ - 1];
    keys_ = key.sizes[last_ - 1];
    depth_ = query.sizes[last_];
    width_ = out.sizes[last_];
    RL_EXPECT(mask == nullptr || (same_shape_but_for(last_, *mask, out) && mask->sizes[last_] == keys_));
    for (const Tensor* operand : {&query, &key, &value, mask, &out}) {
      RL_EXPECT(operand == nullptr || (operand->dtype == out.dtype &&
                                       (operand->element_count() == 0 || has_unit_stride(*operand, last_))));
    }
    scale_ = binding.get(kScale);
    causal_ = binding.get(kCausal);
    heads_ = Loop({&out, &query, mask}, axes_below(last_ - 1), Loop::Order::kLogical);
    sources_ = Loop({&key, &value}, axes_below(last_ - 1), Loop::Order::kLogical);

    RL_TRY(bind_stages(binding));

    RL_TRY(choose_gemm(binding));
    if (gemm_.function == nullptr) {
      scores_ = binding.reserve_per_thread(Checked(keys_) * (sizeof(double) + sizeof(float)));
      return {};
    }
    scale_row_ = binding.microkernels.function(micro::kScale);
    online_softmax_ = binding.microkernels.function(micro::kOnlineSoftmax);
    // Grouped heads are a broadcast of the keys and values, which are then packed once for the group.
    group_ = sources_.stride(0) == 0 && sources_.stride(1) == 0 ? std::max<int64_t>(sources_.size(), 1) : 1;
    const Checked floats =
        Checked(round_up(keys_, kPanel)) * depth_ + Checked(round_up(width_, kPanel)) * keys_;
    packed_floats_ = floats.value();
    packed_ = binding.reserve_per_thread(floats * sizeof(float));
    last_packed_.bind(binding);
    query_block_ = even_part(std::max<int64_t>(queries_, 1), kQueryBlock - kQueryBlock % gemm_.tile.rows,
                             gemm_.tile.rows);
    key_block_ = even_part(keys_, kKeyBlock, kKeyMultiple);
    scores_ = binding.reserve_per_thread(query_block_ * score_stride() * int64_t{sizeof(float)});
    if (has_pairs())
      paired_queries_ = binding.reserve_per_thread(Checked(words(depth_)) * query_block_ * sizeof(float));
    return {};
  }

  void run(Call& call) const {
    if (gemm_.function == nullptr)
      return with_float_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
    last_packed_.forget(call);
    const int64_t blocks = ceil_div(queries_, query_block_);
    call.for_ranges(heads_.count() * blocks, packed_floats_, [&](int64_t begin, int64_t end, int thread) {
      const FlushDenormals flush;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t source = task / blocks / group_;
        if (std::exchange(last_packed_.of(call, thread), source) != source) pack(call, source, thread);
        run_block(call, task / blocks, task % blocks * query_block_, thread);
      }
    });
  }

 private:
  Status choose_gemm(Binding& binding) {
    DType arithmetic = DType::kFloat32;
    RL_TRY(bind_arithmetic(binding, DType::kFloat32, arithmetic));
    if (keys_ == 0 || depth_ == 0 || binding.output().dtype != DType::kFloat32) return {};
    gemm_ = binding.microkernels.find(micro::kGemm);
    const GemmMicrokernel pairs = binding.microkernels.find(micro::kGemm, micro::kPairs);
    if (arithmetic != DType::kBfloat16 || pairs.gain <= gemm_.gain ||
        std::min(queries_, depth_) < kLeastPairedSize)
      return {};
    gemm_ = pairs;
    pair_rows_ = binding.microkernels.function(micro::kPairRows);
    pair_lines_ = binding.microkernels.function(micro::kPairLines);
    return {};
  }

  bool has_pairs() const { return !kIsSmallBuild && pair_rows_ != nullptr; }
  int64_t words(int64_t depth) const { return has_pairs() ? ceil_div(depth, 2) : depth; }

  /// Rounds rows to bfloat16.
  Matrix paired(Matrix x, int64_t rows, int64_t depth, Matrix out) const {
    std::array<const void*, kQueryBlock> pointers;
    for (int64_t r = 0; r < rows; ++r) pointers[r] = x.row(r);
    pair_rows_({pointers.data(), rows, 0, depth, reinterpret_cast<uint32_t*>(out.data), out.stride});
    return out;
  }

  /// The panels close up.
  void pair_panels(float* panels, int64_t columns, int64_t depth) const {
    for (int64_t column = 0; column < columns; column += kPanel)
      pair_lines_(panels + column * depth, depth,
                  reinterpret_cast<uint32_t*>(panels + column * words(depth)));
  }

  Status bind_stages(Binding& binding) {
    const Tensor& out = binding.output();
    const auto sides = binding.inputs.subspan(std::min<size_t>(kFirstSide, binding.inputs.size()));
    hidden_factor_ = binding.get(kHiddenGivesNan) && keys_ > 0 ? NAN : 0;
    RL_TRY(stages_.bind(binding, static_cast<int>(1 + sides.size()), DType::kFloat32));
    RL_EXPECT(stages_.count() > 0 ? out.dtype == DType::kFloat32 : sides.empty());
    if (stages_.count() == 0) return {};
    std::array<const Tensor*, kManyOperands> operands{&out};
    for (size_t i = 1; const Tensor* side : sides) {
      RL_EXPECT(side != nullptr && side->dtype != DType::kComplex64 &&
                same_shape_but_for(last_, *side, out) && side->sizes[last_] == keys_);
      operands[i++] = side;
    }
    sides_ = WideLoop(operands, axes_below(last_ - 1), WideLoop::Order::kLogical);
    stages_.reserve(binding, stages_.capacity());
    return {};
  }

  /// In place, on the scores of some queries from `first` on, for some keys from `start` on.
  void run_stages(Call& call, int thread, int64_t head, int64_t first, int64_t start, Matrix scores,
                  int64_t rows, int64_t count) const {
    if (stages_.count() == 0) return;
    const WideLoop::Offsets at = sides_.offsets(head);
    Stages::Evaluator evaluator(stages_, call, thread);
    for (int64_t column = 0; column < count; column += stages_.capacity()) {
      const int64_t width = std::min(stages_.capacity(), count - column);
      for (int64_t row = 0, height = stages_.capacity() / width; row < rows; row += height) {
        const BoxSizes sizes{width, std::min(height, rows - row), 1};
        const Box own = Box::at(scores.row(row) + column, DType::kFloat32, {1, scores.stride, 0});
        evaluator.load(0, own, sizes);
        for (int operand = 1; kFirstSide + operand <= std::ssize(call.inputs); ++operand) {
          const Tensor& x = call.input(kFirstSide + operand - 1);
          const int64_t offset =
              at[operand] + (first + row) * row_stride(x) + (start + column) * x.strides[last_];
          evaluator.load(operand,
                         {StridedSpan(x, 1).at(offset).data, x.dtype, {x.strides[last_], row_stride(x), 0}},
                         sizes);
        }
        evaluator.evaluate_into(own, sizes);
      }
    }
  }

  /// Rows that are a multiple of 1 KiB apart would meet in a few sets of the cache.
  int64_t score_stride() const { return key_block_ + kPanel; }
  int64_t packed_key_floats() const { return round_up(keys_, kPanel) * depth_; }
  int64_t row_stride(const Tensor& x) const { return x.strides[last_ - 1]; }

  void pack(const Call& call, int64_t source, int thread) const {
    const Loop::Offsets at = sources_.offsets(source * group_);
    const Tensor& key = call.input(kKey);
    const Tensor& value = call.input(kValue);
    auto* keys = call.scratch<float>(packed_, thread);
    pack_panels(key.as<float>() + at[0],
                {.panel = keys_, .column_stride = row_stride(key), .depth_stride = 1}, 0, keys_, depth_, keys,
                depth_ * kPanel);
    scale_row_(keys, static_cast<float>(scale_), keys, packed_key_floats());
    pack_panels(value.as<float>() + at[1],
                {.panel = width_, .column_stride = 1, .depth_stride = row_stride(value)}, 0, width_, keys_,
                keys + packed_key_floats(), keys_ * kPanel);
    if (!has_pairs()) return;
    pair_panels(keys, keys_, depth_);
    pair_panels(keys + packed_key_floats(), width_, keys_);
  }

  /// Takes the keys a block at a time, and rescales the sums so far whenever a larger score turns up.
  void run_block(Call& call, int64_t head, int64_t first, int thread) const {
    const Loop::Offsets at = heads_.offsets(head);
    const auto rows_of = [&](const Tensor& x, int64_t offset) {
      return Matrix{x.as<float>() + offset + first * row_stride(x), row_stride(x)};
    };
    const Matrix out = rows_of(call.output(), at[0]);
    Matrix query = rows_of(call.input(kQuery), at[1]);

    const float* keys = call.scratch<float>(packed_, thread);
    const float* values = keys + packed_key_floats();
    const int64_t rows = std::min(query_block_, queries_ - first);
    const int64_t visible = causal_ ? std::min(keys_, first + rows) : keys_;
    if (has_pairs())
      query = paired(query, rows, depth_, {call.scratch<float>(paired_queries_, thread), words(depth_)});

    std::array<float, kQueryBlock> tops;
    std::array<float, kQueryBlock> sums{};
    std::array<float, kQueryBlock> shrinks;
    tops.fill(-HUGE_VALF);
    for (int64_t start = 0; start < visible; start += key_block_) {
      const int64_t count = std::min(key_block_, visible - start);
      // Stages work in place on rows that have no gaps.
      const Matrix scores{call.scratch<float>(scores_, thread), stages_.count() > 0 ? count : score_stride()};
      const Matrix mask =
          call.optional(kMask) != nullptr ? rows_of(call.input(kMask), at[2] + start) : Matrix{};
      multiply(query, rows, words(depth_), keys + start * words(depth_), words(depth_) * kPanel, count, mask,
               scores);
      run_stages(call, thread, head, first, start, scores, rows, count);
      if (causal_) {
        for (int64_t r = 0; r < rows; ++r)
          std::fill(scores.row(r) + std::clamp<int64_t>(first + r + 1 - start, 0, count),
                    scores.row(r) + count, -HUGE_VALF);
      }
      online_softmax_({scores.data, scores.stride, rows, count, tops.data(), sums.data(), shrinks.data()});
      if (start > 0) {
        for (int64_t r = 0; r < rows; ++r) {
          if (shrinks[r] != 1) scale_row_(out.row(r), shrinks[r], out.row(r), width_);
        }
      }
      if (has_pairs()) paired(scores, rows, count, scores);
      multiply(scores, rows, words(count), values + words(start) * kPanel, words(keys_) * kPanel, width_,
               start > 0 ? out : Matrix{}, out);
    }
    for (int64_t r = 0; r < rows; ++r)
      scale_row_(out.row(r), sums[r] == 0 ? hidden_factor_ : 1 / sums[r], out.row(r), width_);
  }

  /// out = a @ panels + addend, where the addend may be null.
  void multiply(Matrix a, int64_t rows, int64_t depth, const float* panels, int64_t panel_stride,
                int64_t columns, Matrix addend, Matrix out) const {
    const int64_t tile_columns = gemm_.tile.columns;
    std::array<const void*, kQueryBlock> pointers;
    for (int64_t r = 0; r < rows; ++r) pointers[r] = a.row(r);
    GemmTile tile{.rows = pointers.data(),
                  .taps = 1,
                  .depth = depth,
                  .panel_stride = panel_stride,
                  .addend_stride = addend.stride,
                  .out_stride = out.stride,
                  .low = -HUGE_VALF,
                  .high = HUGE_VALF};
    for (int64_t column = 0; column < columns; column += tile_columns) {
      tile.columns = std::min(tile_columns, columns - column);
      tile.weights = panels + column / kPanel * panel_stride + column % kPanel;
      tile.addend = addend.data != nullptr ? addend.data + column : nullptr;
      tile.out = out.data + column;
      multiply_rows(gemm_, tile, rows);
    }
  }

  template <class T>
  void run_generic(Call& call) const {
    call.for_ranges(heads_.count() * queries_, keys_, [&](int64_t begin, int64_t end, int thread) {
      auto* scores = call.scratch<double>(scores_, thread);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t i = task % queries_;
        const Loop::Offsets head = heads_.offsets(task / queries_);
        const Loop::Offsets source = sources_.offsets(task / queries_);
        const auto row = [&](const Tensor& x, int64_t offset, int64_t index) {
          return x.as<T>() + offset + index * row_stride(x);
        };
        const int64_t visible = causal_ ? std::min(keys_, i + 1) : keys_;
        for (int64_t j = 0; j < visible; ++j) {
          double product = 0;
          for (int64_t k = 0; k < depth_; ++k)
            product += row(call.input(kQuery), head[1], i)[k] * row(call.input(kKey), source[0], j)[k];
          scores[j] =
              static_cast<T>(product * scale_ +
                             (call.optional(kMask) != nullptr ? row(call.input(kMask), head[2], i)[j] : 0));
        }
        if (stages_.count() > 0) {
          auto* floats = reinterpret_cast<float*>(scores + keys_);
          std::copy_n(scores, visible, floats);
          run_stages(call, thread, task / queries_, i, 0, {floats, 0}, 1, visible);
          std::copy_n(floats, visible, scores);
        }
        double top = std::numeric_limits<double>::lowest();
        for (int64_t j = 0; j < visible; ++j) top = std::max(top, scores[j]);
        double sum = 0;
        for (int64_t j = 0; j < visible; ++j) sum += scores[j] = std::exp(scores[j] - top);
        for (int64_t k = 0; k < width_; ++k) {
          double total = 0;
          for (int64_t j = 0; j < visible; ++j) total += scores[j] * row(call.input(kValue), source[1], j)[k];
          row(call.output(), head[0], i)[k] = static_cast<T>(sum == 0 ? hidden_factor_ : total / sum);
        }
      }
    });
  }

  int last_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;
  int64_t width_;
  double scale_;
  bool causal_;
  Loop heads_;
  Loop sources_;
  WideLoop sides_;
  Stages stages_;
  float hidden_factor_;
  GemmMicrokernel gemm_{};
  FunctionOf<micro::kScale> scale_row_;
  FunctionOf<micro::kOnlineSoftmax> online_softmax_;
  FunctionOf<micro::kPairRows> pair_rows_ = nullptr;
  FunctionOf<micro::kPairLines> pair_lines_;
  int64_t group_;
  int64_t packed_floats_;
  int64_t query_block_;
  int64_t key_block_;
  LastPrepared last_packed_;
  Scratch packed_;
  Scratch scores_;
  Scratch paired_queries_;
};

}  // namespace

extern const Kernel kAttention = define<Attention>();

}  // namespace rushlight::kernels
