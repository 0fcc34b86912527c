#pragma once

#include "backends/qnn/run/libraries.h"

namespace rushlight::qnn {

/// What the delegate must know beside a payload. As text, it is a line of tab-separated words for each entry.
struct Manifest {
  /// A partition of ExecuTorch's has none.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;

  Settings settings;
  /// Whether the payload is ONNX, for the device to compile, and not a context binary.
  bool is_source = false;
  /// Its name, if the context holds several graphs.
  std::string graph;
  bool shares_buffers = false;
  int64_t spill_fill_bytes = 0;

  static Manifest read(std::string_view text);
  std::string write() const;
};

/// ExecuTorch puts a header of this size before a context binary.
inline constexpr size_t kExecutorchHeaderBytes = 256;
inline constexpr std::string_view kExecutorchMagic = "\xCD\xAB\x78\x56";

/// The HTP holds a tensor of more axes as a vector.
inline constexpr int64_t kMostRank = 5;

}  // namespace rushlight::qnn
