#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace rushlight {

/// A compute shader that runs an operator on the targets "vgf" and "vulkan". See docs/shaders.md.
struct Shader {
  /// GLSL or SPIR-V. Set one of the two.
  std::string code;
  std::filesystem::path path;
  std::string entry_point = "main";

  /// Each list has one entry for all the sampled images, or one for each.
  std::vector<std::string> filter = {"nearest"};
  std::vector<std::string> address_mode = {"clamp_to_edge"};
  std::vector<std::string> border_color = {"transparent_black"};

  /// How many invocations run along x, y and z, given the outputs' shapes. By default, one for each element
  /// or texel.
  std::function<std::array<int64_t, 3>(const std::vector<std::vector<int64_t>>& shapes)> invocations;

  /// From a path and its options, such as "blur.comp,filter=linear".
  static Shader parse(std::string_view text);
};

}  // namespace rushlight
