// Kernels in which a window moves over each channel on its own.

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/kernels/functions.h"

namespace rushlight::vulkan {
namespace {

using ir::range;
using W = steps::Windowed;

constexpr int64_t kMostUnrolled = 3;

/// The neighbouring channels of one invocation.
struct Pixel {
  Scalar channel;
  int64_t lanes;
  /// One for each axis, with 0 for the channels.
  Scalars position;

  Scalar base(const Accessor& x) const {
    Scalar sum = 0;
    for (int64_t axis = 0; axis < position.size(); ++axis) sum = sum + position[axis] * x.strides[axis];
    return sum;
  }
};

void for_pixels(Kernel& kernel, const Shape& shape, FunctionRef<void(const Pixel&)> body) {
  const int64_t lanes = divides(kLanes, shape[1]) ? kLanes : 1;
  const Size vectors = floor_div(shape[1], lanes);
  kernel.for_each(product(shape.with(1, vectors)), [&](Scalar number) {
    Pixel pixel{number % vectors * lanes, lanes, Scalars(shape.size(), 0)};
    number = number / vectors;
    for (int64_t axis = shape.size() - 1; axis >= 2; --axis) {
      pixel.position[axis] = number % shape[axis];
      number = number / shape[axis];
    }
    if (shape[0] != 1) pixel.position[0] = number;
    body(pixel);
  });
}

/// The positions that one window covers along one axis. Some may be padding.
struct Span {
  Scalar first;
  Size step;
  Size most_taps;
  /// Those before it and from it on are padding.
  Scalar end;
  Scalar count_with_padding;
};

Span span_of(Kernel& kernel, int64_t axis, const Size& in, const Size& out, Scalar position) {
  const auto get = [&](steps::Integers key) { return kernel.step.attributes.sizes(key)[axis - 2]; };
  if (!kernel.has(steps::Pooling::kSize)) {
    // `position * in` could overflow. Making a scalar of the largest dividend refuses sizes where this could.
    const Size whole = floor_div(in, max(out, 1));
    const Size rest = floor_mod(in, max(out, 1));
    std::ignore = Scalar((rest + 1) * out);
    const Scalar first = position * whole + position * rest / out;
    const Scalar end = (position + 1) * whole + ((position + 1) * rest + out - 1) / out;
    return {first, 1, min(in, whole + 2), end, end - first};
  }
  const Scalar first = position * get(W::kStride) - get(W::kPadBefore);
  const Size taps = get(steps::Pooling::kSize);
  // A last window that `ceil_mode` added may reach past the padding, and that part never counts.
  return {first, get(W::kDilation), taps, in, least(taps, Scalar(in + get(W::kPadAfter)) - first)};
}

/// Calls `body` for each tap along the axes from `axis` on, with a pixel that may be read, and whether that
/// is the tap's.
void for_taps(const List<Span>& spans, int64_t axis, const Pixel& pixel, Scalar is_inside,
              FunctionRef<void(const Pixel&, Scalar)> body) {
  if (axis - 2 == spans.size()) return body(pixel, is_inside);
  const Span& span = spans[axis - 2];
  const auto visit = [&](Scalar tap) {
    const Scalar position = span.first + tap * span.step;
    Pixel moved = pixel;
    moved.position[axis] = where(is_below(position, span.end), position, 0);
    for_taps(spans, axis + 1, moved, is_inside & is_below(position, span.end), body);
  };
  loop(span.most_taps, visit, kMostUnrolled);
}

}  // namespace

void write_pool(Kernel& kernel) {
  const Accessor x = kernel.input(0);
  const Accessor out = kernel.output();
  const bool is_max = kernel.get(steps::Pooling::kKind) == "max";
  const bool has_indices = kernel.step.outputs.size() > 1;
  if (!is_max && !is_float(x.dtype)) unsupported("the GPU has no mean of integers");
  for_pixels(kernel, out.shape, [&](const Pixel& pixel) {
    const List<Span> spans = range(2, x.shape.size()).map([&](int64_t axis) {
      return span_of(kernel, axis, x.shape[axis], out.shape[axis], pixel.position[axis]);
    });
    const Variables held = variables(pixel.lanes, !is_max             ? Scalar(0.0)
                                                  : is_float(x.dtype) ? Scalar(-HUGE_VALF)
                                                                      : Scalar(INT32_MIN));
    const Variables indices = variables(has_indices ? pixel.lanes : 0, -1);
    const Variable count(0);
    for_taps(spans, 2, pixel, true, [&](const Pixel& tap, Scalar is_inside) {
      const Scalars values = x.load(tap.base(x), 1, tap.channel, tap.lanes);
      if (!is_max) count.add(to_int(is_inside));
      for (int64_t lane = 0; lane < tap.lanes; ++lane) {
        const Scalar before = held[lane].get();
        Scalar takes = is_max ? (values[lane] > before) | is_nan(values[lane]) : Scalar(true);
        if (has_indices) {
          takes = takes | (indices[lane].get() < 0);
          Scalar index = 0;
          for (int64_t axis = 2; axis < x.shape.size(); ++axis)
            index = index * x.shape[axis] + tap.position[axis];
          indices[lane].set(where(is_inside & takes, index, indices[lane].get()));
        }
        held[lane].set(where(is_inside & takes, is_max ? values[lane] : before + values[lane], before));
      }
    });
    Scalars results = values_of(held);
    if (!is_max) {
      Scalar divisor = kernel.get(steps::Pooling::kCountPadding) ? Scalar(1) : count.get();
      for (const Span& span : spans)
        divisor = divisor * (kernel.get(steps::Pooling::kCountPadding) ? greatest(span.count_with_padding, 0)
                                                                       : Scalar(1));
      const int64_t given = kernel.get(steps::Pooling::kDivisor);
      divisor = to_float(given != 0 ? Scalar(given) : greatest(divisor, 1));
      for (Scalar& sum : results) sum = quotient(sum, divisor);
    }
    out.store(pixel.base(out), 1, pixel.channel, results);
    if (has_indices)
      kernel.output(1).store(pixel.base(kernel.output(1)), 1, pixel.channel, values_of(indices));
  });
}

// An invocation has a few pixels of one row, which share what they read.
void write_depthwise(Kernel& kernel) {
  const Accessor x = kernel.input(LayerStep::kX);
  const Accessor weight = kernel.input(LayerStep::kWeight);
  const Accessor out = kernel.output();
  const auto get = [&](steps::Integers key, int64_t axis) {
    return kernel.step.attributes.sizes(key)[axis < 0 ? axis : axis - 2];
  };
  const int64_t width = even_tile(out.shape[-1], kLanes);
  const int64_t stride = get(W::kStride, -1).constant();
  const int64_t dilation = get(W::kDilation, -1).constant();
  for_pixels(kernel, out.shape.with(-1, ceil_div(out.shape[-1], width)), [&](Pixel pixel) {
    const Scalar first = pixel.position[-1] * width;
    pixel.position[-1] = 0;
    const Scalar zero_point =
        kernel.has_input(LayerStep::kZeroPoint) ? kernel.input(LayerStep::kZeroPoint).load(0) : Scalar(0);
    const List<Variables> sums =
        range(0, width).map([&](int64_t /*column*/) { return variables(pixel.lanes, 0.0); });
    const Ints upper = range(2, x.shape.size() - 1);
    loop(product(weight.shape.take(upper)), [&](Scalar tap_row) {
      Pixel source = pixel;
      Scalar is_inside = true;
      Scalar rest = tap_row;
      for (int64_t axis = x.shape.size() - 2; axis >= 2; rest = rest / weight.shape[axis--]) {
        const Scalar tap = axis == 2 ? rest : rest % weight.shape[axis];
        source.position[axis] = pixel.position[axis] * get(W::kStride, axis) - get(W::kPadBefore, axis) +
                                tap * get(W::kDilation, axis);
        is_inside = is_inside & is_below(source.position[axis], x.shape[axis]);
      }
      when(is_inside, [&] {
        std::map<int64_t, Scalars> read;
        const auto column = [&](int64_t offset) {
          if (read.contains(offset)) return read.at(offset);
          const Scalar position = first * stride - get(W::kPadBefore, -1) + offset;
          const Scalar is_real = is_below(position, x.shape[-1]);
          return read[offset] =
                     x.load(source.base(x) + where(is_real, position, 0) * x.strides[-1], 1, pixel.channel,
                            pixel.lanes)
                         .map([&](Scalar each) {
                           return where(is_real, is_float(x.dtype) ? each : to_float(each - zero_point), 0.0);
                         });
        };
        List<Scalars> held = sums.map(values_of);
        for (int64_t tap = 0; tap < weight.shape[-1].constant(); ++tap) {
          const Scalars factors = weight.load(weight.place(upper, tap_row) + weight.strides[-1] * tap, 0,
                                              pixel.channel, pixel.lanes);
          for (int64_t i = 0; i < width; ++i) {
            const Scalars values = column(i * stride + tap * dilation);
            for (int64_t lane = 0; lane < pixel.lanes; ++lane)
              held[i][lane] = multiply_add(values[lane], factors[lane], held[i][lane]);
          }
        }
        for (int64_t i = 0; i < width; ++i) set(sums[i], held[i]);
      });
    });
    for (int64_t i = 0; i < width; ++i) {
      const Scalar is_wanted =
          i == 0 || divides(width, out.shape[-1]) ? Scalar(true) : first + i < out.shape[-1];
      pixel.position[-1] = where(is_wanted, first + i, first);
      finish_layer(
          kernel, out, kernel.inputs(LayerStep::kFirstSide),
          [&](const Accessor& each) { return pixel.base(each); }, 1, pixel.channel, values_of(sums[i]),
          is_wanted);
    }
  });
}

}  // namespace rushlight::vulkan
