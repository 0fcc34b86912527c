#include <cmath>

#include "kernels/denormals.h"
#include "kernels/gemm.h"

namespace rushlight::kernels {
namespace {

// A task of this many multiply-adds repays the barrier after each time.
constexpr int64_t kLeastTaskProducts = 24'000;
constexpr int64_t kMostTaskUnits = 128;
constexpr int64_t kMostRows = 48;

/// A task makes all the gates of some hidden units, and then their cells. It falls to the same thread at each
/// time, so its weights stay in that core's cache.
class Recurrence : public steps::Recurrence {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    const std::string_view kind = binding.get(kKind);
    gates_ = kind == "lstm" ? 4 : kind == "gru" ? 3 : 1;
    is_relu_ = kind == "relu";
    RL_REQUIRE(gates_ > 1 || is_relu_ || kind == "tanh", kUnsupported, "there is no recurrent cell '{}'",
               kind);
    RL_EXPECT(out.rank == 3 && out.dtype == DType::kFloat32 && out.is_contiguous() && out.sizes[0] > 0);
    batch_ = out.sizes[1];
    units_ = out.sizes[2];
    const auto is_like = [](const Tensor* x, std::initializer_list<int64_t> shape) {
      return x != nullptr && x->dtype == DType::kFloat32 && std::ranges::equal(x->shape(), shape) &&
             has_unit_stride(*x, x->rank - 1);
    };
    RL_EXPECT(is_like(&binding.input(kProjected), {out.sizes[0], batch_, gates_ * units_}));
    RL_TRY(bind_weight(binding));
    RL_EXPECT(is_like(&binding.input(kHidden), {batch_, units_}));
    RL_EXPECT(binding.optional(kBias) == nullptr || is_like(binding.optional(kBias), {gates_ * units_}));
    RL_EXPECT(gates_ == 4 ? is_like(binding.optional(kCell), {batch_, units_}) &&
                                binding.outputs.size() == 2 && is_like(&binding.output(1), {batch_, units_})
                          : binding.optional(kCell) == nullptr && binding.outputs.size() == 1);
    if (out.element_count() == 0) return {};

    const auto products = static_cast<int64_t>(
        std::min(steps::count(binding.input(kWeight)) * static_cast<double>(batch_), 1e12));
    shares_ = std::clamp<int64_t>(products / kLeastTaskProducts, 1, binding.threads);
    block_units_ = even_part(ceil_div(units_, shares_), kMostTaskUnits, gemm_.packing.panel);
    RL_TRY(sigmoid_.bind_unary(binding, "sigmoid", out.dtype));
    RL_TRY(tanh_.bind_unary(binding, "tanh", out.dtype));
    RL_TRY(add_.bind_binary(binding, "add", out.dtype));
    RL_TRY(subtract_.bind_binary(binding, "sub", out.dtype));
    RL_TRY(multiply_.bind_binary(binding, "mul", out.dtype));
    sums_ = binding.reserve_per_thread(std::min(batch_, kMostRows) * gates_ * block_units_ *
                                       int64_t{sizeof(float)});
    return {};
  }

  void run(Call& call) const {
    const int64_t blocks = ceil_div(units_, block_units_);
    for (int64_t time = 0; time < call.output().sizes[0]; ++time) {
      call.for_tasks(shares_, [&](int64_t share, int thread) {
        const int64_t begin = blocks * share / shares_;
        const int64_t end = blocks * (share + 1) / shares_;
        // Going back and forth, it starts with the weights that are still in the cache if not all fit.
        for (int64_t i = begin; i < end; ++i) {
          const int64_t unit = (time % 2 == 0 ? i : begin + end - 1 - i) * block_units_;
          for (int64_t row = 0; row < batch_; row += kMostRows)
            run_block(call, {time, row, std::min(kMostRows, batch_ - row), unit,
                             std::min(block_units_, units_ - unit), call.scratch<float>(sums_, thread)});
        }
      });
    }
  }

 private:
  struct Block {
    int64_t time;
    int64_t first_row;
    int64_t rows;
    int64_t first_unit;
    int64_t units;
    float* sums;  ///< As [row][gate][unit].
  };

  Status bind_weight(Binding& binding) {
    const Tensor& weight = binding.input(kWeight);
    gemm_ = binding.microkernels.or_portable().find(micro::kGemm, micro::floats_by(weight.dtype));
    RL_EXPECT(gemm_.function != nullptr && units_ % gemm_.packing.group == 0 && weight.is_contiguous());
    const auto [panel, group, pair_sum, repacked_depth] = gemm_.packing;
    RL_EXPECT(std::ranges::equal(
        weight.shape(),
        std::array<int64_t, 4>{gates_, ceil_div(units_, panel), units_ / group, int64_t{panel} * group}));
    return {};
  }

  static float* row_of(const Tensor& x, int64_t time, int64_t row) {
    return x.as<float>() + time * x.strides[0] + row * x.strides[1];
  }
  static float* row_of(const Tensor& x, int64_t row) { return x.as<float>() + row * x.strides[0]; }
  static const float* hidden_before(const Call& call, int64_t time, int64_t row) {
    return time == 0 ? row_of(call.input(kHidden), row) : row_of(call.output(), time - 1, row);
  }

  void run_block(const Call& call, const Block& block) const {
    multiply(call, block);
    for (int64_t i = 0; i < block.rows; ++i) {
      const int64_t row = block.first_row + i;
      float* gates = block.sums + i * gates_ * block.units;
      float* hidden = row_of(call.output(), block.time, row) + block.first_unit;
      if (gates_ == 4) {
        float* cell = row_of(call.output(1), row) + block.first_unit;
        lstm_cell(gates, block.time == 0 ? row_of(call.input(kCell), row) + block.first_unit : cell, cell,
                  hidden, block.units);
      } else if (gates_ == 3) {
        gru_cell(gates, row_of(call.input(kProjected), block.time, row) + 2 * units_ + block.first_unit,
                 hidden_before(call, block.time, row) + block.first_unit, hidden, block.units);
      } else if (is_relu_) {
        std::transform(gates, gates + block.units, hidden, [](float x) { return x < 0 ? 0 : x; });
      } else {
        tanh_.apply_to_arrays(gates, nullptr, hidden, block.units);
      }
    }
  }

  /// Each gate gets its projected input too, but for a GRU's candidate, whose reset comes first.
  void multiply(const Call& call, const Block& block) const {
    const FlushDenormals flush;
    const Tensor& projected = call.input(kProjected);
    const Tensor& weight = call.input(kWeight);
    const auto [panel, group, pair_sum, repacked_depth] = gemm_.packing;
    const auto* bias = data_or_null<float>(call.optional(kBias));
    std::array<const void*, kMostRows> rows;
    for (int64_t i = 0; i < block.rows; ++i) rows[i] = hidden_before(call, block.time, block.first_row + i);
    for (int64_t gate = 0; gate < gates_; ++gate) {
      for (int64_t done = 0; done < block.units; done += gemm_.tile.columns) {
        const int64_t unit = block.first_unit + done;
        const int64_t start = (gate * weight.sizes[1] + unit / panel) * units_ * panel + unit % panel * group;
        const float* inputs = row_of(projected, block.time, block.first_row) + gate * units_ + unit;
        multiply_rows(gemm_,
                      {.rows = rows.data(),
                       .taps = 1,
                       .depth = units_,
                       .weights = StridedSpan(weight, 1).at(start).data,
                       .panel_stride = weight.sizes[2] * kPanel,
                       .bias = bias != nullptr ? bias + gate * units_ + unit : nullptr,
                       .addend = gates_ == 3 && gate == 2 ? nullptr : inputs,
                       .addend_stride = projected.strides[1],
                       .out = block.sums + gate * block.units + done,
                       .out_stride = gates_ * block.units,
                       .columns = std::min<int64_t>(gemm_.tile.columns, block.units - done),
                       .low = -HUGE_VALF,
                       .high = HUGE_VALF},
                      block.rows);
      }
    }
  }

  void lstm_cell(float* gates, const float* cell_before, float* cell, float* hidden, int64_t count) const {
    float* input = gates;
    float* forget = gates + count;
    float* candidate = gates + 2 * count;
    float* output = gates + 3 * count;
    sigmoid_.apply_to_arrays(input, nullptr, input, 2 * count);
    tanh_.apply_to_arrays(candidate, nullptr, candidate, count);
    sigmoid_.apply_to_arrays(output, nullptr, output, count);
    multiply_.apply_to_arrays(input, candidate, input, count);
    multiply_.apply_to_arrays(forget, cell_before, forget, count);
    add_.apply_to_arrays(forget, input, cell, count);
    tanh_.apply_to_arrays(cell, nullptr, candidate, count);
    multiply_.apply_to_arrays(output, candidate, hidden, count);
  }

  void gru_cell(float* gates, const float* input, const float* hidden_before, float* hidden,
                int64_t count) const {
    float* reset = gates;
    float* update = gates + count;
    float* candidate = gates + 2 * count;
    sigmoid_.apply_to_arrays(reset, nullptr, reset, 2 * count);
    multiply_.apply_to_arrays(reset, candidate, candidate, count);
    add_.apply_to_arrays(input, candidate, candidate, count);
    tanh_.apply_to_arrays(candidate, nullptr, candidate, count);
    subtract_.apply_to_arrays(hidden_before, candidate, reset, count);
    multiply_.apply_to_arrays(reset, update, reset, count);
    add_.apply_to_arrays(reset, candidate, hidden, count);
  }

  int64_t gates_;
  int64_t batch_;
  int64_t units_;
  int64_t shares_;
  int64_t block_units_;
  bool is_relu_;
  GemmMicrokernel gemm_;
  RowOp sigmoid_;
  RowOp tanh_;
  RowOp add_;
  RowOp subtract_;
  RowOp multiply_;
  Scratch sums_;
};

}  // namespace

extern const Kernel kRecurrence = define<Recurrence>();

}  // namespace rushlight::kernels
