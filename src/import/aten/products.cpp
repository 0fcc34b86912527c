#include "import/aten/common.h"

namespace rushlight::import::aten {
namespace {

/// A `beta` of zero leaves `base` out, even where that is NaN.
Value blend(Value base, Value product, Value beta, Value alpha) {
  beta = convert(beta, product.dtype());
  alpha = convert(alpha, product.dtype());
  return literal_of(beta) == 0 ? scaled(product, alpha) : scaled(product, alpha) + scaled(base, beta);
}

/// A tensor with a label on each axis. A letter is its own label, and the axes of an ellipsis count back from
/// -1.
struct Labelled {
  Value x;
  Ints labels;

  int64_t axis(int64_t label) const { return labels.index_of(label); }
  Ints axes(const Ints& wanted) const {
    return wanted.map([this](int64_t label) { return axis(label); });
  }
  Shape sizes(const Ints& wanted) const { return x.shape().take(axes(wanted)); }
  Value arranged(const Ints& wanted) const { return permute(x, axes(wanted)); }
};

Ints parse_labels(std::string_view term, int64_t rank) {
  Ints letters;
  for (const char letter : term) {
    if (letter != '.' && letter != ' ') letters.push_back(letter);
  }
  if (term.find('.') == std::string_view::npos) return letters;
  const int64_t before = parse_labels(term.substr(0, term.find('.')), 0).size();
  return letters.before(before) + range(letters.size() - rank, 0) + letters.from(before);
}

/// Takes the diagonal where a label repeats, and sums over the labels that are not needed.
Labelled simplified(Labelled term, const Ints& needed) {
  for (int64_t axis = 0; axis < term.labels.size(); ++axis) {
    const int64_t label = term.labels[axis];
    const int64_t first = term.axis(label);
    if (first < axis)
      return simplified(
          {diagonal(term.x, 0, first, axis), term.labels.without(axis).without(first) + Ints{label}}, needed);
  }
  const Ints dropped =
      all_axes(term.x).filter([&](int64_t axis) { return !needed.contains(term.labels[axis]); });
  return {sum(term.x, dropped), term.labels.filter([&](int64_t label) { return needed.contains(label); })};
}

Labelled contract(Labelled a, Labelled b, const Ints& needed) {
  a = simplified(a, needed + b.labels);
  b = simplified(b, needed + a.labels);
  const Ints batch =
      a.labels.filter([&](int64_t label) { return b.labels.contains(label) && needed.contains(label); });
  const Ints inner = a.labels.filter([&](int64_t label) { return !needed.contains(label); });
  const Ints rows = a.labels.filter([&](int64_t label) { return !b.labels.contains(label); });
  const Ints columns = b.labels.filter([&](int64_t label) { return !a.labels.contains(label); });
  const Shape depth = broadcast_shapes(a.sizes(inner), b.sizes(inner));
  const Value left = reshape(expand(a.arranged(batch + rows + inner), a.sizes(batch + rows) + depth),
                             a.sizes(batch) + Shape{product(a.sizes(rows)), product(depth)});
  const Value right =
      reshape(expand(b.arranged(batch + inner + columns), b.sizes(batch) + depth + b.sizes(columns)),
              b.sizes(batch) + Shape{product(depth), product(b.sizes(columns))});
  const Value result = inner.empty() ? left * right : matmul(left, right);
  return {reshape(result, result.shape().before(-2) + a.sizes(rows) + b.sizes(columns)),
          batch + rows + columns};
}

Value einsum(std::string_view equation, const Values& operands) {
  const size_t arrow = equation.find("->");
  List<Labelled> terms;
  Ints all;
  std::string_view rest = equation.substr(0, arrow);
  for (const Value x : operands) {
    const std::string_view term = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(term.size() + 1, rest.size()));
    terms.push_back({x, parse_labels(term, x.rank())});
    all = all + terms.back().labels;
  }
  std::ranges::sort(all);
  const int64_t ellipsis_axes = all.empty() ? 0 : std::max<int64_t>(-all[0], 0);
  Ints result = range(-ellipsis_axes, 0) +
                all.filter([&](int64_t label) { return label > 0 && std::ranges::count(all, label) == 1; });
  if (arrow != std::string_view::npos) {
    const std::string_view given = equation.substr(arrow + 2);
    result = parse_labels(given, parse_labels(given, 0).size() + ellipsis_axes);
  }
  Labelled total = terms[0];
  for (int64_t i = 1; i < terms.size(); ++i) {
    Ints needed = result;
    for (const Labelled& later : terms.from(i + 1)) needed = needed + later.labels;
    total = contract(total, terms[i], needed);
  }
  return simplified(total, result).arranged(result);
}

Value tensordot(Value a, Value b, const Ints& a_dims, const Ints& b_dims) {
  Labelled right{b, range(a.rank(), a.rank() + b.rank())};
  for (int64_t i = 0; i < a_dims.size(); ++i) right.labels[b_dims[i]] = a.axis(a_dims[i]);
  const Ints both = all_axes(a) + right.labels;
  const Ints kept = both.filter([&](int64_t label) { return std::ranges::count(both, label) == 1; });
  return contract({a, all_axes(a)}, right, kept).x;
}

/// Multiplies the rows up to each of `ends` by that group's matrix, as a mixture of experts does.
Value grouped_matmul(Value rows, Value matrices, Value ends) {
  if (rows.rank() != 2 || matrices.rank() != 3)
    unsupported("it needs a matrix of rows, and a matrix for each group");
  const Size& count = rows.size(0);
  const auto one_group = [&](const Values& given) {
    const Size start = read(given[1], 0, count.high());
    const Size length = read(given[2] - given[1], 0, count.high());
    require(less_equal(start + length, count), "a group ends after the last row");
    const Value matrix = pick(matrices, 0, read(given[3], 0, matrices.size(0).high()));
    return Values{update(given[0], matmul(slice(rows, 0, start, length), matrix), {start, 0}, {1, 1}),
                  given[2]};
  };
  const Value zeros = full({count, matrices.size(2)}, 0, rows.dtype());
  return scan({zeros, 0}, {to_index(with_shape(ends, {matrices.size(0)})), iota(matrices.size(0))}, {},
              one_group)[0];
}

/// For long lists PyTorch uses |a|² - 2ab + |b|², which needs no tensor of all the differences.
Value cdist(Value a, Value b, double order, std::optional<int64_t> mode) {
  constexpr int64_t kLongestDirect = 25;
  const bool is_long = std::max(a.size(-2).example(), b.size(-2).example()) > kLongestDirect;
  if (order != 2 || !(mode == 1 || (mode.value_or(0) == 0 && is_long)))
    return vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), order, {-1}, false);
  return sqrt(
      maximum(sum(a * a, {-1}, true) + transpose(sum(b * b, {-1}, true)) - 2 * matmul(a, transpose(b)), 0));
}

Value pdist(Value x, double order) {
  const Size& count = x.size(0);
  const Value is_pair = flatten(unsqueeze(iota(count), 1) < iota(count));
  const Value pairs =
      search(cumulate("add", to_index(is_pair), 0), iota(floor_div(count * (count - 1), 2)), true);
  return take(flatten(cdist(x, x, order, 2)), 0, pairs);
}

}  // namespace

void define_products(Table& t) {
  t.math(kLayer, "linear(self, weight, bias=None)", linear);
  t.math(kLayer, "matmul|linalg_matmul|mm|bmm|mv|dot(self, other|mat2|vec|tensor)", matmul);
  t.exact("_int_mm(self, mat2)", matmul);
  t.math("outer(self, vec2)", [](Value a, Value b) { return unsqueeze(a, 1) * b; });
  t.math(kLayer, "addmm|addmv|baddbmm|addbmm(self, mat1|mat|batch1, mat2|vec|batch2, beta=1, alpha=1)",
         [](Value base, Value a, Value b, Value beta, Value alpha, const Call& call) {
           return blend(base, call.name == "addbmm" ? sum(matmul(a, b), {0}) : matmul(a, b), beta, alpha);
         });
  // With one operand and no sum, the result is a view.
  t.view(kComposite, "einsum(equation, tensors; path)", einsum);
  t.math("_grouped_mm|transformers.grouped_mm_fallback(self, mat2|weight, offs)", grouped_matmul);
  t.math("tensordot(self, other, dims_self, dims_other)", tensordot);
  t.math("bilinear(input1, input2, weight, bias=None)", [](Value a, Value b, Value weight, Value bias) {
    const Value y = einsum("...i,oij,...j->...o", {a, weight, b});
    return bias ? y + bias : y;
  });
  t.math("cdist|_cdist_forward(x1, x2, p=2, compute_mode=None)", cdist);
  t.math("pdist|_pdist_forward(self, p=2)", pdist);
  t.math("cosine_similarity(x1, x2, dim=1, eps=1e-8)", [](Value a, Value b, int64_t dim, double epsilon) {
    const Values units =
        broadcast({a, b}).map([&](Value x) { return x / maximum(vector_norm(x, 2, {dim}, true), epsilon); });
    return sum(units[0] * units[1], {dim});
  });
}

}  // namespace rushlight::import::aten
