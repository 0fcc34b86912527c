#include <utility>

#include "import/alias.h"
#include "import/aten/common.h"
#include "ir/strides.h"

namespace rushlight::import::aten {
namespace {

using Bound = std::optional<Size>;

/// Fills in the size that is given as -1.
Shape completed(const Shape& shape, const Size& count) {
  const int64_t open = shape.index_of(-1);
  return open == shape.size() ? shape : shape.with(open, floor_div(count, product(shape.without(open))));
}

Value view_as_shape(Value x, const Shape& shape) { return reshape(x, completed(shape, x.count())); }

Value view_as_type(Value x, const Call& call) {
  const int from = size_of(x.dtype());
  const int to = size_of(call.dtype);
  if (to > from) x = reshape(x, x.shape().replacing(-1, {floor_div(x.size(-1), to / from), to / from}));
  return to < from ? flatten(bitcast(x, call.dtype), -2) : bitcast(x, call.dtype);
}

Value squeeze(Value x, const std::optional<Ints>& dims) {
  if (x.rank() == 0) return x;
  const Ints axes = dims.value_or(all_axes(x)).map([&](int64_t dim) { return x.axis(dim); });
  Shape shape;
  for (const int64_t axis : all_axes(x)) {
    if (axes.contains(axis) && x.size(axis) == 1) continue;
    if (axes.contains(axis))
      require(1 - equal(x.size(axis), 1), "an axis that export did not squeeze has size 1");
    shape.push_back(x.size(axis));
  }
  return reshape(x, shape);
}

Value python_slice(Value x, int64_t dim, const Bound& start, const Bound& end, const Size& step) {
  const Size& length = x.size(dim);
  const auto clamped = [&](const Size& position) {
    return min(max(from_start(position, length), 0), length);
  };
  const Size first = start ? clamped(*start) : 0;
  return slice(x, dim, first, ceil_div(max((end ? clamped(*end) : length) - first, 0), step), step);
}

Value narrow(Value x, int64_t dim, const Size& start, const Size& length) {
  const Size first = from_start(start, x.size(dim));
  require(
      min(min(less_equal(0, first), less_equal(0, length)), less_equal(first + length, x.size(dim))),
      fmt::format("position {} is out of range for an axis of size {}", start.text(), x.size(dim).text()));
  return slice(x, dim, first, length);
}

Value select(Value x, int64_t dim, const Size& index) { return pick(narrow(x, dim, index, 1), dim, 0); }

Values split_into(Value x, const Shape& sizes, int64_t dim) {
  Size end = 0;
  Values parts =
      sizes.map([&](const Size& size) { return narrow(x, dim, std::exchange(end, end + size), size); });
  require(equal(end, x.size(dim)), "the sizes of the parts must add up to the whole");
  return parts;
}

Values split_evenly(Value x, const Size& size, int64_t dim, const Call& call) {
  const Size last = x.size(dim) - size * (call.result_count - 1);
  require(less_equal(last, size), "there are more parts than there were at export");
  return split_into(x, Shape(call.result_count - 1, size) + Shape{last}, dim);
}

Values split_at(Value x, const Shape& positions, int64_t dim) {
  return range(0, positions.size() + 1).map([&](int64_t i) {
    return python_slice(x, dim, i > 0 ? positions[i - 1] : Bound(),
                        i < positions.size() ? positions[i] : Bound(), 1);
  });
}

Value move_axes(Value x, const Ints& sources, const Ints& destinations) {
  if (x.rank() == 0) return x;
  Ints order(x.rank(), -1);
  for (int64_t i = 0; i < sources.size(); ++i) order[destinations[i]] = x.axis(sources[i]);
  for (const int64_t axis : all_axes(x)) {
    if (!order.contains(axis)) order[order.index_of(-1)] = axis;
  }
  return permute(x, order);
}

Value reverse_axes(Value x) {
  return permute(x, all_axes(x).map([](int64_t axis) { return -1 - axis; }));
}

Values meshgrid(const Values& vectors, std::string_view indexing) {
  const bool swapped = indexing == "xy" && vectors.size() > 1;
  return broadcast(range(0, vectors.size()).map([&](int64_t i) {
    return along(vectors[i], swapped && i < 2 ? 1 - i : i, vectors.size());
  }));
}

/// `base`, after `values` are written to its view `part`.
Value written(Value base, Value part, Value values) {
  const Alias whole(base);
  whole.view(part).value().write(values);
  return whole.whole();
}

void define_reshapes(Table& t) {
  t.view(kPassThrough, "alias|detach|lift_fresh|positive|resolve_conj|resolve_neg(self)",
         [](Value x) { return x; });
  t.view("view|_unsafe_view(self, size)", view_as_shape);
  t.view("view(self)", view_as_type);
  t.view("view_as(self, other)", [](Value x, Value other) { return reshape(x, other.shape()); });
  t.view_or_copy(kRearrange, "reshape(self, shape)", view_as_shape);
  t.view_or_copy(kRearrange, "reshape_as(self, other)",
                 [](Value x, Value other) { return reshape(x, other.shape()); });
  t.view_or_copy(kPassThrough, "flatten|ravel(self, start_dim=0, end_dim=-1)",
                 [](Value x, int64_t first, int64_t last) { return flatten(x, first, last); });
  t.view("unflatten(self, dim, sizes)", [](Value x, int64_t dim, const Shape& sizes) {
    return reshape(x, x.shape().replacing(dim, completed(sizes, x.size(dim))));
  });
  t.view("squeeze(self, dim=None)", squeeze);
  t.view("unsqueeze(self, dim)", [](Value x, int64_t dim) { return unsqueeze(x, dim); });
  t.view("expand|broadcast_to(self, size; implicit)", [](Value x, Shape shape) {
    for (int64_t axis = -x.rank(); axis < 0; ++axis) {
      if (shape[axis] == -1) shape[axis] = x.size(axis);
    }
    return expand(x, shape);
  });
  t.view("expand_as(self, other)", [](Value x, Value other) { return expand(x, other.shape()); });
  t.view("broadcast_tensors(tensors)", broadcast);
  t.view("meshgrid(tensors, indexing='ij')", meshgrid);
  t.view("real(self)", real_part);
  t.view("imag(self)", imaginary_part);
  t.view("view_as_real|view_as_complex(self)",
         [](Value x, const Call& call) { return bitcast(x, call.dtype); });
}

void define_slices(Table& t) {
  t.view("slice(self, dim=0, start=None, end=None, step=1)", python_slice);
  t.view("narrow(self, dim, start, length)", narrow);
  t.view("select(self, dim, index)", select);
  t.view("split|split_with_sizes|unsafe_split_with_sizes(self, split_sizes, dim=0)", split_into);
  t.view("split|unsafe_split(self, split_size, dim=0)",
         [](Value x, const Argument& size, int64_t dim, const Call& call) {
           Shape sizes;
           load(size, sizes);
           return size.items ? split_into(x, sizes, dim) : split_evenly(x, sizes[0], dim, call);
         });
  t.view("chunk|unsafe_chunk(self, chunks, dim=0)",
         [](Value x, int64_t chunks, int64_t dim, const Call& call) {
           return split_evenly(x, ceil_div(x.size(dim), chunks), dim, call);
         });
  t.view("tensor_split(self, indices, dim=0)", split_at);
  t.view("tensor_split(self, sections, dim=0)", [](Value x, int64_t sections, int64_t dim) {
    const auto length = [&](int64_t i) { return floor_div(x.size(dim) + (sections - 1 - i), sections); };
    return split_into(x, range(0, sections).map(length), dim);
  });
  t.view("unbind(self, dim=0)", [](Value x, int64_t dim, const Call& call) {
    return split_into(x, Shape(call.result_count, 1), dim).map([&](Value part) {
      return pick(part, dim, 0);
    });
  });
  t.view("diagonal(self, offset=0, dim1=0, dim2=1)", diagonal);
  t.view("unfold(self, dimension, size, step)", [](Value x, int64_t dim, const Size& size, const Size& step) {
    return x.rank() == 0 ? slice(flatten(x), 0, 0, size) : windows(x, dim, size, step);
  });
  t.view("as_strided(self, size, stride, storage_offset=0)", strided);

  t.exact(kJoin, "slice_scatter(self, src, dim=0, start=None, end=None, step=1)",
          [](Value x, Value source, int64_t dim, const Bound& start, const Bound& end, const Size& step) {
            return written(x, python_slice(x, dim, start, end, step), source);
          });
  t.exact(kJoin, "select_scatter(self, src, dim, index)",
          [](Value x, Value source, int64_t dim, const Size& index) {
            return written(x, select(x, dim, index), source);
          });
  t.exact("diagonal_scatter(self, src, offset=0, dim1=0, dim2=1)",
          [](Value x, Value source, const Size& offset, int64_t first, int64_t second) {
            return written(x, diagonal(x, offset, first, second), source);
          });
  t.exact("as_strided_scatter(self, src, size, stride, storage_offset=None)",
          [](Value x, Value source, const Shape& shape, const Shape& strides, const Bound& offset) {
            return written(x, strided(x, shape, strides, offset.value_or(0)), source);
          });
  t.exact("fill_diagonal(self, fill_value)", [](Value x, Value value) {
    if (x.rank() != 2) unsupported("it needs a matrix");
    return written(x, diagonal(x, 0, 0, 1), value);
  });
  t.exact("diag_embed(self, offset=0, dim1=-2, dim2=-1)",
          [](Value x, int64_t offset, int64_t first, int64_t second) {
            const Size side = x.size(-1) + std::abs(offset);
            const Value zeros = full(x.shape().replacing(-1, {side, side}), 0, x.dtype());
            return move_axes(written(zeros, diagonal(zeros, offset, -2, -1), x), {-2, -1}, {first, second});
          });
}

}  // namespace

Value diagonal(Value x, const Size& offset, int64_t first, int64_t second) {
  x = move_axes(x, {first, second}, {-2, -1});
  const Size row = max(-offset, 0);
  const Size column = max(offset, 0);
  const Size length = max(min(x.size(-2) - row, x.size(-1) - column), 0);
  return slice(flatten(x, -2), -1, row * x.size(-1) + column, length, x.size(-1) + 1);
}

Value windows(Value x, int64_t axis, const Size& size, const Size& step, const Size& dilation) {
  const Shape strides = dense_strides(x.shape());
  const Size count = floor_div(x.size(axis) - (size - 1) * dilation - 1, step) + 1;
  return strided(x, x.shape().with(axis, count) + Shape{size},
                 strides.with(axis, strides[axis] * step) + Shape{strides[axis] * dilation}, 0);
}

void define_views(Table& t) {
  define_reshapes(t);
  define_slices(t);
  t.view(kPassThrough, "permute(self, dims)", permute);
  t.view("transpose|swapaxes|swapdims|mT(self, dim0|axis0=-2, dim1|axis1=-1)", transpose);
  t.view("t|numpy_T(self)", reverse_axes);
  t.view("movedim|moveaxis(self, source, destination)", move_axes);
}

}  // namespace rushlight::import::aten
