#include "ir/matrices.h"

#include "ir/ops.h"
#include "steps/matrices.h"

namespace rushlight::ir {
namespace {

constexpr DType kDouble = DType::kFloat64;

Value widened(Value a) {
  if (is_complex(a)) unsupported("linear algebra is only for real matrices");
  if (a.rank() < 2) malformed("a matrix has {} axes", a.rank());
  return convert(a, kDouble);
}

Shape batch_of(Value a) { return a.shape().before(-2); }
Size shorter_side(Value a) { return min(a.size(-2), a.size(-1)); }

/// Gives a step its one batch axis. `results` are the types for one matrix.
template <class Step>
Values on_batch(const Values& inputs, const List<Type>& results, Attributes attributes = {}) {
  const Shape batch = broadcast_shapes(batch_of(inputs[0]), batch_of(inputs[-1]));
  const auto flat = [&](Value a) {
    return reshape(expand(widened(a), batch + a.shape().from(-2)),
                   Shape{product(batch)} + a.shape().from(-2));
  };
  const auto batched = [&](const Type& type) { return Type{type.dtype, Shape{product(batch)} + type.shape}; };
  return add_node(kPrimitive<Step>, inputs.map(flat), results.map(batched), std::move(attributes))
      .results()
      .map([&](Value y) { return reshape(y, batch + y.shape().from(1)); });
}

/// Row i of the result is row `order[i]`.
Value rows_in(Value order, Value a) {
  const Values both = broadcast({a, unsqueeze(order, -1)});
  return gather(both[0], -2, both[1]);
}

/// For each matrix, a number to divide by so that no square overflows.
Value size_of_elements(Value a) {
  const Value total = sum(abs(a), {-2, -1}, true);
  return where(total > 0, total, 1);
}

Values orthogonalize(Value a) {
  return on_batch<steps::Orthogonalize>({a},
                                        {{kDouble, a.shape().from(-2)}, {kDouble, {a.size(-2), a.size(-2)}}});
}

/// For a matrix that has no more columns than rows, or `columns` of them where the sizes do not say so.
Values svd_by_columns(Value a, const Size& columns, bool is_full) {
  const Value scale = size_of_elements(a);
  const Values turned = orthogonalize(transpose(a / scale));
  const Value lengths = sqrt(sum(turned[0] * turned[0], {-1}));
  const Value order = argsort(lengths, -1, a.size(-1), {.descending = true});
  // Reflections normalize the columns, and find directions for those that are zero.
  const Reflections reflections = householder(transpose(rows_in(order, turned[0])));
  const Size count = is_full ? a.size(-2) : columns;
  const Value signs = where(fit(diagonal_of(reflections.packed), -1, count) < 0, -1, 1);
  return {reflections.apply(identity(a.size(-2), count)) * unsqueeze(signs, -2),
          slice(gather(lengths, -1, order), -1, 0, columns) * pick(scale, -1, 0),
          slice(rows_in(order, turned[1]), -2, 0, is_full ? a.size(-1) : columns)};
}

}  // namespace

Value identity(const Size& rows, const Size& columns) {
  return convert(equal(unsqueeze(iota(rows), 1), iota(columns)), kDouble);
}

Value diagonal_of(Value a) { return take(flatten(a, -2), -1, iota(shorter_side(a), 0, a.size(-1) + 1)); }

Value triangle(Value a, bool is_upper, int skipped) {
  const Value above = iota(a.size(-1)) - unsqueeze(iota(a.size(-2)), 1);
  return where(is_upper ? above >= skipped : above <= -skipped, a, 0);
}

Value mirrored(Value a, bool is_upper) {
  return triangle(widened(a), is_upper) + transpose(triangle(widened(a), is_upper, 1));
}

Value solve_triangular(Value a, Value b, bool is_upper, bool is_unit) {
  using Step = steps::SolveTriangular;
  return on_batch<Step>({with_shape(a, batch_of(a) + Shape(2, b.size(-2))), b},
                        {{kDouble, b.shape().from(-2)}},
                        {{Step::kUpper, is_upper}, {Step::kUnit, is_unit}})[0];
}

LuFactors lu(Value a, bool pivots) {
  const Values results = on_batch<steps::Lu>(
      {a}, {{kDouble, a.shape().from(-2)}, {DType::kInt64, {shorter_side(a)}}, {DType::kInt64, {a.size(-2)}}},
      {{steps::Lu::kUnpivoted, !pivots}});
  return {results[0], results[1], results[2]};
}

Value LuFactors::solve(Value b, bool is_transposed) const {
  if (!is_transposed)
    return solve_triangular(packed, solve_triangular(packed, rows_in(order, b), false, true), true);
  const Value turned = transpose(packed);
  return rows_in(argsort(order, -1, order.size(-1)),
                 solve_triangular(turned, solve_triangular(turned, b, false), true, true));
}

Reflections householder(Value a) {
  const Values results = on_batch<steps::Householder>(
      {transpose(a)}, {{kDouble, {a.size(-1), a.size(-2)}}, {kDouble, {shorter_side(a)}}});
  return {transpose(results[0]), results[1]};
}

/// Q is I - V T V', where T is the solution of a triangular system.
Value Reflections::apply(Value b, bool is_transposed) const {
  const Size count = factors.size(-1);
  const Value v = triangle(slice(widened(packed), -1, 0, count), false, 1) + identity(packed.size(-2), count);
  const Value weighted = transpose(v) * unsqueeze(convert(factors, kDouble), -1);
  b = widened(b);
  return b - matmul(v, solve_triangular(matmul(weighted, v), matmul(weighted, b), !is_transposed, true));
}

/// Once it is shifted to be positive definite, its singular vectors are its eigenvectors.
Values eigen(Value a) {
  a = widened(a);
  const Value norm = sqrt(sum(pow(a / size_of_elements(a), 2), {-2, -1}, true));
  const Value rows = orthogonalize(a / size_of_elements(a) + 2 * norm * identity(a.size(-2), a.size(-1)))[1];
  const Value values = sum(matmul(rows, a) * rows, {-1});
  const Value order = argsort(values, -1, a.size(-1));
  return {gather(values, -1, order), transpose(rows_in(order, rows))};
}

Values svd(Value a, bool is_full) {
  a = widened(a);
  if (a.size(-2).example() >= a.size(-1).example()) return svd_by_columns(a, shorter_side(a), is_full);
  const Values turned = svd_by_columns(transpose(a), shorter_side(a), is_full);
  return {transpose(turned[2]), turned[1], transpose(turned[0])};
}

/// Taylor's series for the matrix halved until it is small, and then one squaring for each halving.
Value matrix_exp(Value a) {
  a = widened(a);
  const Value norm = size_of_elements(a);
  const Value halvings = where(norm < kInfinity, maximum(unary("ceil", unary("log2", norm)) + 2, 0), 0);
  const Value small = a * binary("pow", 2, -halvings);
  const Value one = identity(a.size(-2), a.size(-1));
  constexpr int kDegree = 12;
  Value series = one + small / kDegree;
  for (int k = kDegree - 1; k > 0; --k) series = one + matmul(small, series) / k;
  const auto is_open = [](const Values& given) { return sum(given[1] > 0, all_axes(given[1])); };
  const auto square = [](const Values& given) {
    return Values{where(given[1] > 0, matmul(given[0], given[0]), given[0]), given[1] - 1};
  };
  return loop({series, halvings}, is_open, square)[0];
}

}  // namespace rushlight::ir
