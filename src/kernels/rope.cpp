#include "kernels/kernel.h"
#include "kernels/loop.h"
#include "kernels/tuned.h"

namespace rushlight::kernels {
namespace {

/// out = x * cosines + concat(-b, a) * sines, where a and b are the halves of the last axis of x.
class Rope {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    const int last = out.rank - 1;
    RL_EXPECT(out.rank >= 1 && out.dtype == DType::kFloat32 && out.sizes[last] % 2 == 0);
    RL_EXPECT(has_unit_stride(out, last));
    for (const Tensor* x : binding.inputs) RL_EXPECT(same_type(*x, out) && has_unit_stride(*x, last));
    half_ = out.sizes[last] / 2;
    rows_ = Loop({&out, &binding.input(0), &binding.input(1), &binding.input(2)}, axes_below(last));
    tuned_ = binding.tuned != nullptr ? binding.tuned : &kTuned_portable;
    return {};
  }

  void run(Call& call) const {
    if (half_ == 0) return;
    call.for_ranges(rows_.count(), 2 * half_, [&](int64_t begin, int64_t end, int) {
      rows_.for_each(begin, end, [&](const Loop::Offsets& at) {
        tuned_->rotate(call.input(0).as<float>() + at[1], call.input(1).as<float>() + at[2],
                       call.input(2).as<float>() + at[3], call.output().as<float>() + at[0], half_);
      });
    });
  }

 private:
  Loop rows_;
  int64_t half_;
  const Tuned* tuned_;
};

}  // namespace

extern const Kernel kRope = define<Rope>("rotary", {3});

}  // namespace rushlight::kernels
