#pragma once

// Compiles exported programs. Link `rushlight::compiler`. Every failure is a `rushlight::Error`.

#include "rushlight/runtime.h"

namespace rushlight {

namespace ir {
struct Graph;
}

namespace experimental {

/// A user's change to each method's graph. See `rushlight/experimental.h`.
struct Pass {
  /// It runs after this stage: "imported", "simplified" or "fused".
  std::string stage;
  std::function<void(ir::Graph&)> run;
};

}  // namespace experimental

struct CompileOptions {
  std::string target = "cpu";
  /// For an operator such as "my.scale" or "aten.gelu.default", the name of the native kernel that runs it.
  /// `ModelOptions::kernels` supplies the kernel.
  std::map<std::string, std::string> custom_ops;
  /// If not empty, a folder that gets each method's graph after each stage.
  std::filesystem::path dump;
  std::vector<experimental::Pass> passes;
};

/// A `.pt2` file from `torch.export.save`, and the name of the method that it becomes.
struct MethodSource {
  std::string name;
  std::filesystem::path path;
  /// Other names for some of its buffers, which then decide what it shares.
  std::map<std::string, std::string> state_names;
};

/// The methods share equal weights, and state of the same name.
Program compile(const std::vector<MethodSource>& methods, const CompileOptions& options = {});

/// A program with the one method `forward`.
Program compile(const std::filesystem::path& path, const CompileOptions& options = {});

}  // namespace rushlight
