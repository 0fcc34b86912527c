// Plain loops for small matrices, one matrix to a thread. A library would take memory from the heap.

#include <cmath>
#include <numeric>

#include "kernels/kernel.h"

namespace rushlight::kernels {
namespace {

bool is_batch(const Tensor& x) { return x.dtype == DType::kFloat64 && x.rank == 3 && x.is_contiguous(); }

bool has_type(const Tensor& x, DType dtype, std::initializer_list<int64_t> shape) {
  return x.dtype == dtype && std::ranges::equal(x.shape(), shape) && x.is_contiguous();
}

/// Whether there are so many results, and the first is like `x`.
bool transforms(const Binding& binding, const Tensor& x, size_t results) {
  return binding.outputs.size() == results && is_batch(x) && is_batch(binding.output()) &&
         same_shape(x, binding.output());
}

struct Matrix {
  double* data;
  int64_t rows;
  int64_t columns;

  Matrix(const Tensor& batch, int64_t index)
      : data(batch.as<double>() + index * batch.sizes[1] * batch.sizes[2]),
        rows(batch.sizes[1]),
        columns(batch.sizes[2]) {}

  double* operator[](int64_t row) const { return data + row * columns; }
};

/// Calls `body` with each matrix of the first result, which starts as a copy of that of `x`.
void for_copies(Call& call, const Tensor& x, FunctionRef<void(Matrix, int64_t index)> body) {
  call.for_ranges(x.sizes[0], 8 * x.sizes[1] * x.sizes[2], [&](int64_t begin, int64_t end, int) {
    for (int64_t index = begin; index < end; ++index) {
      const Matrix copy(call.output(), index);
      std::copy_n(Matrix(x, index).data, copy.rows * copy.columns, copy.data);
      body(copy, index);
    }
  });
}

double dot(const double* a, const double* b, int64_t count) {
  return std::inner_product(a, a + count, b, 0.0);
}

void subtract(double* y, double factor, const double* x, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] -= factor * x[i];
}

class Lu : public steps::Lu {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    RL_EXPECT(transforms(binding, x, 3) &&
              has_type(binding.output(1), DType::kInt64, {x.sizes[0], std::min(x.sizes[1], x.sizes[2])}) &&
              has_type(binding.output(2), DType::kInt64, {x.sizes[0], x.sizes[1]}));
    pivots_ = !binding.get(kUnpivoted);
    return {};
  }

  void run(Call& call) const {
    for_copies(call, call.input(kX), [&](Matrix a, int64_t index) {
      const int64_t turns = std::min(a.rows, a.columns);
      int64_t* swaps = call.output(1).as<int64_t>() + index * turns;
      int64_t* order = call.output(2).as<int64_t>() + index * a.rows;
      std::iota(order, order + a.rows, 0);
      for (int64_t k = 0; k < turns; ++k) {
        int64_t best = k;
        for (int64_t i = k + 1; i < a.rows && pivots_; ++i) {
          if (std::abs(a[i][k]) > std::abs(a[best][k])) best = i;
        }
        swaps[k] = best;
        std::swap(order[k], order[best]);
        if (best != k) std::swap_ranges(a[k], a[k + 1], a[best]);
        for (int64_t i = k + 1; i < a.rows && a[k][k] != 0; ++i) {
          a[i][k] /= a[k][k];
          subtract(a[i] + k + 1, a[i][k], a[k] + k + 1, a.columns - k - 1);
        }
      }
    });
  }

 private:
  bool pivots_;
};

class SolveTriangular : public steps::SolveTriangular {
 public:
  Status bind(Binding& binding) {
    const Tensor& b = binding.input(kB);
    RL_EXPECT(transforms(binding, b, 1) &&
              has_type(binding.input(kA), DType::kFloat64, {b.sizes[0], b.sizes[1], b.sizes[1]}));
    is_upper_ = binding.get(kUpper);
    is_unit_ = binding.get(kUnit);
    return {};
  }

  void run(Call& call) const {
    for_copies(call, call.input(kB), [&](Matrix x, int64_t index) {
      const Matrix a(call.input(kA), index);
      for (int64_t turn = 0; turn < x.rows; ++turn) {
        const int64_t i = is_upper_ ? x.rows - 1 - turn : turn;
        const int64_t first = is_upper_ ? i + 1 : 0;
        for (int64_t j = first; j < first + turn; ++j) subtract(x[i], a[i][j], x[j], x.columns);
        for (int64_t j = 0; j < x.columns && !is_unit_; ++j) x[i][j] /= a[i][i];
      }
    });
  }

 private:
  bool is_upper_;
  bool is_unit_;
};

class Householder : public steps::Householder {
 public:
  static Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    RL_EXPECT(transforms(binding, x, 2) &&
              has_type(binding.output(1), DType::kFloat64, {x.sizes[0], std::min(x.sizes[1], x.sizes[2])}));
    return {};
  }

  static void run(Call& call) {
    for_copies(call, call.input(kX), [&](Matrix a, int64_t index) {
      const int64_t turns = std::min(a.rows, a.columns);
      for (int64_t k = 0; k < turns; ++k) call.output(1).as<double>()[index * turns + k] = reflect(a, k);
    });
  }

 private:
  /// Reflects row `k` onto its axis, and the later rows with it. Gives the factor.
  static double reflect(Matrix a, int64_t k) {
    double* tail = a[k] + k + 1;
    const int64_t count = a.columns - k - 1;
    double length = 0;
    for (int64_t j = 0; j < count; ++j) length = std::hypot(length, tail[j]);
    if (length == 0) return 0;
    const double head = a[k][k];
    a[k][k] = -std::copysign(std::hypot(head, length), head);
    for (int64_t j = 0; j < count; ++j) tail[j] /= head - a[k][k];
    const double factor = 1 - head / a[k][k];
    for (int64_t i = k + 1; i < a.rows; ++i) {
      const double amount = factor * (a[i][k] + dot(a[i] + k + 1, tail, count));
      a[i][k] -= amount;
      subtract(a[i] + k + 1, amount, tail, count);
    }
    return factor;
  }
};

/// By Jacobi's rotations of one pair of rows after another.
class Orthogonalize : public steps::Orthogonalize {
 public:
  static Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    RL_EXPECT(transforms(binding, x, 2) &&
              has_type(binding.output(1), DType::kFloat64, {x.sizes[0], x.sizes[1], x.sizes[1]}));
    return {};
  }

  static void run(Call& call) {
    for_copies(call, call.input(kX), [&](Matrix a, int64_t index) {
      const Matrix q(call.output(1), index);
      std::fill_n(q.data, q.rows * q.columns, 0);
      for (int64_t i = 0; i < q.rows; ++i) q[i][i] = 1;
      // A row whose square is below this is nothing but rounding.
      const double noise = 1e-34 * dot(a.data, a.data, a.rows * a.columns);
      bool goes_on = true;
      for (int sweep = 0; sweep < kMostSweeps && goes_on; ++sweep) {
        goes_on = false;
        for (int64_t i = 0; i < a.rows; ++i) {
          for (int64_t j = i + 1; j < a.rows; ++j) goes_on |= part(a, q, i, j, noise);
        }
      }
    });
  }

 private:
  static constexpr int kMostSweeps = 60;

  /// Makes two rows orthogonal. False if they were.
  static bool part(Matrix a, Matrix q, int64_t i, int64_t j, double noise) {
    double first = 0;
    double second = 0;
    double both = 0;
    for (int64_t k = 0; k < a.columns; ++k) {
      first += a[i][k] * a[i][k];
      second += a[j][k] * a[j][k];
      both += a[i][k] * a[j][k];
    }
    if (!(both * both > 1e-31 * static_cast<double>(a.columns) * first * second) ||
        std::min(first, second) <= noise)
      return false;
    const double cotangent = (second - first) / (2 * both);
    const double tangent =
        std::copysign(1.0, cotangent) / (std::abs(cotangent) + std::sqrt(1 + cotangent * cotangent));
    const double cosine = 1 / std::sqrt(1 + tangent * tangent);
    for (const Matrix& each : {a, q}) {
      for (int64_t k = 0; k < each.columns; ++k) {
        const double x = each[i][k];
        each[i][k] = cosine * (x - tangent * each[j][k]);
        each[j][k] = cosine * (each[j][k] + tangent * x);
      }
    }
    return true;
  }
};

}  // namespace

extern const Kernel kLu = define<Lu>();
extern const Kernel kSolveTriangular = define<SolveTriangular>();
extern const Kernel kHouseholder = define<Householder>();
extern const Kernel kOrthogonalize = define<Orthogonalize>();

}  // namespace rushlight::kernels
