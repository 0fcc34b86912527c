#pragma once

// The values, variables and control flow of a shader.

#include <spirv/unified1/GLSL.std.450.h>

#include <cmath>
#include <optional>

#include "backends/vulkan/compile/kernels/module.h"
#include "base/function_ref.h"

namespace rushlight::vulkan {

/// A number that an invocation holds. Integers that are known fold, and count as floats beside a float.
struct Scalar {
  enum Kind : uint8_t {
    kBool,
    kInt,  ///< Of 32 bits. It is signed, except to `/`, `%`, `>>` and `is_below`.
    kFloat,
    kHalf,
    kTwoHalves,
  };

  Scalar() = default;
  Scalar(Kind kind, Id id) : kind(kind), id(id) {}
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral T>
  Scalar(T number)
      : Scalar(std::is_same_v<T, bool> ? of_bool(number != 0) : of_bits(static_cast<uint32_t>(number))) {}
  template <std::floating_point T>
  Scalar(T number) : Scalar(of_real(static_cast<float>(number))) {}
  /// One that varies becomes a push constant.
  Scalar(const ir::Size& size);
  // NOLINTEND(google-explicit-constructor)

  static Id type_of(Kind kind);
  bool is(int32_t number) const { return known == number; }

  Kind kind = kInt;
  Id id = 0;
  std::optional<int32_t> known;

 private:
  static Scalar of_bool(bool truth);
  static Scalar of_bits(uint32_t bits);
  static Scalar of_real(float number);
};

using Scalars = ir::List<Scalar>;

/// One instruction, and one function of GLSL's.
Scalar compute(uint32_t op, Scalar::Kind result, const Scalars& operands);
Scalar call(GLSLstd450 function, const Scalars& operands);

Scalar operator+(Scalar a, Scalar b);
Scalar operator-(Scalar a, Scalar b);
Scalar operator*(Scalar a, Scalar b);
Scalar operator/(Scalar a, Scalar b);
Scalar operator%(Scalar a, Scalar b);
Scalar operator-(Scalar x);
Scalar operator<(Scalar a, Scalar b);
Scalar operator<=(Scalar a, Scalar b);
inline Scalar operator>(Scalar a, Scalar b) { return b < a; }
inline Scalar operator>=(Scalar a, Scalar b) { return b <= a; }
Scalar equal(Scalar a, Scalar b);
/// Whether `x` is in [0, `end`).
Scalar is_below(Scalar x, Scalar end);
// These three take truths or integers.
Scalar operator&(Scalar a, Scalar b);
Scalar operator|(Scalar a, Scalar b);
Scalar operator^(Scalar a, Scalar b);
Scalar operator!(Scalar x);
Scalar operator<<(Scalar a, Scalar b);
Scalar operator>>(Scalar a, Scalar b);
Scalar where(Scalar condition, Scalar a, Scalar b);
/// A NaN may be lost.
Scalar least(Scalar a, Scalar b);
Scalar greatest(Scalar a, Scalar b);
Scalar abs(Scalar x);
/// a * b + c, of floats of one kind.
inline Scalar multiply_add(Scalar a, Scalar b, Scalar c) { return call(GLSLstd450Fma, {a, b, c}); }
/// For the result of `+`, `-` or `*` on floats. Without it, a driver may take x * 0 and x - x to be 0.
inline Scalar exact(Scalar result) {
  Module::current().keep_exact(result.id);
  return result;
}
Scalar is_nan(Scalar x);
Scalar is_finite(Scalar x);
/// The exact product of floats. Mesa folds one with a constant zero all the same.
inline Scalar times(Scalar a, Scalar b) {
  const Id zero = Scalar(0.0).id;
  return a.id == zero || b.id == zero ? where(is_finite(a) & is_finite(b), exact(a * b), NAN) : exact(a * b);
}
/// `count` bits from bit `first` on.
Scalar field(Scalar word, Scalar first, int count, bool is_signed = false);

// A truth becomes 0 or 1, and a float is truncated.
Scalar to_float(Scalar x);
Scalar to_int(Scalar x);
Scalar bits_of(Scalar x);
Scalar from_bits(Scalar bits);
Scalar to_half(Scalar x);
inline Scalar with_sign(Scalar magnitude, Scalar of) {
  return from_bits((bits_of(magnitude) & INT32_MAX) | (bits_of(of) & INT32_MIN));
}

class Variable {
 public:
  explicit Variable(Scalar first);

  Scalar get() const;
  void set(Scalar x) const;
  void add(Scalar x) const { set(get() + x); }

 private:
  Scalar::Kind kind_;
  Id id_;
};

using Variables = ir::List<Variable>;

inline Variables variables(int64_t count, Scalar first) {
  return ir::range(0, count).map([&](int64_t /*index*/) { return Variable(first); });
}
inline Scalars values_of(const Variables& all) { return all.map(std::mem_fn(&Variable::get)); }
inline void set(const Variables& all, const Scalars& values) {
  for (int64_t i = 0; i < all.size(); ++i) all[i].set(values[i]);
}

/// An array that the invocations of a work group share.
class Shared {
 public:
  Shared(Scalar::Kind kind, int64_t count);

  Scalar get(Scalar index) const;
  void set(Scalar index, Scalar x) const;
  Id pointer(Scalar index) const;
  /// What a load or a store must say, so that a barrier orders it.
  static Words access();

 private:
  Scalar::Kind kind_;
  Id id_;
};

/// All invocations of the work group must reach it.
void barrier();

void when(Scalar condition, FunctionRef<void()> body);
/// `trips` is the most that it makes.
void loop(Scalar begin, Scalar end, int64_t step, const ir::Size& trips, FunctionRef<void(Scalar)> body);
/// Over the numbers from `begin`, which is below `step`, to before `end`.
void loop(Scalar begin, const ir::Size& end, int64_t step, FunctionRef<void(Scalar)> body);
/// It unrolls a short one.
void loop(const ir::Size& count, FunctionRef<void(Scalar)> body, int64_t most_unrolled = 1);

}  // namespace rushlight::vulkan
