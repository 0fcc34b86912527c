#include "kernels/copy.h"

#include <cstdlib>

#include "kernels/loop.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {
namespace {

// A tile of 32 x 32 elements keeps the lines of both sides in the first-level cache.
constexpr int64_t kTile = 32;

/// The axis along which `x` is closest to contiguous, or -1 if it has just one element.
int finest_axis(const Tensor& x) {
  int best = -1;
  for (int axis = 0; axis < x.rank; ++axis) {
    if (x.sizes[axis] == 1 || x.strides[axis] == 0) continue;
    if (best < 0 || std::abs(x.strides[axis]) < std::abs(x.strides[best])) best = axis;
  }
  return best;
}

/// For tensors that are contiguous along different axes. Spans follow `along`, which is the longer one.
void transpose(const Call& call, const Tensor& from, const Tensor& to, int along, int across) {
  const Loop outer({&to, &from}, ~(axis_bit(along) | axis_bit(across)));
  const int64_t width = std::min(kTile, to.sizes[across]);
  const int64_t length = kTile * kTile / width;
  const int64_t tiles_along = ceil_div(to.sizes[along], length);
  const int64_t tiles = tiles_along * ceil_div(to.sizes[across], width);
  const StridedSpan source(from, from.strides[along]);
  const StridedSpan target(to, to.strides[along]);
  const int64_t tile_cost = 2 * width * std::min(length, to.sizes[along]);
  call.for_ranges(outer.count() * tiles, tile_cost, [&](int64_t begin, int64_t end, int) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Loop::Offsets at = outer.offsets(tile / tiles);
      const int64_t start = tile % tiles_along * length;
      const int64_t first = tile % tiles / tiles_along * width;
      for (int64_t line = first; line < std::min(first + width, to.sizes[across]); ++line) {
        copy_span(source.at(at[1] + line * from.strides[across]).skip(start),
                  target.at(at[0] + line * to.strides[across]).skip(start),
                  std::min(length, to.sizes[along] - start));
      }
    }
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
  if (loop.count() > kTile && std::abs(loop.stride(1)) > 1) {
    const int read = finest_axis(from);
    const int written = finest_axis(to);
    if (read != written && read >= 0 && written >= 0) {
      const bool reads_longer = to.sizes[read] > to.sizes[written] && to.sizes[written] < kTile;
      if (reads_longer) return transpose(call, from, to, read, written);
      return transpose(call, from, to, written, read);
    }
  }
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
