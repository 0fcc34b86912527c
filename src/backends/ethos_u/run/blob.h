#pragma once

// What ExecuTorch's `EthosUBackend` runs: named blocks with Vela's commands and weights, and where the inputs
// and outputs lie.

#include <array>

#include "rushlight/delegate.h"

namespace rushlight::ethos_u {

using Span = std::span<const std::byte>;

/// Commands address memory by a region and an offset in it.
enum Region : uint8_t { kWeights, kScratch, kFastScratch, kInputs, kOutputs, kPersistent, kRegionCount };

struct Place {
  int32_t offset;
  int32_t region;
};

/// It takes no time to read, so nothing is kept between calls.
class Blob {
 public:
  /// The options are the size of the fast scratch. Where a blob keeps state, that is the call's last input,
  /// and its last output.
  Status open(const DelegateCall& call);

  Place input(size_t index) const { return place_of(inputs_, index); }
  Place output(size_t index) const { return place_of(outputs_, index); }
  /// It reads all the commands.
  bool may_use_fast_scratch() const;

  Span commands;
  Span weights;
  std::array<int64_t, kRegionCount> region_bytes{};

 private:
  static Place place_of(Span list, size_t index);
  Status read_blocks(Span rest);
  Status check_ports(Span list, std::span<const Tensor* const> tensors, Region own);

  Span inputs_;
  Span outputs_;
};

}  // namespace rushlight::ethos_u
