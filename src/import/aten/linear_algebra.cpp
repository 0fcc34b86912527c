#include <limits>

#include "import/aten/common.h"
#include "ir/matrices.h"

namespace rushlight::import::aten {
namespace {

Value identity_like(Value a) { return identity(a.size(-2), a.size(-1)); }

/// LAPACK's `info`: the position from 1 of the first that is bad, or else 0.
Value first_bad(Value is_bad) {
  const Value good = sum(to_index(equal(cumulate("add", to_index(is_bad), -1), 0)), {-1});
  return where(good < is_bad.size(-1), good + 1, 0);
}

/// The forms that end in "_ex" leave the check to their caller, unless they are asked for it.
bool must_check(bool is_asked, const Call& call) { return is_asked || !call.name.ends_with("_ex"); }

Value singularity(const LuFactors& factors, bool checks) {
  const Value is_zero = equal(diagonal_of(factors.packed), 0);
  if (checks) forbid(is_zero, "the matrix is singular");
  return first_bad(is_zero);
}

/// PyTorch takes `b` for vectors if its shape allows that.
bool is_vectors(Value a, Value b) { return b.rank() == 1 || b.shape() == a.shape().before(-1); }

Value solve_on_side(const LuFactors& factors, Value b, bool is_left, bool is_transposed) {
  return is_left ? factors.solve(b, is_transposed) : transpose(factors.solve(transpose(b), !is_transposed));
}

Values solve(Value a, Value b, bool is_left, bool checks, const Call& call) {
  const LuFactors factors = lu(a);
  const Value x = is_vectors(a, b) ? pick(solve_on_side(factors, unsqueeze(b, -1), is_left, false), -1, 0)
                                   : solve_on_side(factors, b, is_left, false);
  const Value info = singularity(factors, must_check(checks, call));
  return call.name.starts_with('_') ? Values{x, factors.packed, factors.swaps + 1, info} : Values{x, info};
}

/// The order of rows that LAPACK's pivots leave.
Value order_after(Value pivots, const Size& rows) {
  const auto swap = [](const Values& given) {
    const Value other = unsqueeze(given[1], -1);
    const Value own = expand(given[2], other.shape());
    const Value order = given[0];
    return Values{
        scatter(scatter(order, -1, own, gather(order, -1, other)), -1, other, gather(order, -1, own))};
  };
  const Value start = expand(iota(rows), pivots.shape().with(-1, rows));
  if (pivots.count() == 0) return start;
  return scan({start}, {move_axis(to_index(pivots) - 1, -1, 0), iota(pivots.size(-1))}, {}, swap)[0];
}

/// P, L and U.
Values unpacked(Value packed, Value order) {
  const Size count = min(packed.size(-2), packed.size(-1));
  const Value lower = slice(packed, -1, 0, count);
  return {equal(unsqueeze(iota(order.size(-1)), 1), unsqueeze(order, -2)),
          triangle(lower, false, 1) + identity_like(lower), triangle(slice(packed, -2, 0, count), true)};
}

Values determinant(Value a, const Call& call) {
  const LuFactors factors = lu(a);
  const Value pivots = diagonal_of(factors.packed);
  const Value signed_pivots = where(equal(factors.swaps, iota(a.size(-1))), pivots, -pivots);
  const Values rest{factors.packed, factors.swaps + 1};
  if (!call.name.ends_with("logdet")) return Values{reduce("prod", signed_pivots, {-1})} + rest;
  const Value sign = reduce("prod", to_float(signed_pivots > 0) - to_float(signed_pivots < 0), {-1});
  const Value logarithm = sum(log(abs(pivots)), {-1});
  return call.name == "logdet" ? Values{where(sign < 0, kNan, logarithm)} : Values{sign, logarithm} + rest;
}

/// Elimination without pivoting leaves L D L', and D is positive if the matrix is positive definite.
Values cholesky(Value a, bool is_upper, bool checks, const Call& call) {
  const Value packed = lu(mirrored(a, is_upper), false).packed;
  const Value is_bad = logical_not(diagonal_of(packed) > 0);
  if (must_check(checks, call)) forbid(is_bad, "the matrix is not positive definite");
  const Value upper = triangle(packed / unsqueeze(sqrt(diagonal_of(packed)), -1), true);
  return {is_upper ? upper : transpose(upper), first_bad(is_bad)};
}

Value cholesky_solve(Value b, Value root, bool is_upper) {
  const Value lower = is_upper ? transpose(root) : root;
  return solve_triangular(transpose(lower), solve_triangular(lower, b, false), true);
}

Values qr(Value a, std::string_view mode) {
  const Reflections reflections = householder(a);
  const Size count = mode == "complete" ? a.size(-2) : reflections.factors.size(-1);
  return {mode == "r" ? iota(0) : reflections.apply(identity(a.size(-2), count)),
          triangle(slice(reflections.packed, -2, 0, count), true)};
}

/// The pseudo-inverse, the rank and the singular values. Those under either tolerance count as zero.
Values pseudo_inverse(Value a, Value absolute, Value relative) {
  const Values parts = svd(a, false);
  const double epsilon = a.dtype() == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon();
  if (!absolute) absolute = 0;
  if (!relative) relative = where(absolute > 0, 0, Value(max(a.size(-2), a.size(-1))) * epsilon);
  const Value largest = fit(parts[1], -1, 1);
  const Value counts = parts[1] > maximum(unsqueeze(absolute, -1), unsqueeze(relative, -1) * largest);
  return {matmul(transpose(parts[2]) * unsqueeze(where(counts, 1 / parts[1], 0), -2), transpose(parts[0])),
          sum(to_index(counts), {-1}), parts[1]};
}

Value as_hermitian(Value a, bool is_hermitian) {
  return is_hermitian ? convert(mirrored(a, false), a.dtype()) : a;
}

Values least_squares(Value a, Value b, Value tolerance, std::string_view driver) {
  const bool has_vectors = is_vectors(a, b);
  const Values inverse = pseudo_inverse(a, {}, driver == "gels" ? 0. : tolerance);
  b = convert(has_vectors ? unsqueeze(b, -1) : b, DType::kFloat64);
  const Value x = matmul(inverse[0], b);
  const bool uses_svd = driver == "gelsd" || driver == "gelss";
  Value residuals = iota(0);
  if ((uses_svd || driver == "gels") && a.size(-2).example() > a.size(-1).example()) {
    // With the SVD's drivers, their shape depends on the rank. They are left out, so reading them is refused.
    residuals = uses_svd ? Value() : sum(pow(matmul(convert(a, x.dtype()), x) - b, 2), {-2});
  }
  return {has_vectors ? pick(x, -1, 0) : x, residuals, driver == "gels" ? iota(0) : inverse[1],
          uses_svd ? inverse[2] : iota(0)};
}

Value matrix_power(Value a, int64_t exponent) {
  if (exponent < 0) {
    const LuFactors factors = lu(a);
    singularity(factors, true);
    a = factors.solve(identity_like(a));
  }
  Value result;
  for (; exponent != 0; exponent /= 2, a = matmul(a, a)) {
    if (exponent % 2 != 0) result = result ? matmul(result, a) : a;
  }
  return result ? result : expand(identity_like(a), a.shape());
}

void define_solvers(Table& t) {
  t.math("linalg_inv|linalg_inv_ex|inverse(A|self, check_errors=False)",
         [](Value a, bool checks, const Call& call) {
           const LuFactors factors = lu(a);
           return Values{factors.solve(identity_like(a)), singularity(factors, must_check(checks, call))};
         });
  t.math("linalg_solve|linalg_solve_ex|_linalg_solve_ex(A, B, left=True, check_errors=False)", solve);
  t.math("linalg_solve_triangular(self, B, upper, left=True, unitriangular=False)",
         [](Value a, Value b, bool is_upper, bool is_left, bool is_unit) {
           return is_left ? solve_triangular(a, b, is_upper, is_unit)
                          : transpose(solve_triangular(transpose(a), transpose(b), !is_upper, is_unit));
         });
  t.math("triangular_solve(self, A, upper=True, transpose=False, unitriangular=False)",
         [](Value b, Value a, bool is_upper, bool is_transposed, bool is_unit) {
           const Value x =
               solve_triangular(is_transposed ? transpose(a) : a, b, is_upper != is_transposed, is_unit);
           return Values{x, expand(a, x.shape().with(-1, a.size(-1)))};
         });
  t.math(
      "linalg_lu_solve|lu_solve(LU|LU_data, pivots|LU_pivots, B|self, left=True, adjoint=False)",
      [](Value packed, Value pivots, Value b, bool is_left, bool is_transposed) {
        return solve_on_side({packed, {}, order_after(pivots, packed.size(-2))}, b, is_left, is_transposed);
      });
  t.math("cholesky_solve(self, input2, upper=False)", cholesky_solve);
  t.math("cholesky_inverse(self, upper=False)",
         [](Value root, bool is_upper) { return cholesky_solve(identity_like(root), root, is_upper); });
  t.math("linalg_lstsq(self, b, rcond=None, driver=None)", least_squares);
  t.math("linalg_pinv|pinverse|linalg_matrix_rank(self, atol|tol=None, rtol|rcond=None, hermitian=False)",
         [](Value a, Value absolute, Value relative, bool is_hermitian, const Call& call) {
           if (call.name == "pinverse" && !relative) relative = 1e-15;
           return pseudo_inverse(as_hermitian(a, is_hermitian), absolute,
                                 relative)[call.name.ends_with("rank") ? 1 : 0];
         });
  t.exact("_linalg_check_errors(info, api_name; is_matrix)", [](Value info, std::string_view name) {
    forbid(not_equal(info, 0), fmt::format("{}: the matrix is singular, or not positive definite", name));
  });
}

void define_decompositions(Table& t) {
  t.math("linalg_lu_factor|linalg_lu_factor_ex(A, pivot=True, check_errors=False)",
         [](Value a, bool pivots, bool checks, const Call& call) {
           const LuFactors factors = lu(a, pivots);
           return Values{factors.packed, factors.swaps + 1, singularity(factors, must_check(checks, call))};
         });
  t.math("_lu_with_info(self; pivot, check_errors)", [](Value a) {
    const LuFactors factors = lu(a);
    return Values{factors.packed, factors.swaps + 1, singularity(factors, false)};
  });
  t.math("linalg_lu(A; pivot)", [](Value a) {
    const LuFactors factors = lu(a);
    return unpacked(factors.packed, factors.order);
  });
  t.math(
      "lu_unpack(LU_data, LU_pivots, unpack_data=True, unpack_pivots=True)",
      [](Value packed, Value pivots, bool gives_data, bool gives_pivots) {
        const Values parts = unpacked(packed, gives_pivots ? order_after(pivots, packed.size(-2)) : iota(0));
        return Values{gives_pivots ? parts[0] : iota(0)} + (gives_data ? parts.from(1) : Values(2, iota(0)));
      });
  t.math("linalg_cholesky|linalg_cholesky_ex|cholesky(self, upper=False, check_errors=False)", cholesky);
  t.math("linalg_qr(A, mode='reduced')", qr);
  t.math("geqrf(self)", [](Value a) {
    const Reflections reflections = householder(a);
    return Values{reflections.packed, reflections.factors};
  });
  t.math("linalg_householder_product|orgqr(self, tau|input2)", [](Value packed, Value factors) {
    return Reflections{packed, factors}.apply(identity_like(packed));
  });
  t.math("ormqr(self, input2, input3, left=True, transpose=False)",
         [](Value packed, Value factors, Value b, bool is_left, bool is_transposed) {
           const Reflections q{packed, factors};
           return is_left ? q.apply(b, is_transposed) : transpose(q.apply(transpose(b), !is_transposed));
         });
  t.math("linalg_eigh|linalg_eigvalsh|_linalg_eigh(self|A, UPLO='L', compute_v=True)",
         [](Value a, std::string_view half, bool gives_vectors) {
           const Values parts = eigen(mirrored(a, half == "U" || half == "u"));
           return Values{parts[0], gives_vectors ? parts[1] : iota(0)};
         });
  t.math("linalg_svd(A, full_matrices=True; driver)", svd);
  t.math("_linalg_svd(A, full_matrices=False, compute_uv=True; driver)",
         [](Value a, bool is_full, bool gives_vectors) {
           const Values parts = svd(a, is_full);
           return gives_vectors ? parts : Values{iota(0), parts[1], iota(0)};
         });
  t.math("svd(self, some=True, compute_uv=True)", [](Value a, bool is_thin, bool gives_vectors) {
    const Values parts = svd(a, !is_thin || !gives_vectors);
    const auto given = [&](Value vectors) {
      return gives_vectors ? vectors : full(vectors.shape(), 0, a.dtype());
    };
    return Values{given(parts[0]), parts[1], given(transpose(parts[2]))};
  });
  t.math("linalg_svdvals(A; driver)", [](Value a) { return svd(a, false)[1]; });
  t.math("linalg_polar(A)", [](Value a) {
    const Values parts = svd(a, false);
    return Values{matmul(parts[0], parts[2]),
                  matmul(transpose(parts[2]) * unsqueeze(parts[1], -2), parts[2])};
  });
}

}  // namespace

void define_linear_algebra(Table& t) {
  define_solvers(t);
  define_decompositions(t);
  t.math("linalg_det|det|_linalg_det|linalg_slogdet|slogdet|_linalg_slogdet|logdet(A|self)", determinant);
  t.math("linalg_matrix_exp|matrix_exp(self)", matrix_exp);
  t.math("linalg_matrix_power|matrix_power(self, n)", matrix_power);
  t.math("linalg_matrix_sqrth(self)", [](Value a) {
    const Values parts = eigen(mirrored(a, false));
    return matmul(parts[1] * unsqueeze(sqrt(maximum(parts[0], 0)), -2), transpose(parts[1]));
  });
}

}  // namespace rushlight::import::aten
