#pragma once

// Loads and runs compiled programs. Link `rushlight::runtime`. Every failure is a `rushlight::Error`.

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "rushlight/bytes.h"
#include "rushlight/delegate.h"
#include "rushlight/error.h"
#include "rushlight/tensor.h"

namespace rushlight {

/// An input or output of a method.
struct Port {
  std::string name;
  DType dtype;
  /// A size that varies between calls is -1.
  std::vector<int64_t> shape;
  /// For people, such as "[x.shape[0], 3]".
  std::string shape_text;
  /// An input that the method writes to.
  bool mutated;
  /// Of a quantized port, whose integer q stands for (q - zero_point) * scale. Any other has a scale of 0.
  float scale = 0;
  int32_t zero_point = 0;
};

/// An input or output of a partition. Its name is that of the model's port, or else of the node that makes
/// it.
struct PartitionPort : Port {
  /// The position of the model's input or output that it is, apart from a conversion; or -1.
  int position = -1;
};

/// A part of a method that a delegate runs. The model's own inputs and outputs come first, in their order.
struct Partition {
  std::string target;
  /// In the vendor's format.
  Bytes payload;
  std::vector<PartitionPort> inputs;
  std::vector<PartitionPort> outputs;
  /// The exported nodes in it.
  std::vector<std::string> nodes;
  /// Figures from the vendor's compiler, such as "cycles".
  std::map<std::string, int64_t> estimates;
};

/// The module's tensors and varying numbers, flattened in order. Arguments that export fixed are left out.
struct Signature {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// How the module's own arguments and results map to the ports, as JSON.
  std::string structure;
  /// In the order in which they run.
  std::vector<Partition> partitions;
};

/// The content of a `.pte` file. It never changes, so threads may share it, and copies are cheap.
class Program {
 public:
  /// A large file is mapped. If it is then overwritten in place, calls that need its weights throw.
  /// `data` names the `.ptd` files to look in, if its weights were saved apart.
  explicit Program(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data = {});
  /// Uses the bytes where they are if they are aligned to 64, and copies them if not.
  explicit Program(Bytes bytes, const std::vector<std::filesystem::path>& data = {});

  /// Maps `size` bytes of an open file, such as an app's asset, which may be closed afterwards. They are
  /// copied if `offset` is no multiple of 64.
  static Program from_descriptor(int descriptor, int64_t offset, int64_t size,
                                 const std::vector<std::filesystem::path>& data = {});

  const Bytes& bytes() const;
  const std::vector<Signature>& methods() const;

  /// An earlier file at `path` is replaced only once the new one is whole. A path that ends in `.tosa` gets
  /// the bare graph of a program that is one TOSA partition, and with `.json` added a description of its
  /// ports. With `data`, the weights go to that `.ptd` file. It keeps those of other programs, and holds
  /// equal ones once.
  void save(const std::filesystem::path& path, const std::filesystem::path& data = {}) const;

  /// The ranges that calibration chose, as JSON that `Calibration::path` takes in place of the samples. Only
  /// the program that `compile` returned has them.
  void save_statistics(const std::filesystem::path& path) const;

  /// Signatures, steps, memory, file size and what quantizing cost, for people and as JSON.
  std::string report() const;
  std::string report_json() const;

  // Internal.
  struct Contents;
  explicit Program(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}
  const Contents& contents() const { return *contents_; }

 private:
  std::shared_ptr<const Contents> contents_;
};

/// One call of a custom kernel. Its tensors are contiguous.
class KernelCall {
 public:
  /// The operator's tensor arguments in order, with lists spread out and those that are None left out.
  virtual size_t input_count() const = 0;
  virtual const Tensor& input(size_t index) const = 0;
  virtual size_t output_count() const = 0;
  virtual const Tensor& output(size_t index) const = 0;

  /// Its other arguments, by name. A single number is a list of one, and a bool is an integer.
  virtual std::span<const int64_t> integers(std::string_view name) const = 0;
  virtual std::span<const double> reals(std::string_view name) const = 0;
  virtual std::string_view text(std::string_view name) const = 0;

  /// Shares [0, `count`) out among the model's threads. `body` must not throw.
  virtual void parallel_for(int64_t count,
                            const std::function<void(int64_t begin, int64_t end)>& body) const = 0;

 protected:
  ~KernelCall() = default;
};

/// It may throw, to refuse its inputs.
using CustomKernel = std::function<void(const KernelCall&)>;

struct ModelOptions {
  /// 0 means one for each fast core that this process may use, up to 8.
  int threads = 0;
  /// How many times one run may go round its loops, all counted together.
  int64_t loop_budget = 10'000'000;
  /// By the names that `custom_ops` gave at compile time.
  std::map<std::string, CustomKernel> kernels;
  /// The back ends that may run partitions. They must outlive the model.
  std::vector<const Delegate*> delegates;
  /// It must outlive the model. See docs/debugging.md.
  Tracer* tracer = nullptr;
  /// The most bytes of state and working memory that the model may take. 0 means the machine's memory.
  int64_t memory_limit = 0;
  /// For the model's random operators. Without one, each model draws other numbers.
  std::optional<uint64_t> seed;
  /// Which of `gpus()` runs the partitions for a GPU: its number, or a part of its name. Empty means the
  /// best.
  std::string gpu;
};

/// The names of this machine's GPUs, the best first. Throws, saying what to install, if it has none. Link
/// `rushlight::vulkan_runtime`.
std::vector<std::string> gpus();

/// One entry point of a model. Inputs may have any strides. After a failure the model is still usable.
class Method {
 public:
  /// Given an output's type and shape, returns the tensor to write it to.
  using OutputProvider = std::function<Tensor(size_t index, const Tensor& wanted)>;

  virtual const Signature& signature() const = 0;

  /// The results belong to the method, and last until its next run.
  virtual std::span<const Tensor> run(std::span<const Tensor> inputs) = 0;
  /// Writes the results to tensors of the right type and shape.
  virtual void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) = 0;
  virtual void run(std::span<const Tensor> inputs, const OutputProvider& provide) = 0;

  virtual ~Method() = default;
};

/// A program with its own threads, working memory and state. Calls from several threads take turns.
class Model {
 public:
  explicit Model(Program program, const ModelOptions& options = {});
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  const Program& program() const;
  int threads() const;
  /// The instruction set of the kernels in use, such as "avx2". `RUSHLIGHT_ISA` forces one.
  std::string_view isa() const;

  /// Without a name: `forward`, or else the only method. The reference lasts as long as the model.
  Method& method(std::string_view name = {});

  /// Runs the samples that were compiled into the program, and throws unless there are some and all give the
  /// outputs that they should. Returns how near they came, for people. It resets the state.
  std::string check();

  /// Puts the state back to its exported values, and starts the random numbers again from their seed.
  void reset();
  /// Makes the run in progress on another thread fail before its next step.
  void cancel();

  // Internal.
  struct Instance;

 private:
  std::unique_ptr<Instance> instance_;
};

}  // namespace rushlight
