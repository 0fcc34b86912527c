#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// For each column of `points`. Without `limits`, they span the data.
Values even_edges(Value points, const Shape& bins, const List<double>& limits) {
  return range(0, points.size(-1).constant()).map([&](int64_t axis) {
    const Value column = flatten(pick(points, -1, axis));
    const auto end = [&](int side, std::string_view kind) {
      if (!limits.empty()) return Value(limits[2 * axis + side]);
      return column.count() == 0 ? Value(side * 1.0) : convert(reduce(kind, column, {0}), DType::kFloat64);
    };
    const Value margin = where(equal(end(0, "min"), end(1, "max")), 0.5, 0.);
    return linspace(end(0, "min") - margin, end(1, "max") + margin, bins[bins.size() > 1 ? axis : 0] + 1,
                    points.dtype());
  });
}

/// A bin holds its lower edge, and the last one its upper edge too.
Value count_in_bins(Value points, const Values& edges, Value weights, bool is_density) {
  Shape shape;
  Value place = 0;
  Value is_inside = true;
  Value volumes = 1;
  for (int64_t axis = 0; axis < edges.size(); ++axis) {
    const Value x = flatten(pick(points, -1, axis));
    const Size bins = edges[axis].size(0) - 1;
    shape.push_back(bins);
    place = place * bins + clamp(search(edges[axis], x, true) - 1, 0, bins - 1);
    is_inside = is_inside & (x >= pick(edges[axis], 0, 0)) & (x <= pick(edges[axis], 0, bins));
    volumes =
        volumes * along(slice(edges[axis], 0, 1, bins) - slice(edges[axis], 0, 0, bins), axis, edges.size());
  }
  const Value counts = scatter(full({product(shape)}, 0, points.dtype()), 0, place,
                               where(is_inside, weights ? flatten(weights) : 1, 0), "add");
  return is_density ? reshape(counts / sum(counts, {0}), shape) / volumes : reshape(counts, shape);
}

Values histogram(Value x, const Argument& bins, const List<double>& limits, Value weights, bool is_density,
                 const Call& call) {
  const Value points = call.name == "histogram" ? unsqueeze(x, -1) : x;
  Values edges;
  if (bins.tensor || (bins.items && (*bins.items)[0].tensor)) {
    load(bins, edges);
  } else {
    Shape counts;
    load(bins, counts);
    edges = even_edges(points, counts, limits);
  }
  if (call.name.ends_with("edges")) return edges;
  return Values{count_in_bins(points, edges, weights, is_density)} + edges;
}

Value segment_reduce(Value x, std::string_view kind, Value lengths, Value offsets, int64_t axis,
                     Value initial) {
  axis = x.axis(axis);
  if (!offsets)
    offsets = cumulate(
        "add", concat({full(lengths.shape().with(-1, 1), 0, DType::kInt64), to_index(lengths)}, -1), -1);
  const Size count = offsets.size(-1) - 1;
  const auto spread = [&](Value y) { return reshape(y, y.shape() + Shape(x.rank() - y.rank(), 1)); };
  const Value sizes = spread(slice(offsets, -1, 1, count) - slice(offsets, -1, 0, count));
  forbid(sizes < 0, "a segment cannot have a negative length");
  // What lies before the first segment or after the last goes to a spare place at that end.
  const Value places = search(offsets, expand(iota(x.size(axis)), x.shape().before(axis + 1)), true);
  const std::map<std::string_view, double> neutral{{"max", -kInfinity}, {"min", kInfinity}, {"prod", 1}};
  const Value start = initial ? initial : neutral.contains(kind) ? neutral.at(kind) : 0;
  const std::string_view function = kind == "prod" ? "mul" : neutral.contains(kind) ? kind : "add";
  const Value all = scatter(full(x.shape().with(axis, count + 2), start, x.dtype()), axis,
                            expand(spread(places), x.shape()), x, function);
  const Value results = slice(all, axis, 1, count);
  return kind != "mean" ? results : results / (initial ? maximum(sizes, 1) : sizes);
}

}  // namespace

void define_histograms(Table& t) {
  t.math(
      "histogram|histogramdd|_histogramdd_bin_edges|_histogramdd_from_bin_cts|_histogramdd_from_bin_tensors"
      "(self, bins=100, range=None, weight=None, density=False)",
      histogram);
  t.math("segment_reduce(data, reduce, lengths=None, offsets=None, axis=0, initial=None; indices, unsafe)",
         segment_reduce);
}

}  // namespace rushlight::import::aten
