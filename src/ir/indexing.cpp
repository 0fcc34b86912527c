#include "ir/ops.h"

namespace rushlight::ir {
namespace {

void refuse_complex(std::string_view what, Value x) {
  if (is_complex(x)) unsupported("there is no '{}' for complex numbers", what);
}

/// Applies a linear function to the two parts of complex numbers, which it sees as a new last axis.
template <class F>
Value on_parts(Value z, F function) {
  return bitcast(function(bitcast(z, DType::kFloat32)), DType::kComplex64);
}

/// `index`, flattened and spread over the other axes of `x`.
Value spread(Value index, Value x, int64_t axis) {
  return expand(along(to_index(index), axis, x.rank()), x.shape().with(axis, index.count()));
}

void require_addressable(Value x, int64_t axis, Value index) {
  if (index.rank() != x.rank())
    malformed("an index of rank {} cannot address a tensor of rank {}", index.rank(), x.rank());
  for (const int64_t other : all_axes(x).without(axis))
    require(less_equal(index.size(other), x.size(other)), "an index is larger than its tensor");
}

}  // namespace

Value reduce(std::string_view kind, Value x, const Ints& axes, bool keep_axes) {
  if (x.rank() == 0) return x;
  const Ints reduced = axes.map([&](int64_t axis) { return x.axis(axis); });
  if (is_complex(x) && (kind == "sum" || kind == "mean"))
    return on_parts(x, [&](Value parts) { return reduce(kind, parts, reduced, keep_axes); });
  refuse_complex(kind, x);
  if (kind == "mean") x = to_float(x);
  Shape kept = x.shape();
  Shape left;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (reduced.contains(axis)) {
      kept[axis] = 1;
    } else {
      left.push_back(x.size(axis));
    }
  }
  if (kept != x.shape()) x = emit(kReduce, {x}, {x.dtype(), kept}, {{steps::WithKind::kKind, kind}});
  return keep_axes ? x : reshape(x, left);
}

Value cumulate(std::string_view kind, Value x, int64_t axis) {
  if (x.rank() == 0) return x;
  refuse_complex("cumulate", x);
  const Value rows = move_axis(x, axis, -1);
  return move_axis(emit(kCumulate, {rows}, rows.type(), {{steps::WithKind::kKind, kind}}), -1, axis);
}

Value wrap_index(Value index, const Size& size) {
  return emit(kWrapIndex, {to_index(index)}, {DType::kInt64, index.shape()},
              {{steps::WrapIndex::kSize, size}});
}

Value checked_index(Value index, const Size& size) {
  return emit(kWrapIndex, {index}, index.type(),
              {{steps::WrapIndex::kSize, size}, {steps::WrapIndex::kOnlyCheck, true}});
}

Value gather(Value x, int64_t axis, Value index) {
  require_addressable(x, axis, index);
  return emit(kGather, {x, to_index(index)}, {x.dtype(), index.shape()},
              {{steps::AlongAxis::kAxis, x.axis(axis)}});
}

Value take(Value x, int64_t axis, Value index) {
  return reshape(gather(x, axis, spread(index, x, axis)), x.shape().replacing(axis, index.shape()));
}

Value scatter(Value base, int64_t axis, Value index, Value values, std::string_view kind) {
  require_addressable(base, axis, index);
  Attributes attributes{{steps::AlongAxis::kAxis, base.axis(axis)}};
  if (!kind.empty()) {
    refuse_complex(kind, base);
    attributes.set({steps::WithKind::kKind, kind});
  }
  return emit(kScatter, {base, to_index(index), expand(convert(values, base.dtype()), index.shape())},
              base.type(), attributes);
}

Value put(Value base, int64_t axis, Value index, Value values, std::string_view kind) {
  const Value places = spread(index, base, axis);
  values = expand(convert(values, base.dtype()), base.shape().replacing(axis, index.shape()));
  return scatter(base, axis, places, reshape(values, places.shape()), kind);
}

Value resample(Value x, int64_t axis, Value index, Value weights) {
  return emit(kResample, {x, to_index(index), convert(weights, x.dtype())},
              {x.dtype(), x.shape().with(axis, index.size(0))}, {{steps::AlongAxis::kAxis, x.axis(axis)}});
}

Value argsort(Value x, int64_t axis, const Size& count, SortOrder order) {
  refuse_complex("sort", x);
  require(less_equal(count, x.size(axis)), "there are too few elements to choose from");
  const Value rows = move_axis(x, axis, -1);
  const Attributes attributes{{steps::Sort::kDescending, order.descending},
                              {steps::Sort::kNanFirst, order.nan_first},
                              {steps::Sort::kMethod, order.method}};
  return move_axis(emit(kSort, {rows}, {DType::kInt64, rows.shape().with(-1, count)}, attributes), -1, axis);
}

Value search(Value sorted, Value values, bool right) {
  refuse_complex("search", sorted);
  const DType common = promote({sorted, values});
  const auto widened = [&](Value x) { return convert(convert(x, common), compute_type(common)); };
  const Value rows = widened(sorted.rank() == 1 ? flatten(values) : values);
  const Value found =
      emit(kSearch, {with_shape(widened(sorted), rows.shape().with(-1, sorted.size(-1))), rows},
           {DType::kInt64, rows.shape()}, {{steps::Search::kRight, right}});
  return reshape(found, values.shape());
}

Value positions_of(Value mask) {
  const Value flags = to_index(to_bool(flatten(mask)));
  const Size count = read(sum(flags, {0}), 0, flags.count().high());
  return search(cumulate("add", flags, 0), iota(count), true);
}

Value fft(Value x, int64_t axis, bool inverse) {
  const Value rows = move_axis(convert(x, DType::kComplex64), axis, -1);
  return move_axis(emit(kFft, {rows}, rows.type(), {{steps::Fft::kInverse, inverse}}), -1, axis);
}

}  // namespace rushlight::ir
