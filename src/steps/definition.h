#pragma once

// What a step's definition is made of. A step is one kernel call in a file. Its definition is a struct with
// the mathematics above it, an enum of its inputs, a key for each attribute, and a `Definition` named
// `kStep`. Names, the order of inputs and meanings are file format, so they never change.

#include <algorithm>

#include "rushlight/tensor.h"

namespace rushlight::steps {

/// The stored name of an attribute, and the value that it has when it is left out.
template <class T>
struct Key {
  std::string_view name;
  T otherwise{};
};

using Flag = Key<bool>;
using Integer = Key<int64_t>;
using Integers = Key<std::span<const int64_t>>;
using Real = Key<double>;
using Reals = Key<std::span<const double>>;
using Text = Key<std::string_view>;

/// How an input must lie in memory. The compiler copies one that does not.
enum class Need : uint8_t {
  kAny,
  kRows,                ///< The last axis is contiguous.
  kChannels,            ///< Axis 1 is contiguous.
  kRowMajor,            ///< With no gaps.
  kLikeResult,          ///< With no gaps, and its axes in the result's order.
  kLikeResultWithGaps,  ///< The same, but it may be a slice along its contiguous axis.
  kFirstAxisLast,
};

inline constexpr uint8_t kOptional = 1;
/// The result may be written over this input, if nothing needs it later.
inline constexpr uint8_t kInPlace = 2;
/// The result is this input with a part changed. Implies `kInPlace`.
inline constexpr uint8_t kUpdated = 4 | kInPlace;
/// Any number of inputs like this one may follow.
inline constexpr uint8_t kRepeated = 8;

struct Operand {
  std::string_view name;
  Need need = Need::kAny;
  uint8_t flags = 0;

  constexpr bool is(uint8_t flag) const { return (flags & flag) == flag; }
};

/// The order in memory of a result's axes.
enum class Order : uint8_t {
  kLikeInputs,  ///< That of the largest input.
  kRows,        ///< The same, but the last axis is contiguous.
  kChannelsLast,
  kRowMajor,
};

/// The axes along which the result may be a slice of a larger tensor, which spares a concatenation its copy.
enum class Slices : uint8_t { kNone, kChannels, kAny };

inline constexpr size_t kMostInputs = 8;

/// The types, sizes and strides of a step's inputs and first result. An absent input has no axes.
struct Shapes {
  std::array<Tensor, kMostInputs> inputs;
  Tensor result;
  /// From a recorded run, how far the work went where that depends on the data. Else 0.
  int64_t extent = 0;

  const Tensor& operator[](size_t input) const { return inputs[input]; }
};

/// The product of the sizes from axis `begin` to before `end`.
inline double count(const Tensor& x, int begin = 0, int end = kMaxRank) {
  double product = 1;
  for (int axis = begin; axis < std::min(end, x.rank); ++axis) product *= static_cast<double>(x.sizes[axis]);
  return product;
}

/// The size of one axis. A negative one counts from the end. It is at least 1, so it can divide.
inline double length(const Tensor& x, int axis) {
  if (axis < 0) axis += x.rank;
  return axis >= 0 ? std::max(count(x, axis, axis + 1), 1.0) : 1;
}

/// What one run must do at the least, by the mathematics. So Winograd's method can beat it.
struct Cost {
  double multiply_adds = 0;     ///< A product and its addition count as one.
  bool is_in_integers = false;  ///< Whether the peak rate of integers bounds them.
  /// The share of each input that is read, and of the result that is written.
  std::array<double, kMostInputs> reads{1, 1, 1, 1, 1, 1, 1, 1};
  double writes = 1;
};

struct Definition {
  std::string_view name;        ///< As stored. No other step may have it.
  Operand inputs[kMostInputs];  ///< In the order of the enum.
  /// The most results. Only the first is required.
  uint16_t results = 1;
  Order order = Order::kLikeInputs;
  Slices slices = Slices::kNone;
  /// Whether each element of the result comes from the inputs' elements at its place, and no others.
  bool is_elementwise = false;
  /// Changes what is said of an input, where that depends on the shapes.
  void (*adapt)(const Shapes& shapes, size_t input, Operand& operand) = nullptr;
  /// Null if the step multiplies nothing, and touches all of each operand once.
  Cost (*cost)(const Shapes& shapes) = nullptr;

  constexpr uint16_t named_inputs() const { return std::ranges::find(inputs, "", &Operand::name) - inputs; }
  constexpr uint16_t most_inputs() const {
    return named_inputs() > 0 && inputs[named_inputs() - 1].is(kRepeated) ? UINT16_MAX : named_inputs();
  }
  /// Those before the first optional one.
  constexpr uint16_t leading_inputs() const {
    uint16_t count = 0;
    while (count < named_inputs() && !inputs[count].is(kOptional)) ++count;
    return count;
  }
  constexpr const Operand& input(size_t index) const {
    return inputs[std::min<size_t>(index, named_inputs() - 1)];
  }
};

// Attributes that many steps have.

struct WithKind {
  static constexpr Text kKind{"kind"};
};

struct AlongAxis {
  static constexpr Integer kAxis{"axis"};
};

}  // namespace rushlight::steps
