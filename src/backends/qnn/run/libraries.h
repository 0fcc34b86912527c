#pragma once

// ONNX Runtime with Qualcomm's plug-in, opened when first used.

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/qnn/run/onnx.h"
#include "backends/qnn/run/ort_api.h"

namespace rushlight::qnn {

/// On x86, Qualcomm's library computes on the CPU what an HTP would.
#ifdef __x86_64__
inline constexpr bool kIsEmulated = true;
#else
inline constexpr bool kIsEmulated = false;
#endif

/// Throws, with the install command, unless the libraries are there.
void find_libraries();

/// Those that start with "ep." are ONNX Runtime's own, and the others go to the plug-in.
using Settings = std::map<std::string, std::string>;

/// The libraries that Qualcomm's open by themselves, and that we cannot find. It only explains a failure that
/// has happened, since a system may have other places for them.
std::vector<std::string> absent_libraries(const Settings& settings, bool compiles);

/// A model that runs wholly on the HTP. Making one compiles it, unless it wraps a context binary.
class Network {
 public:
  Network(std::string_view model, const Settings& settings);

  /// Gives the inputs and outputs memory, which the HTP can reach without a copy if it `is_shared`.
  void bind(const std::vector<onnx::Value>& inputs, const std::vector<onnx::Value>& outputs, bool is_shared);
  /// Of the inputs, and then of the outputs.
  void* memory_of(size_t port) const { return memory_[port]; }
  void run();

 private:
  std::shared_ptr<OrtSession> session_;
  std::shared_ptr<OrtAllocator> allocator_;
  std::vector<std::shared_ptr<void>> owners_;
  std::vector<OrtValue*> values_;
  std::vector<void*> memory_;
  std::vector<const char*> names_;
  size_t input_count_ = 0;
};

}  // namespace rushlight::qnn
