#pragma once

// Compiles exported programs. Link `rushlight::compiler`. Every failure is a `rushlight::Error`.

#include "rushlight/language.h"
#include "rushlight/quantization.h"
#include "rushlight/runtime.h"
#include "rushlight/shader.h"

namespace rushlight {

namespace ir {
struct Graph;
}

namespace compiler {
class Backend;
}

namespace experimental {

/// A user's change to each method's graph. See `rushlight/experimental.h`.
struct Pass {
  /// It runs after this stage: "imported", "quantized", "partitioned", "simplified" or "fused". Or after
  /// "cut", on each graph that an accelerator is about to lower.
  std::string stage;
  std::function<void(ir::Graph&)> run;
};

}  // namespace experimental

/// Inputs like those that the model will meet. Set one of the two.
struct Calibration {
  /// A `.npy` or `.npz` file or a folder of them, or the `.json` file of `Program::save_statistics`.
  std::filesystem::path path;
  /// Runs the float method on each sample.
  std::function<void(Method&)> run_samples;
};

/// Samples to keep in the file, for `Model::check`.
struct Checks {
  Calibration inputs;
  /// By default those of the float model on this CPU. A function gets a method that takes the outputs.
  Calibration outputs;
  /// The lowest signal-to-noise ratio that passes. By default it follows from the formats and the target.
  std::optional<double> least_db;
  /// By default `forward`, or else the only one.
  std::string method;
};

struct Target {
  /// "cpu", "cpu:aarch64", "vgf", "vulkan", a TOSA specification such as "tosa:TOSA-1.0+INT", or an NPU such
  /// as "ethos-u55-128".
  std::string name;
  /// docs/accelerators.md lists them.
  std::map<std::string, std::string> options;
  /// A back end of your own, for which `name` is only a label. See `rushlight/experimental.h`.
  std::shared_ptr<const compiler::Backend> backend;

  /// From a name and its options, such as "ethos-u55-128,memory_mode=Sram_Only".
  static Target parse(std::string_view text);
};

struct CompileOptions {
  /// In order of preference. What none of them takes runs on the CPU.
  std::vector<Target> targets;
  /// Or "executorch", for a file that a stock ExecuTorch runs with its own operators and delegates.
  std::string runtime = "rushlight";
  /// Or "bf16" or "fp16", which halve the float weights of the CPU's layers. A CPU with arithmetic in that
  /// type multiplies in it. The accuracy guard keeps in float32 the layers that this would spoil.
  std::string precision = "fp32";
  /// Exported nodes, modules, operators and module types that no delegate may take, named as overrides are.
  std::vector<std::string> keep_on_cpu;
  /// For an operator such as "my.scale" or "aten.gelu.default", the name of the native kernel that runs it.
  /// `ModelOptions::kernels` supplies the kernel. For ExecuTorch it is an operator such as "my::scale.out".
  std::map<std::string, std::string> custom_ops;
  /// For such an operator, the shader that runs it.
  std::map<std::string, Shader> shaders;
  /// If not empty, a folder that gets each method's graph after each stage.
  std::filesystem::path dump;
  std::vector<experimental::Pass> passes;
  /// The `.ptd` files that hold the weights of ExecuTorch's programs.
  std::vector<std::filesystem::path> data;

  std::optional<Quantization> quantize;
  /// For each method that has none of its own.
  Calibration calibration;
  /// The names of the inputs and outputs that are to be integers. "inputs" and "outputs" mean all float ones.
  std::vector<std::string> quantized_io;
  /// Makes the program one that `rushlight/text.h` generates text with.
  std::optional<Language> language;

  std::optional<Checks> checks;
  /// Lets a `Tracer` see the result of every call, inside delegates too. That stops most fusion.
  bool intermediates = false;
  /// Leaves the names of nodes and modules, and source lines, out of the file.
  bool strip = false;
  /// Whether damaged weights are refused. By default they are, in Rushlight's own runtime.
  std::optional<bool> checksum;
  std::optional<TaskDescription> task;
};

/// A `.pt2` file from `torch.export.save`, or a `.pte` file that ExecuTorch wrote, and the name of the method
/// that it becomes. With no name, those are `forward` and all of ExecuTorch's methods.
struct MethodSource {
  std::string name;
  std::filesystem::path path;
  /// Other names for some of its buffers, which then decide what it shares.
  std::map<std::string, std::string> state_names;
  Calibration calibration;
  /// Runs the method on its example inputs. Without calibration, the accuracy guard measures on those.
  std::function<void(Method&)> run_examples;
};

/// The run halves of the back ends that this library compiles for.
std::vector<const Delegate*> builtin_delegates();

/// The methods share equal weights, and state of the same name.
Program compile(const std::vector<MethodSource>& methods, const CompileOptions& options = {});

/// As one `MethodSource` with no name.
Program compile(const std::filesystem::path& path, const CompileOptions& options = {});

/// Opens a `.pte` file, and compiles it first if ExecuTorch wrote it.
Program open_program(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data = {});

}  // namespace rushlight
