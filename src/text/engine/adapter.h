#pragma once

#include <filesystem>
#include <map>

#include "format/plan.h"
#include "kernels/batch.h"
#include "kernels/microkernel_operations.h"
#include "rushlight/bytes.h"

namespace rushlight::text {

/// What an adapter adds to one linear layer: x @ down @ up.
struct LowRank {
  std::string module;
  int64_t rank;
  std::vector<float> down;
  std::vector<float> up;
};

/// The content of an adapter's file.
std::string write_adapter(const std::vector<LowRank>& layers);

/// A LoRA adapter, ready for one model.
class Adapter {
 public:
  /// Throws unless the bytes are an adapter, all of whose layers the plan has. `name` is for errors.
  Adapter(const Bytes& bytes, std::string_view name, const plan::Plan& plan,
          kernels::MicrokernelTable microkernels);

  /// Never 0.
  uint64_t checksum() const { return checksum_; }

  /// As `kernels::Batch::adapt`. The result is in `room`.
  const float* adapt(const kernels::Modules& modules, const Tensor& x, int64_t columns, kernels::Call& call,
                     std::vector<float>& room) const;

 private:
  /// Its rows have room for whole panels.
  struct Layer {
    int64_t depth;
    int64_t rank;
    int64_t columns;
    std::vector<float> down;
    std::vector<float> up;
  };

  void check_fit(std::string_view name, const plan::Plan& plan) const;

  std::map<std::string, Layer, std::less<>> layers_;
  uint64_t checksum_;
  kernels::FunctionOf<kernels::micro::kCacheGemm> multiply_;
  int64_t tile_rows_;
};

}  // namespace rushlight::text
