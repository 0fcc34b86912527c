#include "kernels/copy.h"

#include "kernels/box_loop.h"
#include "kernels/selection.h"

namespace rushlight::kernels {
namespace {

// The lines of both sides of such a box stay in the first-level cache.
constexpr int64_t kBoxBytes = 16384;

void copy_by_boxes(const Call& call, const Tensor& from, const Tensor& to) {
  const BoxLoop<kFewOperands> boxes(std::array{&to, &from}, kBoxBytes / size_of(to.dtype));
  call.for_ranges(boxes.count(), boxes.most_elements(), [&](int64_t begin, int64_t end, int) {
    boxes.for_each(begin, end, [&](const Loop::Offsets& at, const BoxSizes& sizes) {
      copy_box(boxes.box_of(from, 1, at), boxes.box_of(to, 0, at), sizes);
    });
  });
}

struct Copy : steps::Copy {
  static Status bind(Binding& binding) {
    const Tensor& from = binding.input(kX);
    const Tensor& to = binding.output();
    RL_REQUIRE(same_shape(from, to), kInput, "shapes {} and {} do not match", from.shape(), to.shape());
    RL_EXPECT((from.dtype == DType::kComplex64) == (to.dtype == DType::kComplex64));
    return {};
  }

  static void run(Call& call) { copy(call, call.input(kX), call.output()); }
};

}  // namespace

void copy(const Call& call, const Tensor& from, const Tensor& to) {
  const Loop loop({&to, &from});
  if (!kIsSmallBuild && loop.levels() > 1) return copy_by_boxes(call, from, to);
  const StridedSpan source(from, loop.stride(1));
  const StridedSpan target(to, loop.stride(0));
  call.for_ranges(loop.count(), 1, [&](int64_t begin, int64_t end, int) {
    loop.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t length) {
      copy_span(source.at(at[1]), target.at(at[0]), length);
    });
  });
}

extern const Kernel kCopy = define<Copy>();

}  // namespace rushlight::kernels
