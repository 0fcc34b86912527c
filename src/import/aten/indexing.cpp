#include "import/aten/common.h"
#include "ir/strides.h"

namespace rushlight::import::aten {
namespace {

bool is_mask(Value index) { return index.dtype() == DType::kBool || index.dtype() == DType::kUint8; }

/// NumPy's advanced indexing as one index along one axis.
struct Addressing {
  Ints order;      ///< Brings the indexed axes together.
  Value arranged;  ///< The tensor in that order.
  Value merged;    ///< And with those axes as one.
  int64_t axis;
  Value index;

  Addressing(Value x, const Values& indices) {
    Ints indexed;
    int64_t next = 0;
    for (Value part : indices) {
      if (!part) {
        ++next;
        continue;
      }
      if (is_mask(part) && part.rank() == 0) x = unsqueeze(x, next);
      const Ints axes = range(next, next + (is_mask(part) ? as_vector(part).rank() : 1));
      const Shape covered = x.shape().take(axes);
      part =
          is_mask(part) ? positions_of(with_shape(as_vector(part), covered)) : wrap_index(part, covered[0]);
      index = index ? index * product(covered) + part : part;
      indexed = indexed + axes;
      next += axes.size();
    }
    // Their axes stay in place if they are neighbours, and else go first.
    axis = indexed[-1] - indexed[0] < indexed.size() ? indexed[0] : 0;
    const Ints others = all_axes(x).filter([&](int64_t one) { return !indexed.contains(one); });
    order = others.before(axis) + indexed + others.from(axis);
    arranged = permute(x, order);
    merged = flatten(arranged, axis, axis + indexed.size() - 1);
  }
};

Value index_put(Value x, const Values& indices, Value values, bool accumulate) {
  if (!accumulate && indices.size() == 1 && is_mask(indices[0]) && values.count() == 1) {
    const Value mask = reshape(indices[0], indices[0].shape() + Shape(x.rank() - indices[0].rank(), 1));
    return where(mask, convert(reshape(values, {}), x.dtype()), x);
  }
  const Addressing a(x, indices);
  values = reshape(values, values.shape().from(
                               std::max<int64_t>(values.rank() - (a.merged.rank() - 1 + a.index.rank()), 0)));
  const Value written = put(a.merged, a.axis, a.index, values, accumulate ? "add" : "");
  return reshape(permute(reshape(written, a.arranged.shape()), inverse(a.order)), x.shape());
}

std::string_view binary_kind(std::string_view reduction) {
  if (reduction == "sum" || reduction == "mean") return "add";
  if (reduction == "prod" || reduction == "multiply") return "mul";
  return reduction == "amax" || reduction == "amin" ? reduction.substr(1) : reduction;
}

Value neutral_element(std::string_view kind, DType dtype) {
  if (kind != "max" && kind != "min") return kind == "mul";
  if (is_float(dtype)) return kind == "max" ? -kInfinity : kInfinity;
  if (kind == "min") return dtype == DType::kBool ? Value(true) : Value(greatest_of(dtype));
  return info_of(dtype).is_signed ? Value(least_of(dtype)) : Value(false);
}

/// `reduction` is one of PyTorch's words for it, or empty to overwrite.
Value scatter_reduce(Value x, int64_t dim, Value index, Value source, std::string_view reduction,
                     bool include_self) {
  if (index.count() == 0) return x;
  Value base = as_vector(x);
  index = as_vector(index);
  if (source.rank() > 0)
    source = slice(source, Shape(index.rank(), 0), index.shape(), Shape(index.rank(), 1));
  const std::string_view kind = binary_kind(reduction);
  if (!include_self) base = scatter(base, dim, index, neutral_element(kind, x.dtype()));
  Value result = scatter(base, dim, index, source, kind);
  if (reduction == "mean") {
    const Value counts = scatter(full(base.shape(), include_self, DType::kInt64), dim, index, 1, "add");
    result = binary(is_float(x.dtype()) ? "div" : "floor_div", result, maximum(counts, 1));
  }
  return reshape(result, x.shape());
}

/// The same with one index for each slice along `dim`.
Value index_reduce(Value x, int64_t dim, Value index, Value source, std::string_view reduction,
                   bool include_self) {
  const Shape shape = as_vector(x).shape().with(dim, index.count());
  return scatter_reduce(x, dim, expand(along(index, dim, shape.size()), shape), expand(source, shape),
                        reduction, include_self);
}

/// For each axis, the coordinate of these row-major positions.
Values coordinates(Value positions, const Shape& shape) {
  const Shape strides = dense_strides(shape);
  return range(0, shape.size()).map([&](int64_t axis) {
    return binary("floor_mod", binary("floor_div", positions, strides[axis]), shape[axis]);
  });
}

Value coordinate_table(Value positions, const Shape& shape) {
  return shape.empty() ? full({positions.size(0), 0}, 0, DType::kInt64)
                       : stack(coordinates(positions, shape), 1);
}

/// Each position of `repeats`, that many times.
Value repeated_positions(Value repeats, const std::optional<Size>& known_total) {
  const Size total = read(sum(to_index(repeats), {0}), 0);
  const Value positions = search(cumulate("add", to_index(repeats), 0), iota(total), true);
  return with_shape(positions, {known_total.value_or(total)});
}

Value repeat_interleave(Value x, const Argument& repeats, std::optional<int64_t> dim,
                        const std::optional<Size>& total) {
  if (!dim) x = flatten(x);
  const int64_t axis = dim.value_or(0);
  if (repeats.number) return repeat_each(x, axis, repeats.number->integer());
  return take(x, axis, repeated_positions(expand(repeats.tensor, {x.size(axis)}), total));
}

Value embedding_bag(Value weight, Value indices, Value offsets, int64_t mode, Value factors,
                    bool last_offset_given, std::optional<int64_t> padding, const Call& call) {
  const Size bags = offsets.size(0) - last_offset_given;
  indices = flatten(indices);
  // Entries that count for nothing go to one more bag, which is dropped.
  Value bag = search(to_index(offsets), iota(indices.size(0)), true) - 1;
  // To the internal forms, a negative padding index means that there is none.
  if (padding)
    bag =
        where(equal(indices, call.name == "embedding_bag" ? from_start(*padding, weight.size(0)) : *padding),
              bags, bag);
  Value rows = take(weight, 0, indices);
  if (factors) rows = rows * along(factors, 0, 2);
  constexpr std::string_view kReductions[] = {"sum", "mean", "amax"};
  const Value totals = index_reduce(full({bags + 1, weight.size(1)}, 0, weight.dtype()), 0, bag, rows,
                                    kReductions[wrap_position(mode, 3)], false);
  return slice(totals, 0, 0, bags);
}

Value histogram(Value x, const Size& bins, double low, double high) {
  x = flatten(x);
  const bool from_data = low == high && x.count() != 0;
  Value least = from_data ? reduce("min", x, {0}) : convert(low, x.dtype());
  Value most = from_data ? reduce("max", x, {0}) : convert(high, x.dtype());
  const Value is_point = equal(least, most);
  least = least - convert(is_point, x.dtype());
  most = most + convert(is_point, x.dtype());
  const Value inside = (least <= x) & (x <= most);
  const Value bin = minimum(to_index(where(inside, (x - least) * bins / (most - least), 0)), bins - 1);
  return scatter(full({bins}, 0, DType::kInt64), 0, bin, inside, "add");
}

void define_reads(Table& t) {
  t.exact(kRearrange, "index|_unsafe_index(self, indices)", [](Value x, const Values& indices) {
    const Addressing a(x, indices);
    return take(a.merged, a.axis, a.index);
  });
  t.exact(kRearrange, "embedding(weight, indices; padding_idx, scale_grad_by_freq, sparse)",
          [](Value weight, Value indices) { return take(weight, 0, indices); });
  t.math(
      "embedding_bag|_embedding_bag|_embedding_bag_forward_only(weight, indices, offsets, mode=0, "
      "per_sample_weights=None, include_last_offset=False, padding_idx=None; scale_grad_by_freq, sparse)",
      embedding_bag);
  t.exact(kRearrange, "index_select(self, dim, index)", [](Value x, int64_t dim, Value index) {
    return take(as_vector(x), dim, x.rank() == 0 ? reshape(index, {}) : flatten(index));
  });
  t.exact(kRearrange, "gather(self, dim, index; sparse_grad)", [](Value x, int64_t dim, Value index) {
    return index.count() == 0 ? index : reshape(gather(as_vector(x), dim, as_vector(index)), index.shape());
  });
  t.exact("take(self, index)",
          [](Value x, Value index) { return take(flatten(x), 0, wrap_index(index, x.count())); });
  t.exact("masked_select(self, mask)", [](Value x, Value mask) {
    const Values both = broadcast({x, mask});
    return take(flatten(both[0]), 0, positions_of(both[1]));
  });
  t.exact("nonzero|argwhere(self)", [](Value x) { return coordinate_table(positions_of(x), x.shape()); });
  t.exact("nonzero_numpy|where(self|condition)",
          [](Value x) { return coordinates(positions_of(x), as_vector(x).shape()); });
  t.exact("nonzero_static(self, size, fill_value=-1)", [](Value x, const Size& count, Value filler) {
    if (x.count() == 0) return full({count, x.rank()}, filler, DType::kInt64);
    const Value positions = search(cumulate("add", to_index(to_bool(flatten(x))), 0), iota(count), true);
    return where(unsqueeze(positions < x.count(), 1), coordinate_table(positions, x.shape()), filler);
  });
  t.exact("repeat_interleave(self, repeats, dim=None, output_size=None)", repeat_interleave);
  t.exact("repeat_interleave(repeats, output_size=None)", repeated_positions);
}

void define_writes(Table& t) {
  t.exact("index_put|_unsafe_index_put(self, indices, values, accumulate=False)", index_put);
  t.exact("scatter|scatter_reduce(self, dim, index, src|value, reduce=None, include_self=True)",
          scatter_reduce);
  t.exact("scatter_add(self, dim, index, src)", [](Value x, int64_t dim, Value index, Value source) {
    return scatter_reduce(x, dim, index, source, "sum", true);
  });
  t.exact("index_copy|index_reduce(self, dim, index, source, reduce=None, include_self=True)", index_reduce);
  t.exact("index_add(self, dim, index, source, alpha=1)",
          [](Value x, int64_t dim, Value index, Value source, Value alpha) {
            return index_reduce(x, dim, index, scaled(source, alpha), "sum", true);
          });
  t.exact("index_fill(self, dim, index, value)", [](Value x, int64_t dim, Value index, Value value) {
    return index_reduce(x, dim, wrap_index(index, as_vector(x).size(dim)), value, "", true);
  });
  t.exact("put(self, index, source, accumulate=False)",
          [](Value x, Value index, Value source, bool accumulate) {
            return reshape(index_put(flatten(x), {flatten(index)}, flatten(source), accumulate), x.shape());
          });
  t.exact("masked_scatter(self, mask, source)", [](Value x, Value mask, Value source) {
    const Values both = broadcast({x, mask});
    const Value positions = positions_of(both[1]);
    return reshape(scatter(flatten(both[0]), 0, positions, take(flatten(source), 0, iota(positions.size(0)))),
                   both[0].shape());
  });
  t.exact("one_hot(self, num_classes=-1)", [](Value x, Size classes) {
    if (classes == -1) classes = read(reduce("max", x, all_axes(x)) + 1, 0);
    return scatter(full(x.shape() + Shape{classes}, 0, DType::kInt64), -1, unsqueeze(x, -1), 1);
  });
  t.exact("bincount(self, weights=None, minlength=0)",
          [](Value x, Value weights, const Size& least, const Call& call) {
            const Size bins = read(reduce("max", concat({to_index(x) + 1, flatten(least)}, 0), {0}), 0);
            return scatter(full({bins}, 0, call.dtype), 0, x, weights ? weights : 1, "add");
          });
  t.math("histc(self, bins=100, min=0, max=0)", histogram);
}

}  // namespace

void define_indexing(Table& t) {
  define_reads(t);
  define_writes(t);
}

}  // namespace rushlight::import::aten
