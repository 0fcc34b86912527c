// Attention with an online softmax. A work group has one query. Its members first take a key each, and then a
// column of the values each.

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/kernels/functions.h"
#include "backends/vulkan/compile/kernels/walk.h"

namespace rushlight::vulkan {
namespace {

using ir::range;
using enum AttentionStep::Input;

constexpr int64_t kUnrolled = 8;

class Attention {
 public:
  explicit Attention(Kernel& kernel)
      : kernel_(kernel),
        out_(kernel.output()),
        batch_(range(0, out_.shape.size() - 1)),
        length_(kernel.step.inputs[kKeys].shape[-2]),
        team_(kernel, product(out_.shape.before(-1)), kGroupSize, true),
        begin_(greatest(own(kBegin, 0), 0)),
        end_(least(own(kEnd, length_), length_)) {}

  void write() {
    const Accessor values = kernel_.input(kValues);
    const Size& width = out_.shape[-1];
    if (!width.is_constant()) unsupported("the width of its values varies");
    const Scalars columns = range(0, ceil_div(width.constant(), kGroupSize)).map([this](int64_t turn) {
      return team_.member + turn * kGroupSize;
    });
    const Variables sums = variables(columns.size(), 0.0);
    const Scalar sink = own(kSink, -HUGE_VALF);
    const Variable top(greatest(sink, std::numeric_limits<float>::lowest()));
    // Each member holds a part of it.
    const Variable total(where(equal(team_.member, 0), unary_function("exp", sink - top.get()), 0.0));
    const Shared weights(Scalar::kFloat, kGroupSize);

    loop(begin_, end_, kGroupSize, ceil_div(length_, kGroupSize), [&](Scalar first) {
      const Scalar position = first + team_.member;
      const Scalar score = where(position < end_, score_at(least(position, end_ - 1)), -HUGE_VALF);
      const Scalar highest =
          greatest(top.get(), team_.combine({score}, [](const Scalars& a, const Scalars& b) {
            return Scalars{greatest(a[0], b[0])};
          })[0]);
      const Scalar fading = unary_function("exp", top.get() - highest);
      const Scalar weight = unary_function("exp", score - highest);
      top.set(highest);
      total.set(total.get() * fading + weight);
      weights.set(team_.member, weight);
      barrier();
      set(sums, values_of(sums).map([&](Scalar sum) { return sum * fading; }));
      loop(0, least(end_ - first, kGroupSize), kUnrolled, kGroupSize / kUnrolled, [&](Scalar start) {
        for (int64_t next = 0; next < kUnrolled; ++next) {
          const Scalar row = base(values) + least(first + start + next, end_ - 1) * values.strides[-2];
          const Scalar factor = weights.get(start + next);
          for (int64_t i = 0; i < sums.size(); ++i)
            sums[i].add(factor * values.load(row + least(columns[i], width - 1) * values.strides[-1]));
        }
      });
    });

    const Scalar whole = team_.sum(total.get());
    for (int64_t i = 0; i < sums.size(); ++i) {
      const Scalar result = where(equal(whole, 0), 0.0, sums[i].get() / whole);
      check_cached(result);
      when(columns[i] < width, [&] { out_.store(base(out_) + columns[i] * out_.strides[-1], result); });
    }
  }

 private:
  Scalar base(const Accessor& x) const { return x.place(batch_, team_.row); }

  Scalar own(int64_t input, Scalar otherwise) const {
    return kernel_.has_input(input) ? kernel_.input(input).load(base(kernel_.input(input))) : otherwise;
  }

  void check_cached(Scalar x) const {
    if (kernel_.get(AttentionStep::kHasHalfCache)) kernel_.fail_if(!is_finite(x), Fault::kCache);
  }

  Scalar score_at(Scalar position) const {
    const Accessor query = kernel_.input(kQuery);
    const Accessor keys = kernel_.input(kKeys);
    int64_t together = 4 * kLanes;
    while (!divides(together, query.shape[-1])) together /= 2;
    const Scalar query_start = base(query);
    const Scalar key_start = base(keys) + position * keys.strides[-2];
    const Variable sum(0.0);
    loop(0, query.shape[-1], together, [&](Scalar first) {
      const Scalars a = query.load(query_start, -1, first, together);
      const Scalars b = keys.load(key_start, -1, first, together);
      for (int64_t i = 0; i < together; ++i) sum.set(multiply_add(a[i], b[i], sum.get()));
    });
    check_cached(sum.get());
    Scalar score = sum.get() * kernel_.get(steps::CachedAttention::kScale);
    if (const double cap = kernel_.get(steps::CachedAttention::kCap); cap != 0)
      score = cap * unary_function("tanh", score);
    if (!kernel_.has_input(kMask)) return score;
    const Accessor mask = kernel_.input(kMask);
    return score + mask.load(base(mask) + position * mask.strides[-1]);
  }

  Kernel& kernel_;
  Accessor out_;
  Ints batch_;
  Size length_;
  Team team_;
  Scalar begin_;
  Scalar end_;
};

}  // namespace

void write_attention(Kernel& kernel) { Attention(kernel).write(); }

}  // namespace rushlight::vulkan
