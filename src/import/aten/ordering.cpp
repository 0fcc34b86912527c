#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// The values at some positions along an axis, and the positions.
Values chosen(Value x, int64_t dim, Value positions) {
  const Values both{gather(as_vector(x), dim, positions), positions};
  return x.rank() > 0 ? both : both.map([](Value y) { return reshape(y, {}); });
}

/// The same for one position in each row.
Values chosen_one(Value x, int64_t dim, Value position, bool keep) {
  return chosen(x, dim, position).map([&](Value y) { return keep || x.rank() == 0 ? y : pick(y, dim, 0); });
}

Value sorting_order(Value x, int64_t dim) { return argsort(as_vector(x), dim, as_vector(x).size(dim)); }

Values extreme(Value x, int64_t dim, bool keep, const Call& call) {
  return chosen_one(
      x, dim, argsort(as_vector(x), dim, 1, {.descending = call.name.ends_with("max"), .nan_first = true}),
      keep);
}

/// `median` gives the first NaN of a row that has one, and `nanmedian` passes over them.
Values median(Value x, int64_t dim, bool keep, const Call& call) {
  const Size length = as_vector(x).size(dim);
  const Value numbers = sum(to_index(equal(as_vector(x), as_vector(x))), {dim}, true);
  Value rank = binary("trunc_div", numbers - 1, 2);
  if (call.name == "median") rank = where(numbers < length, numbers, rank);
  return chosen_one(x, dim, gather(sorting_order(x, dim), dim, maximum(rank, 0)), keep);
}

/// The smallest of the commonest values.
Values mode(Value x, int64_t dim, bool keep) {
  const Value rows = move_axis(as_vector(x), dim, -1);
  const Value order = argsort(rows, -1, rows.size(-1), {.method = "introsort"});
  const Value sorted = gather(rows, -1, order);
  const Value run_end = search(sorted, sorted, true);
  const Value longest = argsort(run_end - search(sorted, sorted, false), -1, 1, {.descending = true});
  return chosen_one(x, dim, move_axis(gather(order, -1, gather(run_end, -1, longest) - 1), -1, dim), keep);
}

/// Sorting by each column in turn, from the last, sorts rows as words are sorted.
Value order_of_rows(Value rows) {
  if (rows.size(1) == 1) return sorting_order(flatten(rows), 0);
  const auto by_column = [](const Values& given) {
    return Values{take(given[0], 0, sorting_order(take(given[1], 0, given[0]), 0))};
  };
  return scan({iota(rows.size(0))}, {transpose(flip(rows, 1))}, {}, by_column)[0];
}

/// The distinct slices along an axis, which of them each slice is, and how often each occurs.
Values unique(Value x, std::optional<int64_t> dim, bool with_inverse, bool with_counts, const Call& call) {
  const Value items = dim ? move_axis(x, *dim, 0) : flatten(x);
  const Size& count = items.size(0);
  const Value rows = reshape(items, {count, product(items.shape().from(1))});
  const Value order = call.name == "unique_consecutive" ? iota(count) : order_of_rows(rows);
  const Value differs =
      not_equal(take(rows, 0, order), take(rows, 0, take(order, 0, maximum(iota(count) - 1, 0))));
  const Value is_first = sum(differs, {1}) | equal(iota(count), 0);
  const Value starts = positions_of(is_first);
  const Value distinct = take(items, 0, take(order, 0, starts));
  const Value inverse = scatter(order, 0, order, cumulate("add", to_index(is_first), 0) - 1);
  const Value counts = scatter(full(starts.shape(), 0, starts.dtype()), 0, inverse, 1, "add");
  const bool always = dim.has_value();
  return {dim ? move_axis(distinct, 0, *dim) : distinct,
          with_inverse || always ? (dim ? inverse : reshape(inverse, x.shape())) : iota(0),
          with_counts || always ? counts : iota(0)};
}

}  // namespace

void define_ordering(Table& t) {
  t.exact("sort|argsort(self, dim=-1, descending=False, stable=False)",
          [](Value x, int64_t dim, bool descending, bool stable, const Call& call) {
            // PyTorch gives a long vector of integers to a radix sort, which happens to be stable.
            constexpr int64_t kLong = 32768;
            const bool by_radix = x.rank() == 1 && category_of(x.dtype()) == Category::kInteger &&
                                  !descending && x.size(0).example() >= kLong;
            const SortOrder order{.descending = descending,
                                  .method = stable || by_radix ? "stable" : "introsort"};
            return chosen(x, dim, argsort(as_vector(x), dim, as_vector(x).size(dim), order))
                .from(call.name == "sort" ? 0 : 1);
          });
  t.exact("topk(self, k, dim=-1, largest=True, sorted=True)",
          [](Value x, const Size& count, int64_t dim, bool largest, bool sorted) {
            return chosen(x, dim,
                          argsort(as_vector(x), dim, count,
                                  {.descending = largest, .method = sorted ? "top" : "top_unordered"}));
          });
  t.exact("kthvalue(self, k, dim=-1, keepdim=False)", [](Value x, const Size& k, int64_t dim, bool keep) {
    return chosen_one(x, dim, slice(argsort(as_vector(x), dim, k, {.method = "quickselect"}), dim, k - 1, 1),
                      keep);
  });
  // The values do not wait for their positions, which are often unused.
  t.exact(kBounded, "max|min(self, dim, keepdim=False)",
          [](Value x, int64_t dim, bool keep, const Call& call) {
            const Value position = extreme(x, dim, keep, call)[1];
            return Values{x.rank() == 0 ? x : reduce(call.name, x, {dim}, keep), position};
          });
  t.exact("argmax|argmin(self, dim=None, keepdim=False)",
          [](Value x, std::optional<int64_t> dim, bool keep, const Call& call) {
            return dim ? extreme(x, *dim, keep, call)[1]
                       : reshape(extreme(flatten(x), 0, false, call)[1], Shape(keep ? x.rank() : 0, 1));
          });
  t.exact("median|nanmedian(self, dim, keepdim=False)", median);
  t.exact("median|nanmedian(self)", [](Value x, const Call& call) {
    return x.count() == 0 ? kNan : median(flatten(x), 0, false, call)[0];
  });
  t.exact("mode(self, dim=-1, keepdim=False)", mode);
  t.exact(
      "searchsorted|bucketize(sorted_sequence|boundaries, self, right=False, side=None, sorter=None; "
      "out_int32)",
      [](Value sorted, Value values, bool right, std::string_view side, Value sorter) {
        return search(sorter ? gather(sorted, -1, sorter) : sorted, values, right || side == "right");
      });
  t.exact(
      "_unique|_unique2|unique_dim|unique_consecutive(self, dim=None, return_inverse=False, "
      "return_counts=False; sorted)",
      unique);
  t.exact("isin(elements|element, test_elements|test_element, invert=False; assume_unique)",
          [](Value x, Value set, bool invert) {
            return not_equal(sum(equal(unsqueeze(x, -1), flatten(set)), {-1}), invert);
          });
}

}  // namespace rushlight::import::aten
