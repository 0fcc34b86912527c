#include "backends/vulkan/compile/kernels/product.h"

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/kernels/functions.h"

namespace rushlight::vulkan {
namespace {

using ir::range;
using W = steps::Windowed;

/// Of an image whose channels are split into groups.
constexpr int64_t kFirstSpatial = 3;

/// How many of a matmul's first axes its weights differ along.
int64_t batch_rank(Kernel& kernel) {
  const int64_t rank = kernel.step.inputs[LayerStep::kWeight].shape.size();
  return rank - (kernel.has(steps::Layer::kPanelWidth) ? 3 : 2);
}

}  // namespace

Product::Product(Kernel& kernel)
    : kernel_(kernel),
      taps_(kernel.step.attributes.sizes(LayerStep::kTaps)),
      x_(grouped(kernel.input(LayerStep::kX))),
      out_(grouped(kernel.output())),
      batch_axes_(taps_.empty() ? range(0, batch_rank(kernel)) : Ints{1}),
      row_axes_(taps_.empty() ? range(batch_axes_.size(), x_.shape.size() - 1)
                              : Ints{0} + range(kFirstSpatial, x_.shape.size())),
      axis_(taps_.empty() ? -1 : 2),
      batches(product(out_.shape.take(batch_axes_))),
      rows(product(out_.shape.take(row_axes_))),
      columns(out_.shape[axis_]),
      taps(product(taps_)),
      weights(kernel, kernel.input(LayerStep::kWeight), {x_.shape[axis_], columns, taps}) {}

Accessor Product::grouped(const Accessor& x) const {
  return taps_.empty() ? x : x.split(1, kernel_.step.attributes.size(steps::Conv::kGroups));
}

Scalar Product::place(const Accessor& x, Scalar batch, Scalar row) const {
  return x.place(batch_axes_, batch) + x.place(row_axes_, row);
}

Size Product::window(steps::Integers key, int64_t axis) const {
  return kernel_.step.attributes.sizes(key)[axis];
}

Product::Row Product::row(Scalar batch, Scalar number) const {
  Row found;
  if (kernel_.has_input(LayerStep::kZeroPoint))
    found.zero_point =
        kernel_.input(LayerStep::kZeroPoint)
            .load(taps_.empty() ? place(kernel_.input(LayerStep::kZeroPoint), batch, number) : Scalar(0));
  const auto stays = [this](int64_t axis) {
    return taps_[axis] == 1 && window(W::kStride, axis) == 1 && window(W::kPadBefore, axis) == 0 &&
           window(W::kPadAfter, axis) == 0;
  };
  if (std::ranges::all_of(range(0, taps_.size()), stays)) {
    found.place = place(x_, batch, number);
    return found;
  }
  found.place = x_.place(batch_axes_, batch);
  found.position.resize(taps_.size());
  for (int64_t axis = taps_.size() - 1; axis >= 0; --axis) {
    const Size& size = out_.shape[kFirstSpatial + axis];
    found.position[axis] = number % size * window(W::kStride, axis) - window(W::kPadBefore, axis);
    found.place = found.place + found.position[axis] * x_.strides[kFirstSpatial + axis];
    number = number / size;
  }
  found.place = found.place + x_.place({0}, number);
  return found;
}

Product::Row Product::at_tap(Row row, Scalar tap) const {
  Scalar moved = 0;
  for (int64_t axis = row.position.size() - 1; axis >= 0; tap = tap / taps_[axis--]) {
    const Scalar step = (axis == 0 ? tap : tap % taps_[axis]) * window(W::kDilation, axis);
    moved = moved + step * x_.strides[kFirstSpatial + axis];
    if (window(W::kPadBefore, axis).high() > 0 || window(W::kPadAfter, axis).high() > 0)
      row.is_real = row.is_real & is_below(row.position[axis] + step, x_.shape[kFirstSpatial + axis]);
  }
  row.place = where(row.is_real, row.place + moved, 0);
  return row;
}

Scalars Product::load(const Row& row, Scalar unit, int64_t i) const {
  const int64_t count = std::min(kLanes, weights.unit_depth - i);
  const bool is_whole = !weights.is_ragged() && (count == kLanes || count == weights.unit_depth);
  const Scalars loaded =
      is_whole
          ? x_.load(row.place, axis_, weights.depth_of(unit, i), count)
          : range(i, i + count).map([&](int64_t each) {
              return x_.load(row.place + where(weights.is_real(unit, each), weights.depth_of(unit, each), 0) *
                                             x_.strides[axis_]);
            });
  return range(0, count).map([&](int64_t next) {
    const Scalar x = is_float(x_.dtype) ? loaded[next] : to_float(loaded[next] - row.zero_point);
    return where(row.is_real & weights.is_real(unit, i + next), x, 0.0);
  });
}

Scalar Product::load_bytes(const Row& row, Scalar unit, int64_t i) const {
  return where(row.is_real, x_.load_bytes(row.place, axis_, weights.depth_of(unit, i)),
               row.zero_point * 0x01010101);
}

void Product::finish(Scalar batch, Scalar row, Scalar first_column, const Scalars& sums,
                     Scalar is_wanted) const {
  const List<Accessor> sides =
      kernel_.inputs(LayerStep::kFirstSide).map([this](const Accessor& side) { return grouped(side); });
  finish_layer(
      kernel_, out_, sides, [&](const Accessor& x) { return place(x, batch, row); }, axis_, first_column,
      sums, is_wanted);
}

}  // namespace rushlight::vulkan
