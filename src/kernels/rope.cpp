#include "kernels/kernel.h"
#include "kernels/loop.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::kernels {
namespace {

class Rope : public steps::Rope {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    const int last = out.rank - 1;
    RL_EXPECT(out.rank >= 1 && out.dtype == DType::kFloat32 && out.sizes[last] % 2 == 0);
    RL_EXPECT(has_unit_stride(out, last));
    for (const Tensor* x : binding.inputs) RL_EXPECT(same_type(*x, out) && has_unit_stride(*x, last));
    half_ = out.sizes[last] / 2;
    rows_ =
        Loop({&out, &binding.input(kX), &binding.input(kCosines), &binding.input(kSines)}, axes_below(last));
    microkernel_ = binding.microkernels.or_portable().function(micro::kRope);
    return {};
  }

  void run(Call& call) const {
    if (half_ == 0) return;
    call.for_ranges(rows_.count(), 2 * half_, [&](int64_t begin, int64_t end, int) {
      rows_.for_each(begin, end, [&](const Loop::Offsets& at) {
        microkernel_(call.input(kX).as<float>() + at[1], call.input(kCosines).as<float>() + at[2],
                     call.input(kSines).as<float>() + at[3], call.output().as<float>() + at[0], half_);
      });
    });
  }

 private:
  Loop rows_;
  int64_t half_;
  FunctionOf<micro::kRope> microkernel_;
};

}  // namespace

extern const Kernel kRope = define<Rope>();

}  // namespace rushlight::kernels
