#include "kernels/integer/gemm.h"
#include "kernels/loop.h"

namespace rushlight::kernels {
namespace {

class IntegerMatmul : public steps::IntegerMatmul {
 public:
  Status bind(Binding& binding) {
    const Tensor& a = binding.input(kX);
    const Tensor& b = binding.input(kWeight);
    const Tensor* residual = binding.optional(kResidual);
    const Tensor& out = binding.output();
    const int last = out.rank - 1;
    RL_EXPECT(out.rank >= 2 && b.rank >= 2 && same_shape_but_for(last, a, out) && has_unit_stride(a, last));
    RL_EXPECT(residual == nullptr || same_type(*residual, out));
    RL_TRY(check_row_scales(binding));

    const int64_t depth = a.sizes[last];
    const int64_t columns = out.sizes[last];
    const int64_t panel = binding.get(kPanelWidth);
    const bool shared = panel != 0 || b.rank == 2;
    IntegerWeights weights;
    if (panel != 0) {
      RL_EXPECT(b.rank == 4);
      RL_TRY(weights.bind_packed(binding, panel, depth));
      RL_EXPECT(b.sizes[0] == ceil_div(columns, panel));
      weights.layout.panel_stride = b.strides[0];
    } else {
      RL_REQUIRE(b.sizes[b.rank - 2] == depth, kInput, "shapes {} and {} cannot be multiplied", a.shape(),
                 b.shape());
      RL_EXPECT(b.sizes[b.rank - 1] == columns && (shared || same_shape_but_for(last - 1, b, out)));
      weights.layout = {.panel = std::max<int64_t>(columns, 1),
                        .column_stride = b.strides[b.rank - 1],
                        .depth_stride = b.strides[b.rank - 2]};
    }
    // With one `b` for all, every leading axis counts as rows.
    const Axes batch_axes = shared ? 0 : axes_below(last - 1);
    const Axes row_axes = axes_below(last) & ~batch_axes;
    batches_ = Loop({&out, residual, shared ? nullptr : &b}, batch_axes, Loop::Order::kLogical);
    rows_ = Loop({&a, binding.optional(kRowScale), binding.optional(kRowZeroPoint)}, axes_below(last),
                 Loop::Order::kLogical);
    const Loop out_rows({&out, residual}, row_axes, Loop::Order::kLogical);
    RL_EXPECT(out_rows.levels() == 1);
    batch_rows_ = out_rows.count();
    return gemm_.bind(
        binding, {batches_.count(), batch_rows_, columns, 1, depth, out_rows.stride(0), out_rows.stride(1)},
        weights, last);
  }

  void run(Call& call) const {
    const StridedSpan a(call.input(kX), 1);
    const auto* scales = data_or_null<float>(call.optional(kRowScale));
    const auto* zero_points = data_or_null<int64_t>(call.optional(kRowZeroPoint));
    gemm_.run(call, [&](const GemmTask& task, const IntegerGemm::Rows& rows) {
      const int64_t first = task.batch * batch_rows_ + task.first_row;
      int64_t row = 0;
      rows_.for_each(first, first + task.rows, [&](const Loop::Offsets& at) {
        if (scales != nullptr) {
          rows.scales[row] = scales[at[1]];
          rows.zero_points[row] = static_cast<uint32_t>(zero_points[at[2]]);
        }
        task.table.slots[row++] = a.at(at[0]).data;
      });
      const Loop::Offsets at = batches_.offsets(task.batch);
      return LayerOffsets{.weight = at[2], .residual = at[1], .out = at[0]};
    });
  }

 private:
  static Status check_row_scales(const Binding& binding) {
    const Tensor& a = binding.input(kX);
    const Tensor* scales = binding.optional(kRowScale);
    const Tensor* zero_points = binding.optional(kRowZeroPoint);
    if (scales == nullptr && zero_points == nullptr) return {};
    RL_EXPECT(scales != nullptr && zero_points != nullptr && same_shape(*scales, *zero_points));
    RL_EXPECT(scales->dtype == DType::kFloat32 && zero_points->dtype == DType::kInt64);
    RL_EXPECT(same_shape_but_for(a.rank - 1, a, *scales) && scales->sizes[a.rank - 1] == 1);
    return {};
  }

  Loop batches_;
  Loop rows_;
  int64_t batch_rows_;
  IntegerGemm gemm_;
};

}  // namespace

extern const Kernel kIntegerMatmul = define<IntegerMatmul>();

}  // namespace rushlight::kernels
