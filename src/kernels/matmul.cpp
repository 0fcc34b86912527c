#include "base/dtype.h"
#include "kernels/batch.h"
#include "kernels/gemm.h"
#include "kernels/loop.h"

namespace rushlight::kernels {
namespace {

// The generic kernel sums this many columns side by side, which vectorizes.
constexpr int64_t kGenericColumns = 256;

class Matmul : public steps::Matmul {
 public:
  Status bind(Binding& binding) {
    const Tensor& a = binding.input(kX);
    const Tensor& b = binding.input(kWeight);
    const Tensor* bias = binding.optional(kBias);
    const Tensor* residual = binding.optional(kResidual);
    const Tensor& out = binding.output();
    const int last = out.rank - 1;
    RL_REQUIRE(out.dtype == compute_type(out.dtype), kUnsupported, "there is no matmul for {}", out.dtype);
    RL_EXPECT(out.rank >= 2 && a.rank == out.rank && b.rank >= 2 && a.dtype == out.dtype);
    RL_EXPECT(std::ranges::equal(a.shape().first(last), out.shape().first(last)));
    RL_EXPECT(is_optional_vector(bias, out.sizes[last], out.dtype));
    RL_EXPECT(residual == nullptr || same_type(*residual, out));
    RL_REQUIRE(b.dtype != out.dtype || b.sizes[b.rank - 2] == a.sizes[last], kInput,
               "shapes {} and {} cannot be multiplied", a.shape(), b.shape());

    RL_TRY(stages_.bind(binding, kFirstSide, last));
    modules_.bind(binding);
    RL_EXPECT(modules_.paths.empty() || out.dtype == DType::kFloat32);

    const int64_t columns = out.sizes[last];
    const int64_t panel = binding.get(kPanelWidth);
    RL_TRY(weights_.bind(binding, panel, 1, a.sizes[last]));
    layout_ = {.panel = std::max<int64_t>(b.sizes[b.rank - 1], 1),
               .column_stride = b.strides[b.rank - 1],
               .depth_stride = b.strides[b.rank - 2]};
    if (weights_.is_narrow()) layout_ = weights_.layout();
    const bool shared = panel != 0 || b.rank == 2;
    if (panel != 0) {
      RL_EXPECT(b.rank == 3 && (weights_.is_narrow() || panel == b.sizes[2]) && panel > 0 &&
                b.sizes[0] == ceil_div(columns, panel));
      layout_.panel_stride = b.strides[0];
    } else {
      RL_EXPECT(b.sizes[b.rank - 1] == columns);
      RL_EXPECT(shared || (b.rank == out.rank &&
                           std::ranges::equal(b.shape().first(last - 1), out.shape().first(last - 1))));
    }
    // With one `b` for all, every leading axis counts as rows.
    const Axes batch_axes = shared ? 0 : axes_below(last - 1);
    const Axes row_axes = axes_below(last) & ~batch_axes;
    batches_ = Loop({&out, &a, residual, shared ? nullptr : &b}, batch_axes, Loop::Order::kLogical);
    rows_ = Loop({&out, &a, residual}, row_axes, Loop::Order::kLogical);

    const Loop out_rows({&out, residual}, row_axes, Loop::Order::kLogical);
    uses_gemm_ = !binding.microkernels.rows.empty() && out.dtype == DType::kFloat32 &&
                 a.element_count() > 0 && columns > 0 && out_rows.levels() == 1 && has_unit_stride(a, last) &&
                 has_unit_stride(out, last) && (bias == nullptr || has_unit_stride(*bias, 0)) &&
                 (residual == nullptr || has_unit_stride(*residual, last));
    if (!uses_gemm_) return activation_.bind(binding, out.dtype, false);
    return gemm_.bind(
        binding,
        {batches_.count(), rows_.count(), columns, 1, a.sizes[last], out_rows.stride(0), out_rows.stride(1)},
        layout_, weights_);
  }

  void run(Call& call) const {
    multiply(call);
    // The compiler gives a layer that can be adapted no activation and no stages.
    const Tensor& out = call.output();
    const int last = out.rank - 1;
    const float* added = adaptation(call, modules_, out.sizes[last]);
    if (added == nullptr) return;
    const Loop rows({&out}, axes_below(last), Loop::Order::kLogical);
    for (int64_t row = 0; row < rows.count(); ++row) {
      float* y = out.as<float>() + rows.offsets(row)[0];
      for (int64_t column = 0; column < out.sizes[last]; ++column) y[column * out.strides[last]] += *added++;
    }
  }

 private:
  void multiply(const Call& call) const {
    if (!uses_gemm_) {
      with_compute_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
      return stages_.apply(call);
    }
    gemm_.run(call, stages_, false, [&](const GemmTask& task) {
      const Loop::Offsets at = batches_.offsets(task.batch);
      const float* a = call.input(kX).as<float>() + at[1];
      int64_t row = 0;
      rows_.for_each(task.first_row, task.first_row + task.rows,
                     [&](const Loop::Offsets& in) { task.table.slots[row++] = a + in[1]; });
      const auto* residual = data_or_null<float>(call.optional(kResidual));
      return GemmOperands{
          StridedSpan(call.input(kWeight), 1).at(at[3]).data, data_or_null<float>(call.optional(kBias)),
          residual != nullptr ? residual + at[2] : nullptr, call.output().as<float>() + at[0]};
    });
  }

  template <class T>
  void run_generic(const Call& call) const {
    const Tensor& a = call.input(kX);
    const Tensor& b = call.input(kWeight);
    const Tensor* bias = call.optional(kBias);
    const Tensor* residual = call.optional(kResidual);
    const Tensor& out = call.output();
    const int last = out.rank - 1;
    const int64_t depth = a.sizes[last];
    const int64_t columns = out.sizes[last];
    const int64_t cost = std::min(depth, kMaxCount / columns) * columns;
    call.for_ranges(batches_.count() * rows_.count(), cost, [&](int64_t begin, int64_t end, int) {
      for (int64_t index = begin; index < end; ++index) {
        const Loop::Offsets batch = batches_.offsets(index / rows_.count());
        const Loop::Offsets row = rows_.offsets(index % rows_.count());
        T* y = out.as<T>() + batch[0] + row[0];
        for (int64_t first = 0, count = 0; first < columns; first += count) {
          count = std::min({kGenericColumns, columns - first, layout_.panel - first % layout_.panel});
          std::array<T, kGenericColumns> sums{};
          const int64_t start = batch[3] + layout_.column_offset(first);
          for (int64_t k = 0; k < depth; ++k) {
            const T x = a.as<T>()[batch[1] + row[1] + k * a.strides[last]];
            if (!weights_.is_narrow()) {
              add_scaled(b.as<T>() + start + k * layout_.depth_stride, layout_.column_stride, x, sums.data(),
                         count);
              continue;
            }
            for (int64_t i = 0; i < count; ++i)
              sums[i] = multiply_add(static_cast<T>(weights_.at(b.data, first + i, k)), x, sums[i]);
          }
          if (bias != nullptr)
            add_scaled<T>(bias->as<T>() + first * bias->strides[0], bias->strides[0], 1, sums.data(), count);
          if (residual != nullptr) {
            const int64_t stride = residual->strides[last];
            add_scaled<T>(residual->as<T>() + batch[2] + row[2] + first * stride, stride, 1, sums.data(),
                          count);
          }
          copy_span(StridedSpan(sums.data(), out.dtype),
                    StridedSpan(y, out.dtype, out.strides[last]).skip(first), count);
        }
        activation_.finish(StridedSpan(y, out.dtype, out.strides[last]), 1, columns, 0);
      }
    });
  }

  Loop batches_;
  Loop rows_;
  WeightLayout layout_;
  FloatWeights weights_;
  bool uses_gemm_;
  Gemm gemm_;
  Activation activation_;
  LayerStages stages_;
  Modules modules_;
};

class ExpertMatmul : public steps::ExpertMatmul {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& weights = binding.input(kWeight);
    const Tensor& out = binding.output();
    RL_EXPECT(x.rank == 2 && out.rank == 2 && x.sizes[0] == out.sizes[0] && x.sizes[1] > 0 &&
              out.sizes[1] > 0);
    RL_EXPECT(x.dtype == DType::kFloat32 && out.dtype == x.dtype && has_unit_stride(x, 1) &&
              out.is_contiguous());
    RL_EXPECT(is_optional_vector(&binding.input(kExpert), x.sizes[0], DType::kInt64));
    RL_EXPECT(weights.rank == 4 && weights.is_contiguous());
    binding.microkernels = binding.microkernels.or_portable();
    const int64_t panel = binding.get(steps::Layer::kPanelWidth);
    FloatWeights format;
    RL_TRY(format.bind(binding, panel, 1, x.sizes[1]));
    RL_EXPECT(panel > 0 && weights.sizes[1] == ceil_div(out.sizes[1], panel));
    RL_EXPECT(format.is_narrow() || (weights.sizes[2] == x.sizes[1] && weights.sizes[3] == panel));
    const WeightLayout layout =
        format.is_narrow() ? format.layout() : WeightLayout{panel, x.sizes[1] * panel, 1, 0, panel};
    return gemm_.bind(binding, {std::max<int64_t>(x.sizes[0], 1), 1, out.sizes[1], 1, x.sizes[1], 0, 0},
                      layout, format);
  }

  void run(Call& call) const {
    const Tensor& x = call.input(kX);
    const Tensor& weights = call.input(kWeight);
    if (!check_experts(call)) return;
    gemm_.run(call, LayerStages{}, false, [&](const GemmTask& task) {
      task.table.slots[0] = x.as<float>() + task.batch * x.strides[0];
      return GemmOperands{StridedSpan(weights, 1).at(expert_of(call, task.batch) * weights.strides[0]).data,
                          nullptr, nullptr, call.output().as<float>() + task.batch * call.output().sizes[1]};
    });
  }

 private:
  Gemm gemm_;
};

}  // namespace

extern const Kernel kMatmul = define<Matmul>();
extern const Kernel kExpertMatmul = define<ExpertMatmul>();

}  // namespace rushlight::kernels
