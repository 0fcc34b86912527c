#pragma once

// The right factor of a product, in any of the forms of `steps/packing.h` or as a plain tensor.

#include "backends/vulkan/compile/kernels/kernel.h"

namespace rushlight::vulkan {

/// They are read in units: a few neighbours in depth, which lie in the same words.
class Weights {
 public:
  struct Sizes {
    Size depth;
    Size columns;
    Size taps = 1;
  };
  /// Neighbouring columns. `count` is a power of 2 up to 8, and `first` a multiple of it.
  struct Columns {
    Scalar batch = 0;
    Scalar tap = 0;
    Scalar first = 0;
    int64_t count = 1;
  };

  /// A plain tensor is [batch..., depth, columns], or [batch, taps, depth, columns].
  Weights(Kernel& kernel, Accessor stored, Sizes sizes);

  /// Those at depth `i` of the unit, as floats.
  Scalars load(const Columns& columns, Scalar unit, int64_t i) const;
  Scalar depth_of(Scalar unit, int64_t i) const;
  /// Whether some units end in padding, and whether this depth is none.
  bool is_ragged() const { return !divides(unit_depth, block_); }
  Scalar is_real(Scalar unit, int64_t i) const;

  /// Whether they are float16, and the step lets products be.
  bool allows_halves() const;
  /// As pairs of neighbouring columns.
  Scalars load_halves(const Columns& columns, Scalar unit, int64_t i) const;

  /// Whether they are whole numbers without zero points.
  bool allows_dot_products() const;
  /// Four neighbours in depth from `i` on, as the signed bytes of a word, and what those are multiplied by.
  Scalars load_bytes(const Columns& columns, Scalar unit, int64_t i) const;
  Scalars byte_scales(const Columns& columns, Scalar block) const;

  int64_t unit_depth;
  Size units;
  /// Of those that share a scale.
  Size units_in_block;

 private:
  Scalar line(const Columns& columns, Scalar number) const;
  Scalars load_line(const Columns& columns, Scalar number) const;
  Scalars load_header(const Columns& columns, Scalar block, int64_t number) const;
  Scalars load_codes(const Columns& columns, Scalar unit) const;
  Scalars load_plain(const Columns& columns, Scalar unit, int64_t i) const;
  Scalars load_scaled(const Columns& columns, Scalar unit, int64_t i) const;
  Scalars load_blocks(const Columns& columns, Scalar unit, int64_t i) const;
  Scalar level_of(Scalar code) const;

  Kernel& kernel_;
  Accessor stored_;
  Sizes sizes_;
  int64_t panel_;
  int64_t bits_;
  int64_t headers_;
  Size block_;
};

}  // namespace rushlight::vulkan
