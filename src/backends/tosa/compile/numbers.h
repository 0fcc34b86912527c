#pragma once

// Arithmetic in fixed point.

#include "backends/tosa/compile/builder.h"

namespace rushlight::tosa {

/// Integers that stand for real numbers.
struct Number {
  Tensor integers;
  double scale = 1;
  int64_t zero_point = 0;
  double bound = 0;  ///< No integer is further from the zero point.

  /// Of 8 or 16 bits, which may hold anything.
  static Number of(Tensor integers, double scale, int64_t zero_point);
  /// From static floats.
  static Number constant(ir::Value value);
  static Number constant(double number);

  Number with(Tensor other) const { return {std::move(other), scale, zero_point, bound}; }
  /// With a tighter bound, where the caller knows one.
  Number within(double limit) const { return {integers, scale, zero_point, std::min(bound, limit / scale)}; }
  double limit() const { return bound * scale; }
};

/// The elements of a static float32.
List<double> numbers_of(ir::Value value);

using Curve = FunctionRef<ir::Value(ir::Value)>;

/// Each result's scale follows from the bounds, so that no input can overflow it.
class Arithmetic {
 public:
  explicit Arithmetic(Builder& builder) : b_(builder) {}

  /// With one ratio, or one for each position of the innermost axis. It saturates.
  Tensor rescale(Number x, const List<double>& ratios, Element type, int64_t zero_point);
  Number narrow(const Number& x, Element type, double scale, int64_t zero_point = 0);
  Number widen(const Number& x, double scale);
  /// As int32 with one scale, and room to add them.
  List<Number> align(const List<Number>& numbers);

  /// `name` is ADD, SUB, MAXIMUM or MINIMUM.
  Number combine(std::string_view name, const Number& a, const Number& b);
  Number multiply(const Number& a, const Number& b);
  Number multiply(const Number& x, double factor);
  Number sum(const Number& x, const Ints& shape);
  Number mean(const Number& x, const Ints& shape);
  /// For bytes.
  Number divide(const Number& a, const Number& b);

  /// By a table, for 8 or 16 bits. The results have 16 bits, and are right as far as `limit`.
  Number look_up(const Number& x, Curve curve, double limit = HUGE_VAL);

  /// Each times the factor that brings `peak`, which none of them passes, to between a half and 1.
  List<Number> magnify(const List<Number>& numbers, const Number& peak);

  // These are for a `b` that is not negative, and results that cannot pass `limit`.
  Number divide(const Number& a, const Number& b, double limit);
  Number divide_by_root(const Number& a, const Number& b, double limit);
  Number logarithm(const Number& b);

 private:
  /// `b` is mantissa * unit / 2^shift.
  struct Split {
    Tensor integers;
    Tensor shift;
    double unit;
  };

  Number widen(const Number& x) { return widen(x, 0); }
  List<Number> in_one_order(List<Number> numbers);
  Split split(const Number& b);
  Number shifted(const Tensor& integers, const Tensor& shift, double limit);
  Number estimate(const Number& mantissa, double least, Curve curve);

  Builder& b_;
};

}  // namespace rushlight::tosa
