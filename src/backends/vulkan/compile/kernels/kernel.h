#pragma once

// What the function that writes a kernel sees: one step of a schedule, and choices about the device.

#include "backends/vulkan/compile/kernels/scalar.h"
#include "backends/vulkan/run/steps.h"
#include "compiler/schedule/schedule.h"

namespace rushlight::vulkan {

using ir::Ints;
using ir::List;
using ir::Shape;
using ir::Size;

class Kernel;

/// So many elements make a vector.
inline constexpr int64_t kLanes = 4;
/// A whole number of subgroups on most GPUs, and half of what the least one allows.
inline constexpr int64_t kGroupSize = 64;

inline bool divides(int64_t factor, const Size& size) { return floor_mod(size, factor) == 0; }

/// The side of a tile, up to `most`, that leaves the least of the last one empty.
inline int64_t even_tile(const Size& size, int64_t most) {
  return size.is_constant() && size != 0 ? ceil_div(size.constant(), ceil_div(size.constant(), most)) : most;
}

/// A strided view, as a shader reads and writes it. Floats of any width come as floats, and all else as
/// integers. Places count elements from its first.
class Accessor {
 public:
  Accessor(Kernel& kernel, compiler::View view, uint32_t binding, bool is_written, plan::Region region);

  bool is_constant() const { return region_ == plan::Region::Constant; }

  /// The place of element number `index` of these axes, which start with the outermost.
  Scalar place(const Ints& axes, Scalar index) const;

  Scalar load(Scalar place) const;
  /// Along an axis from `first`, which is a multiple of `count`. `base` is the place along the other axes.
  /// Beyond the axis's end it repeats earlier elements.
  Scalars load(Scalar base, int64_t axis, Scalar first, int64_t count) const;
  /// The same for four bytes, in one word.
  Scalar load_bytes(Scalar base, int64_t axis, Scalar first) const;
  /// From word number `first`, which is a multiple of `count`.
  Scalars load_words(Scalar first, int64_t count) const;

  /// These convert. What is beyond the axis's end is dropped.
  void store(Scalar place, Scalar x) const;
  void store(Scalar base, int64_t axis, Scalar first, const Scalars& values) const;

  /// With two axes in the place of one, the first of which has this size.
  Accessor split(int64_t axis, const Size& outer) const;
  /// With other sizes and strides. If the kernel itself adds multiples of a stride to places, that is
  /// `own_stride`.
  Accessor viewed(Shape new_shape, Shape new_strides, const Size& own_stride = 0) const;

  DType dtype;
  Shape shape;
  Shape strides;

 private:
  bool has_vectors(int64_t axis) const;
  Scalar start() const;
  Id pointer(Scalar index, uint32_t lanes) const;
  Scalars read(Scalar index, uint32_t lanes) const;
  void write(Scalar index, const Scalars& words) const;
  Scalar may_write() const;
  Scalar decode(Scalar word, Scalar first_bit) const;
  Scalar encode(Scalar x) const;

  Kernel* kernel_;
  Size offset_;
  Shape own_strides_;
  uint32_t binding_;
  bool is_written_;
  plan::Region region_;
};

/// What a device may lack.
enum class Feature : uint8_t { kWideGroups, kManyRegisters, kSubgroups, kDotProducts, kHalves };

class Kernel {
 public:
  using Answers = std::vector<bool>;

  /// A kernel is written once for each way to answer its questions. It gets `answers`, and after those,
  /// `otherwise`. With `most_bindings`, the smallest buffers share one.
  Kernel(const compiler::Schedule& schedule, const compiler::Step& step, Answers answers, bool otherwise,
         std::optional<int64_t> most_bindings = {});

  bool has_input(int64_t index) const { return index < step.inputs.size() && step.inputs[index].buffer >= 0; }
  Accessor input(int64_t index) { return accessor_of(step.inputs[index]); }
  /// All from this one on.
  List<Accessor> inputs(int64_t first = 0);
  Accessor output(int64_t index = 0) { return accessor_of(step.outputs[index]); }
  decltype(auto) get(const auto& key) const { return step.attributes.get(key); }
  bool has(const auto& key) const { return step.attributes.has(key); }
  template <class Step>
  bool is() const {
    return step.kernel == &Step::kStep;
  }

  // The questions.
  bool may_use(Feature feature);
  bool may_use_matrices(int64_t side, int64_t subgroup_size, const Size& condition);
  /// Whether this form is only for the sizes that meet the condition.
  bool may_assume(const Size& condition);

  struct Invocation {
    Scalar group;
    Scalar local;
  };
  /// Says how many invocations there are. A kernel calls one of these two, once.
  Invocation launch(const Size& groups, int64_t local_size);
  void for_each(const Size& count, FunctionRef<void(Scalar index)> body);

  /// Fails the run, once it has ended, if the condition holds.
  void fail_if(Scalar condition, Fault::Kind kind, Scalar value = 0, Scalar limit = 0);
  /// Whether this invocation or an earlier dispatch has failed the run.
  Scalar has_failed() const { return has_failed_before_ | !equal(fault_[0].get(), 0); }
  /// The index, or 0 if it fails the run.
  Scalar checked_index(Scalar index, const Size& size);
  /// To the kind of scalar that holds the type.
  Scalar convert(Scalar x, DType dtype);

  struct Form {
    std::string code;
    ir::Attributes attributes;  ///< Of `DispatchStep`.
    int64_t bindings;
    bool has_fault;
    /// Of one invocation's loops.
    Size trips;
    Answers answers;
  };
  Form finish();

  const compiler::Step& step;

 private:
  bool ask();
  void assign_bindings(std::optional<int64_t> most);
  Accessor accessor_of(const compiler::View& view);
  Id fault_word(uint32_t index);
  void report_fault();

  Module module_;
  const compiler::Schedule& schedule_;
  Answers answers_;
  bool otherwise_;
  size_t asked_ = 0;
  std::map<Feature, bool> features_;
  ir::Attributes attributes_;
  /// By buffer: its binding, and how many bytes lie before it there.
  std::map<int64_t, std::pair<int64_t, Size>> bindings_;
  int64_t binding_count_ = 0;
  int64_t local_size_ = 1;
  /// The words of a `Fault`.
  std::array<Variable, 3> fault_{Variable(0), Variable(0), Variable(0)};
  bool has_fault_ = false;
  Scalar has_failed_before_ = false;
};

}  // namespace rushlight::vulkan
