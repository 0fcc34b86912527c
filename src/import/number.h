#pragma once

#include "ir/graph.h"

namespace rushlight::import {

/// A Python bool, int or float, which may vary between calls.
struct Number {
  enum class Kind : uint8_t { kBool, kInteger, kReal };

  Kind kind = Kind::kInteger;
  /// A bool or int is `size`. A float is `size / denominator` where that is exact, so that rounding it gives
  /// a size with bounds. Any other float has a denominator of 0, and is `tensor` if it varies or else `real`.
  ir::Size size;
  ir::Size denominator = 1;
  double real = 0;
  ir::Value tensor;

  static Number of_bool(const ir::Size& truth) { return {Kind::kBool, truth}; }
  static Number of_integer(const ir::Size& size) { return {Kind::kInteger, size}; }
  static Number of_real(double real);
  /// The one element of a tensor. An integer outside the bounds fails the run.
  static Number of_tensor(ir::Value x, int64_t low = kInt64Min, int64_t high = kInt64Max);

  /// A weak tensor of rank 0.
  ir::Value value() const;
  /// Throws if it varies.
  double constant() const;
  /// Throws for a float.
  const ir::Size& integer() const;
};

/// Whether `call_function` has this function, by its name in Python or in SymPy.
bool is_number_function(std::string_view name);
Number call_function(std::string_view name, const ir::List<Number>& arguments);

}  // namespace rushlight::import
