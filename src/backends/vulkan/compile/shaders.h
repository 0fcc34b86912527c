#pragma once

#include "ir/graph.h"
#include "rushlight/shader.h"

namespace rushlight::vulkan {

/// The user's shaders, compiled, by the names of their operators.
class Shaders {
 public:
  explicit Shaders(const std::map<std::string, Shader>& shaders);

  /// Replaces each `custom` node whose kernel has such a name by a `tosa_custom` one, with the channels of
  /// its images moved last.
  void bind(ir::Graph& method) const;

 private:
  std::map<std::string, Shader> shaders_;
};

}  // namespace rushlight::vulkan
