#pragma once

// A microkernel is an inner loop that is built once for each instruction set. Each set has a table of them,
// in which a kernel finds its own when it is bound. Cache blocking and threading stay in the kernel.

#include "rushlight/tensor.h"

namespace rushlight::kernels {

/// A set of what `os::CpuFeatures` lists, one bit each.
using CpuFeatures = uint16_t;
enum CpuFeature : CpuFeatures {
  kBaseline = 0,
  kAvx2 = 1 << 0,
  kAvxVnni = 1 << 1,
  kAvx512 = 1 << 2,
  kAvx512Vnni = 1 << 3,
  kDotProducts = 1 << 4,
  kByteMatrices = 1 << 5,
  kBfloat16Products = 1 << 6,
  kMatrixUnit = 1 << 7,

};

/// What a microkernel computes, and the type of its function. No two operations share a name.
template <class F>
struct Operation {
  using Function = F*;
  std::string_view name;
};

template <const auto& kOperation>
using FunctionOf = typename std::remove_cvref_t<decltype(kOperation)>::Function;

struct ElementTypes {
  DType input = DType::kFloat32;
  DType weights = input;
  uint8_t weight_bits = 0;  ///< Only for weights in blocks, or in words.
};

/// The results that a microkernel keeps in registers. It is all zeros for one that only walks along a row.
struct TileShape {
  uint16_t rows;
  uint16_t columns;
  uint16_t depth;  ///< The most products that one call may add up, or 0 for any number.
};

/// The weights that a microkernel reads in place: [columns / panel][depth / group][panel][group].
struct Packing {
  uint8_t panel;
  uint8_t group;
  /// If not 0, no two neighbouring weights may add up to more in magnitude.
  uint8_t pair_sum;
  /// If not 0, it repacks each panel into scratch memory, with the depth padded to a multiple of this.
  uint8_t repacked_depth;
};

struct MicrokernelRow {
  std::string_view operation;
  ElementTypes types;
  /// Of a product: by how many tenths it outruns the table's plain vectors.
  uint8_t gain;
  CpuFeatures needs;
  TileShape tile;
  Packing packing;
  const void* function;  ///< Points to an `Operation::Function`.
};

/// A row as a kernel keeps it. The function is null if there is no such row.
template <class Function>
struct Microkernel {
  Function function;
  TileShape tile;
  Packing packing;
  uint8_t gain;
};

/// Of two rows for the same operation and types, the first is used. An empty table leaves the generic code.
struct MicrokernelTable {
  std::span<const MicrokernelRow> rows;

  const MicrokernelRow* find_row(std::string_view operation, ElementTypes types) const;

  template <class F>
  Microkernel<F*> find(Operation<F> operation, ElementTypes types = {}) const {
    const MicrokernelRow* row = find_row(operation.name, types);
    if (row == nullptr) return {};
    return {*static_cast<F* const*>(row->function), row->tile, row->packing, row->gain};
  }

  template <class F>
  F* function(Operation<F> operation, ElementTypes types = {}) const {
    return find(operation, types).function;
  }

  /// For a kernel that has no generic code, and whose reference is the portable table.
  const MicrokernelTable& or_portable() const;
};

/// The table that every CPU runs, and the only one on a microcontroller.
extern const MicrokernelTable kMicrokernels_portable;

}  // namespace rushlight::kernels
