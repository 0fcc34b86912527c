// Kernels that combine the elements of a row: reductions, norms and softmax.

#include <bit>

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/kernels/functions.h"
#include "backends/vulkan/compile/kernels/walk.h"

namespace rushlight::vulkan {
namespace {

using ir::range;
using Stop = Walk::Stop;

constexpr float kInfinity = HUGE_VALF;

/// Gives a team to each row. An invocation works on a vector of neighbours in memory, whose lanes are either
/// in one row or in as many.
class Rows {
 public:
  /// The operands have one shape, and a row runs along `axes`.
  Rows(Kernel& kernel, List<Accessor> all, const Ints& axes)
      : operands_(std::move(all)),
        order_(memory_order(operands_[0])),
        is_along_memory_(order_.empty() || axes.contains(order_[-1])),
        along_(operands_, order_.filter([&](int64_t axis) { return axes.contains(axis); }),
               is_along_memory_ ? kLanes : 1),
        across_(operands_, order_.filter([&](int64_t axis) { return !axes.contains(axis); }),
                is_along_memory_ ? 1 : kLanes),
        team(kernel, across_.stops, team_size(kernel), is_along_memory_),
        lanes(along_.width * across_.width),
        row_(across_.stop(team.row)) {}

  Scalar length() const { return along_.stops * along_.width; }

  Scalars load(int64_t operand, const Stop& stop) const {
    const Accessor& x = operands_[operand];
    return is_along_memory_ ? stop.load(x, row_.place(x)) : row_.load(x, stop.place(x));
  }

  /// Each lane's position in its row.
  Scalar position(Scalar number, int64_t lane) const {
    return is_along_memory_ ? number * lanes + lane : number;
  }

  /// For each lane, all the terms of its row, joined. `terms` gives those of one stop, and `among` joins
  /// across the team.
  List<Scalars> fold(const Scalars& first, FunctionRef<List<Scalars>(const Stop&, Scalar number)> terms,
                     Team::Join join, FunctionRef<Scalars(const Scalars&)> among) const {
    const List<Variables> held = range(0, across_.width).map([&](int64_t /*lane*/) {
      return first.map([](Scalar x) { return Variable(x); });
    });
    loop(team.member, along_.stops, team.size, [&](Scalar number) {
      List<Scalars> found = terms(along_.stop(number), number);
      while (found.size() > held.size()) found = found.from(2) + List<Scalars>{join(found[0], found[1])};
      for (int64_t lane = 0; lane < held.size(); ++lane)
        set(held[lane], join(values_of(held[lane]), found[lane]));
    });
    const List<Scalars> joined = held.map([&](const Variables& own) { return among(values_of(own)); });
    return is_along_memory_ ? List<Scalars>(lanes, joined[0]) : joined;
  }

  /// Of a function of the first operand.
  using Term = FunctionRef<Scalar(Scalar x, int64_t lane)>;
  Scalars sum(Term term) const { return fold_floats(0.0, term, operator+, &Team::sum); }
  Scalars maximum(Term term) const { return fold_floats(-kInfinity, term, greatest, &Team::maximum); }

  void store(int64_t operand, FunctionRef<Scalars(const Stop&)> values) const {
    const Accessor& out = operands_[operand];
    when(team.is_wanted, [&] {
      loop(team.member, along_.stops, team.size, [&](Scalar number) {
        const Stop stop = along_.stop(number);
        if (is_along_memory_) return stop.store(out, values(stop), row_.place(out));
        row_.store(out, values(stop), stop.place(out));
      });
    });
  }

  /// For an operand that has one element for each row.
  void store_once(int64_t operand, const Scalars& values, Scalar start = 0) const {
    when(team.is_wanted & equal(team.member, 0),
         [&] { row_.store(operands_[operand], values.before(across_.width), start); });
  }

 private:
  int64_t team_size(Kernel& kernel) const {
    // So many neighbours read a whole cache line.
    constexpr int64_t kLine = 8;
    constexpr int64_t kWideGroup = 256;
    constexpr int64_t kLongLoop = 1024;
    const int64_t stops = along_.stops.example();
    const int64_t wanted =
        std::max({is_along_memory_ ? kLine : 1, kBusy / std::max<int64_t>(across_.stops.example(), 1),
                  stops / kLongLoop});
    const auto size =
        static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(std::min(wanted, stops / 2), 1)));
    return size >= kWideGroup && kernel.may_use(Feature::kWideGroups) ? kWideGroup
                                                                      : std::min(size, kGroupSize);
  }

  Scalars fold_floats(Scalar first, Term term, Scalar (*join)(Scalar, Scalar),
                      Scalar (Team::*among)(Scalar) const) const {
    const auto terms = [&](const Stop& stop, Scalar /*number*/) {
      const Scalars x = load(0, stop);
      return range(0, lanes).map([&](int64_t lane) { return Scalars{term(x[lane], lane)}; });
    };
    return fold(
               {first}, terms, [&](const Scalars& a, const Scalars& b) { return Scalars{join(a[0], b[0])}; },
               [&](const Scalars& own) { return Scalars{(team.*among)(own[0])}; })
        .map([](const Scalars& each) { return each[0]; });
  }

  List<Accessor> operands_;
  Ints order_;
  bool is_along_memory_;
  Walk along_;
  Walk across_;

 public:
  const Team team;
  const int64_t lanes;

 private:
  Stop row_;
};

/// `x` repeated to this shape, as PyTorch broadcasts.
Accessor expanded(const Accessor& x, const Shape& shape) {
  Shape strides(shape.size(), 0);
  for (int64_t axis = -x.shape.size(); axis < 0; ++axis) {
    if (x.shape[axis] != 1) strides[axis] = x.strides[axis];
  }
  return x.viewed(shape, strides);
}

Ints last_axis(const Accessor& x) { return {x.shape.size() - 1}; }

/// Each is a number and its position. The first NaN wins, or else the first extreme.
Scalars join_positions(const Scalars& a, const Scalars& b, bool is_max) {
  const Scalar is_earlier = b[1] < a[1];
  const Scalar is_beyond = (is_max ? b[0] > a[0] : b[0] < a[0]) | (equal(a[0], b[0]) & is_earlier);
  const Scalar wins = where(is_nan(a[0]), is_nan(b[0]) & is_earlier, is_nan(b[0]) | is_beyond);
  return {where(wins, b[0], a[0]), where(wins, b[1], a[1])};
}

Scalar identity_of(std::string_view function, bool of_floats) {
  if (function == "max") return of_floats ? Scalar(-kInfinity) : Scalar(INT32_MIN);
  if (function == "min") return of_floats ? Scalar(kInfinity) : Scalar(INT32_MAX);
  const Scalar number = function == "mul" ? 1 : 0;
  return of_floats ? to_float(number) : number;
}

struct Moments {
  Scalars mean;
  Scalars inverse_deviation;
};

Moments moments_of(const Rows& rows, bool is_centered, double epsilon) {
  const auto mean = [&](Rows::Term term) {
    return rows.sum(term).map([&](Scalar sum) { return sum / rows.length(); });
  };
  const Scalars center =
      is_centered ? mean([](Scalar x, int64_t /*lane*/) { return x; }) : Scalars(rows.lanes, 0.0);
  const Scalars variance =
      mean([&](Scalar x, int64_t lane) { return (x - center[lane]) * (x - center[lane]); });
  return {center, variance.map([&](Scalar each) { return unary_function("rsqrt", each + epsilon); })};
}

}  // namespace

void write_reduce(Kernel& kernel) {
  const List<Accessor> inputs = kernel.inputs();
  const Accessor out = kernel.output();
  const Shape& shape = inputs[0].shape;
  const Rows rows(kernel, inputs + List<Accessor>{expanded(out, shape)},
                  range(0, shape.size()).filter([&](int64_t axis) { return out.shape[axis] == 1; }));
  const std::string& kind = kernel.get(steps::Reduce::kKind);
  const bool is_fused = kernel.is<steps::FusedReduce>();
  const bool has_positions = kind.starts_with("arg");
  const bool of_floats =
      is_fused ? kernel.get(steps::FusedReduce::kComputeType).empty() : is_float(inputs[0].dtype);
  const std::string function = has_positions                     ? kind.substr(3)
                               : kind == "prod"                  ? "mul"
                               : kind == "sum" || kind == "mean" ? "add"
                                                                 : kind;

  const auto terms = [&](const Stop& stop, Scalar number) {
    const List<Scalars> loaded = range(0, inputs.size()).map([&](int64_t i) { return rows.load(i, stop); });
    return range(0, rows.lanes).map([&](int64_t lane) {
      const Scalars x = loaded.map([&](const Scalars& each) { return each[lane]; });
      return Scalars{is_fused ? run_stages(kernel, x) : x[0]} +
             Scalars(has_positions ? 1 : 0, rows.position(number, lane));
    });
  };
  const auto join = [&](const Scalars& a, const Scalars& b) {
    if (has_positions) return join_positions(a, b, function == "max");
    return Scalars{binary_function(kernel, function, a[0], b[0], out.dtype != DType::kInt64)};
  };
  const auto among = [&](const Scalars& own) {
    return of_floats && function == "add" ? Scalars{rows.team.sum(own[0])} : rows.team.combine(own, join);
  };
  const Scalars first = Scalars{identity_of(function, of_floats)} + Scalars(has_positions ? 1 : 0, INT32_MAX);
  rows.store_once(-1, rows.fold(first, terms, join, among).map([&](const Scalars& found) {
    return kind == "mean" ? quotient(to_float(found[0]), to_float(rows.length())) : found[-1];
  }));
}

void write_norm(Kernel& kernel) {
  using Step = steps::Norm;
  const Accessor x = kernel.input(Step::kX);
  const auto along_row = [&](int64_t input) {
    return kernel.has_input(input) ? expanded(kernel.input(input), x.shape) : x;
  };
  const Rows rows(kernel, {x, along_row(Step::kWeight), along_row(Step::kBias), kernel.output()},
                  last_axis(x));
  const Moments moments = moments_of(rows, kernel.get(Step::kCentered), kernel.get(Step::kEpsilon));
  rows.store(-1, [&](const Stop& stop) {
    return range(0, rows.lanes).map([&](int64_t lane) {
      Scalar y = (rows.load(Step::kX, stop)[lane] - moments.mean[lane]) * moments.inverse_deviation[lane];
      if (kernel.has_input(Step::kWeight)) y = y * rows.load(Step::kWeight, stop)[lane];
      return kernel.has_input(Step::kBias) ? y + rows.load(Step::kBias, stop)[lane] : y;
    });
  });
}

void write_group_moments(Kernel& kernel) {
  const Size groups = kernel.step.attributes.size(steps::GroupMoments::kGroups);
  const Accessor x = kernel.input(0).split(1, groups);
  const auto result = [&](int64_t index) {
    const Accessor out = kernel.output(index).split(1, groups);
    return out.viewed(x.shape, out.strides.before(2) + Shape{0, 0},
                      x.shape[2] == 1 ? Size(0) : out.strides[2]);
  };
  const Rows rows(kernel, {x, result(0), result(1)}, {2, 3});
  const Moments moments = moments_of(rows, true, kernel.get(steps::GroupMoments::kEpsilon));
  loop(x.shape[2], [&](Scalar channel) {
    rows.store_once(1, moments.mean, channel * kernel.output(0).strides[1]);
    rows.store_once(2, moments.inverse_deviation, channel * kernel.output(1).strides[1]);
  });
}

void write_softmax(Kernel& kernel) {
  const Accessor x = kernel.input(0);
  const Rows rows(kernel, {x, kernel.output()}, last_axis(x));
  const Scalars top = rows.maximum(
      [](Scalar each, int64_t /*lane*/) { return greatest(each, std::numeric_limits<float>::lowest()); });
  const Scalars total =
      rows.sum([&](Scalar each, int64_t lane) { return unary_function("exp", each - top[lane]); });
  rows.store(1, [&](const Stop& stop) {
    return range(0, rows.lanes).map([&](int64_t lane) {
      const Scalar shifted = rows.load(0, stop)[lane] - top[lane];
      const Scalar y = kernel.get(steps::Softmax::kLog) ? shifted - unary_function("log", total[lane])
                                                        : unary_function("exp", shifted) * (1 / total[lane]);
      return where(equal(total[lane], 0), kernel.get(kHiddenGivesZeros) ? 0.0 : NAN, y);
    });
  });
}

// See `Affine::covering`.
void write_choose_scale(Kernel& kernel) {
  using Step = steps::ChooseScale;
  const Accessor x = kernel.input(0);
  const Rows rows(kernel, {x, expanded(kernel.output(0), x.shape), expanded(kernel.output(1), x.shape)},
                  last_axis(x));
  const auto larger = [&](Scalar a, Scalar b) { return binary_function(kernel, "max", a, b); };
  const auto join = [&](const Scalars& a, const Scalars& b) {
    return Scalars{larger(a[0], b[0]), larger(a[1], b[1])};
  };
  const List<Scalars> reaches = rows.fold(
      {0.0, 0.0},
      [&](const Stop& stop, Scalar /*number*/) {
        return rows.load(0, stop).map([](Scalar each) { return Scalars{-each, each}; });
      },
      join, [&](const Scalars& own) { return rows.team.combine(own, join); });
  const int64_t low = kernel.get(Step::kLow);
  const int64_t high = kernel.get(Step::kHigh);
  const auto steps = static_cast<double>(high - low);
  const bool is_symmetric = kernel.get(Step::kSymmetric);
  Scalars scales;
  Scalars zero_points;
  for (const Scalars& reach : reaches) {
    scales.push_back(larger((is_symmetric ? 2 * larger(reach[0], reach[1]) : reach[0] + reach[1]) / steps,
                            kernel.get(Step::kLeastScale)));
    const Scalar below = unary_function("round", reach[0] / scales[-1]);
    zero_points.push_back(is_symmetric ? Scalar((low + high + 1) / 2)
                                       : to_int(where(below <= steps, below, steps)) + low);
  }
  rows.store_once(1, scales);
  rows.store_once(2, zero_points);
}

void write_cumulate(Kernel& kernel) {
  const Accessor x = kernel.input(0);
  const Accessor out = kernel.output();
  const Ints others = range(0, x.shape.size() - 1);
  kernel.for_each(product(x.shape.before(-1)), [&](Scalar row) {
    const auto place = [&](const Accessor& each, Scalar i) {
      return each.place(others, row) + i * each.strides[-1];
    };
    const Variable held(is_float(x.dtype) ? Scalar(0.0) : Scalar(0));
    loop(x.shape[-1], [&](Scalar i) {
      when(equal(i, 0), [&] { held.set(x.load(place(x, i))); });
      when(i > 0, [&] {
        held.set(binary_function(kernel, kernel.get(steps::Cumulate::kKind), held.get(), x.load(place(x, i)),
                                 out.dtype != DType::kInt64));
      });
      out.store(place(out, i), held.get());
    });
  });
}

}  // namespace rushlight::vulkan
