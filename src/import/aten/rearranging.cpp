#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

Value cat(Values parts, int64_t dim, const Call& call) {
  // An empty vector goes with tensors of any shape.
  std::erase_if(parts, [](Value part) { return part.shape() == Shape{0}; });
  return parts.empty() ? iota(0)
                       : concat(parts.map([&](Value part) { return convert(part, call.dtype); }), dim);
}

Value repeat(Value x, Shape times) {
  times = Shape(std::max<int64_t>(x.rank() - times.size(), 0), 1) + times;
  x = reshape(x, Shape(times.size() - x.rank(), 1) + x.shape());
  // The last axis goes first, because the earlier ones then copy long runs.
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    x = flatten(expand(unsqueeze(x, axis), x.shape().replacing(axis, {times[axis], x.size(axis)})), axis,
                axis + 1);
  }
  return x;
}

Value roll(Value x, const Shape& shifts, const Ints& dims) {
  if (dims.empty()) return reshape(roll(flatten(x), shifts, {0}), x.shape());
  if (x.count() == 0) return x;
  for (int64_t i = 0; i < dims.size(); ++i) {
    const Size& length = x.size(dims[i]);
    const Size shift = floor_mod(shifts[i], length);
    x = concat({slice(x, dims[i], length - shift, shift), slice(x, dims[i], 0, length - shift)}, dims[i]);
  }
  return x;
}

Value pad_with(Value x, const Shape& amounts, Value number) {
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (int64_t i = 0; i < amounts.size(); i += 2) before[-1 - i / 2] = amounts[i];
  for (int64_t i = 1; i < amounts.size(); i += 2) after[-1 - i / 2] = amounts[i];
  return pad(x, before, after, number ? number : 0);
}

Value triangle(Value x, const Size& offset, const Call& call) {
  const Value above = iota(x.size(-1)) - unsqueeze(iota(x.size(-2)), 1);
  return where(call.name == "tril" ? above <= offset : above >= offset, x, convert(0, x.dtype()));
}

/// The result is built channels-last, as the convolutions around it want it.
Value pixel_shuffle(Value x, const Size& factor) {
  const Shape batch = x.shape().before(-3);
  const Size channels = floor_div(x.size(-3), factor * factor);
  const Value split = reshape(x, {product(batch), channels, factor, factor, x.size(-2), x.size(-1)});
  return move_axis(reshape(permute(split, {0, 4, 2, 5, 3, 1}),
                           batch + Shape{x.size(-2) * factor, x.size(-1) * factor, channels}),
                   -1, -3);
}

Value pixel_unshuffle(Value x, const Size& factor) {
  const Shape batch = x.shape().before(-3);
  const Size height = floor_div(x.size(-2), factor);
  const Size width = floor_div(x.size(-1), factor);
  const Value split = reshape(x, {product(batch), x.size(-3), height, factor, width, factor});
  return move_axis(
      reshape(permute(split, {0, 2, 4, 1, 3, 5}), batch + Shape{height, width, x.size(-3) * factor * factor}),
      -1, -3);
}

Value channel_shuffle(Value x, const Size& groups) {
  const Shape split{x.size(0), groups, floor_div(x.size(1), groups), product(x.shape().from(2))};
  return reshape(permute(reshape(x, split), {0, 2, 1, 3}), x.shape());
}

/// [..., C, H, W] becomes [..., C * window, positions].
Value image_to_columns(Value x, const Shape& size, const Shape& dilation, const Shape& padding,
                       const Shape& stride) {
  const Shape margin = Shape(x.rank() - 2, 0) + per_axis(padding, 2);
  x = pad(x, margin, margin, 0);
  for (const int64_t axis : {0, 1})
    x = windows(x, -2, per_axis(size, 2)[axis], per_axis(stride, 2)[axis], per_axis(dilation, 2)[axis]);
  return flatten(flatten(move_axis(move_axis(x, -4, -1), -4, -1), -2), -4, -2);
}

Value columns_to_image(Value x, const Shape& image, const Shape& size, const Shape& dilation,
                       const Shape& padding, const Shape& stride) {
  // Pixels are numbered from 1, so that the padding adds up in a pixel 0 that is then dropped.
  const Size pixels = product(per_axis(image, 2));
  const Value places = flatten(image_to_columns(reshape(iota(pixels, 1), Shape{1} + per_axis(image, 2)), size,
                                                dilation, padding, stride));
  const Shape planes = x.shape().before(-2) + Shape{floor_div(x.size(-2), product(per_axis(size, 2)))};
  const Value sums = put(full(planes + Shape{pixels + 1}, 0, x.dtype()), -1, places,
                         reshape(x, planes + places.shape()), "add");
  return reshape(slice(sums, -1, 1, pixels), planes + per_axis(image, 2));
}

}  // namespace

Value pad_from_edges(Value x, const Shape& amounts, std::string_view mode) {
  if (mode == "circular") x = pad_with(x, amounts.map([](const Size& amount) { return min(amount, 0); }), {});
  for (int64_t i = 0; i < amounts.size(); i += 2) {
    const int64_t axis = -1 - i / 2;
    const Size& length = x.size(axis);
    const Size before = mode == "circular" ? max(amounts[i], 0) : amounts[i];
    const Size after = mode == "circular" ? max(amounts[i + 1], 0) : amounts[i + 1];
    if (before == 0 && after == 0) continue;
    const Value position = iota(before + length + after, -before);
    if (mode == "reflect") {
      require(less(max(before, after), length), "reflection padding must be smaller than the input");
      x = take(x, axis, length - 1 - abs(length - 1 - abs(position)));
    } else {
      x = take(x, axis,
               mode == "circular" ? binary("floor_mod", position, length) : clamp(position, 0, length - 1));
    }
  }
  return x;
}

void define_rearranging(Table& t) {
  t.exact(kJoin, "cat|concat|concatenate(tensors, dim=0)", cat);
  t.exact(kJoin, "stack(tensors, dim=0)", stack);
  t.exact(kRearrange, "repeat|tile(self, repeats|dims)", repeat);
  t.exact(kRearrange, "roll(self, shifts, dims=None)", roll);
  t.exact(kRearrange, "flip(self, dims)", [](Value x, const Ints& dims) {
    if (x.rank() == 0) return x;
    for (const int64_t dim : dims) x = flip(x, dim);
    return x;
  });
  t.exact(kRearrange, "pad|constant_pad_nd(self, pad, mode='constant', value=None)",
          [](Value x, const Shape& amounts, std::string_view mode, Value number) {
            return mode == "constant" ? pad_with(x, amounts, number) : pad_from_edges(x, amounts, mode);
          });
  t.exact(kRearrange,
          "reflection_pad1d|reflection_pad2d|reflection_pad3d|"
          "replication_pad1d|replication_pad2d|replication_pad3d(self, padding)",
          [](Value x, const Shape& amounts, const Call& call) {
            return pad_from_edges(x, amounts, call.name.starts_with("reflection") ? "reflect" : "replicate");
          });
  t.exact("tril|triu(self, diagonal=0)", triangle);
  t.exact(kPassThrough, "pixel_shuffle(self, upscale_factor)", pixel_shuffle);
  t.exact(kPassThrough, "pixel_unshuffle(self, downscale_factor)", pixel_unshuffle);
  t.exact(kPassThrough, "channel_shuffle(self, groups)", channel_shuffle);
  t.exact(kRearrange, "im2col(self, kernel_size, dilation, padding, stride)", image_to_columns);
  t.math("col2im(self, output_size, kernel_size, dilation, padding, stride)", columns_to_image);
}

}  // namespace rushlight::import::aten
