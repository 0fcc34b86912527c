#pragma once

// How invocations share out the elements of tensors.

#include "backends/vulkan/compile/kernels/kernel.h"

namespace rushlight::vulkan {

/// Numbers the elements along some axes of operands that have one shape. It stops at each vector of
/// neighbours.
class Walk {
 public:
  /// `axes` start with the outermost. The operands change: the last axis takes in those that run on from it
  /// in all.
  Walk(List<Accessor>& operands, Ints axes, int64_t most_width = kLanes);

  struct Stop {
    const Walk& walk;
    Scalar outer;
    Scalar first;

    /// The place of its row, and that of one of its elements.
    Scalar base(const Accessor& x) const { return x.place(walk.outer_axes, outer); }
    Scalar place(const Accessor& x, int64_t lane = 0) const {
      return base(x) + (first + lane) * x.strides[walk.axis];
    }
    Scalars load(const Accessor& x, Scalar start = 0) const {
      return x.load(start + base(x), walk.axis, first, walk.width);
    }
    void store(const Accessor& x, const Scalars& values, Scalar start = 0) const {
      x.store(start + base(x), walk.axis, first, values);
    }
  };
  Stop stop(Scalar number) const;

  Size stops;
  int64_t width;
  int64_t axis;
  Ints outer_axes;

 private:
  Size stops_in_row_;
};

/// The axes of `x` in the order in which they lie in memory, but for those of size 1.
Ints memory_order(const Accessor& x);

/// The invocations that work on one row together.
class Team {
 public:
  using Join = FunctionRef<Scalars(const Scalars&, const Scalars&)>;

  /// Launches the kernel. With `are_neighbours` the members of a team are, and otherwise the teams.
  Team(Kernel& kernel, const Size& rows, int64_t size, bool are_neighbours);

  /// Gives each member what all of them hold, joined.
  Scalars combine(Scalars own, Join join) const;
  /// The same for a sum or a maximum of floats, which may lose a NaN.
  Scalar sum(Scalar own) const;
  Scalar maximum(Scalar own) const;

  int64_t size;
  Scalar member;
  /// A team beyond the last row repeats that one, since it must reach the barriers.
  Scalar row;
  Scalar is_wanted;
  int64_t group_size;
  /// Its place in the work group, and that of another member.
  Scalar local;
  Scalar local_of(Scalar other) const { return local + (other - member) * spacing_; }

 private:
  Scalar reduce(Scalar own, uint32_t subgroup_op, Scalar (*join)(Scalar, Scalar)) const;

  Kernel& kernel_;
  int64_t spacing_;
};

/// So many invocations keep a GPU of a phone or a laptop busy.
inline constexpr int64_t kBusy = 8192;

}  // namespace rushlight::vulkan
