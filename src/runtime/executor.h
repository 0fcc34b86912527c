#pragma once

#include <atomic>
#include <optional>

#include "base/interrupt.h"
#include "format/plan.h"
#include "kernels/selection.h"
#include "runtime/memory.h"
#include "runtime/operators.h"
#include "rushlight/delegate.h"
#include "steps/external.h"

namespace rushlight::runtime {

class Executor;

/// Sees each kernel step of a run, by its position in the plan, and around them the whole run.
class StepHook {
 public:
  static constexpr uint32_t kWholeRun = UINT32_MAX;

  virtual void before(const Executor& executor, uint32_t step) = 0;
  /// It is not called for what fails.
  virtual void after(const Executor& executor, uint32_t step) = 0;

 protected:
  ~StepHook() = default;
};

/// What the embedding program lends to the core. It must outlive the executors that use it.
struct Environment {
  Memory* memory = nullptr;
  OperatorTable operators;
  std::span<const Delegate* const> delegates;
  kernels::MicrokernelTable microkernels;  ///< Empty for the generic kernels.
  kernels::Threads* threads = nullptr;
  bool saves_memory = false;  ///< See `kernels::Binding`.
  StepHook* hook = nullptr;
  Tracer* tracer = nullptr;  ///< For delegates, as is the next.
  std::string_view gpu;
  /// The method whose delegates have newer state than the model's memory, or null.
  mutable Executor* state_keeper = nullptr;
  /// How many times one run may go round its loops, all counted together.
  int64_t loop_budget = 0;
  mutable kernels::Generator generator;
  kernels::Batch* batch = nullptr;  ///< For a language model.
  /// Setting it, from any thread, stops a run before its next step.
  std::atomic<bool> cancelled = false;

  bool must_stop() const { return cancelled.load(std::memory_order_relaxed) || is_interrupted(); }
};

/// It needs no place in the operator table.
extern const kernels::Kernel kDelegateKernel;
inline constexpr bool kHasDelegates = kernels::is_selected<steps::Delegation>();

inline bool is_aligned(const Tensor& x) {
  return reinterpret_cast<uintptr_t>(x.data) % size_of(x.dtype) == 0;
}

/// For contiguous tensors.
inline bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& x) { return reinterpret_cast<uintptr_t>(x.data); };
  return start(a) < start(b) + b.byte_count() && start(b) < start(a) + a.byte_count();
}

/// Runs one method. A call is `set_inputs`, `set_output` for each output that `wants_memory`, and `run`.
/// After any failure the executor is ready for another call.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// `plan` has passed `open_plan`. Binds every step whose sizes are fixed, and reserves their memory.
  Status load(const plan::Plan& plan, std::span<const std::byte> weights, std::span<std::byte> state,
              const Environment& environment);

  /// Later runs have this state, which is as long as the one that `load` got.
  void set_state(std::byte* state) {
    forget_kept_state();
    state_.borrow(state, state_.bytes());
  }
  /// Has the delegates write the state that they keep on their devices to memory.
  Status store_kept_state();

  /// Copies in the parts of the state that do not start as zeros.
  void write_initial_state();

  /// Checks the inputs, which must be contiguous, and takes the sizes of this call from them.
  Status set_inputs(std::span<const Tensor> inputs);

  /// False for an output whose shape depends on data. That one stays in the executor's memory.
  bool wants_memory(size_t output) const;

  /// The output's type and shape: after `set_inputs` if it `wants_memory`, else after `run` and with its
  /// data.
  const Tensor& output(size_t output) const;

  /// Lends row-major memory of the output's size, which overlaps no input or other output.
  void set_output(size_t output, void* data);

  Status run();

  /// Where in the user's model the last failure arose, or null.
  const plan::Origin* failed_origin() const;

  const plan::Plan& plan() const { return *plan_; }
  /// For a hook: what any of the plan's verified views shows now.
  Status look_at(const plan::View& view, Tensor& seen) const;
  /// For a hook: the `Call::extent` of the step that has just run.
  uint32_t extent() const { return extent_; }

 private:
  /// The symbols that something depends on, each as bit number `symbol % 64`.
  using SymbolSet = uint64_t;

  struct Size {
    std::optional<int64_t> value;
    SymbolSet symbols = 0;
  };

  /// A view, as of the current sizes.
  struct Operand : Tensor {
    Block* block = nullptr;
    bool can_grow = false;
    int64_t start = 0;       ///< Of the first element in the block, in bytes.
    int64_t buffer_end = 0;  ///< How long the block must be.
  };

  struct Step {
    const kernels::Kernel* kernel = nullptr;
    void* state = nullptr;
    kernels::Operands operands;
    std::span<kernels::Attribute> attributes;
    int64_t scratch_bytes = 0;
    SymbolSet symbols = 0;
    bool bound = false;
    bool has_work = false;
  };

  class Carver;

  // load.cpp
  Status lay_out(Carver& carver);
  Status lay_out_step(Carver& carver, const plan::Kernel& action, Step& step);
  void connect(const plan::View& view, Operand& operand) const;
  SymbolSet symbols_of(const flatbuffers::Vector<uint32_t>* sizes) const;
  SymbolSet symbols_of_view(uint32_t view) const;

  // bind.cpp
  void evaluate_sizes();
  void set_symbol(uint32_t symbol, int64_t value);
  void apply_symbols();
  Status value_of(uint32_t size, int64_t& value) const;
  Status bind_view(uint32_t view) { return bind(*plan_->views()->Get(view), views_[view]); }
  Status bind(const plan::View& entry, Operand& operand) const;
  Status bind_attribute(const plan::Kernel& action, const Step& step, uint32_t attribute) const;
  Status bind_step(uint32_t index);
  Status take_symbol(uint32_t index, const Tensor& given);
  Status take_input(uint32_t index, const Tensor& given);

  // delegate.cpp
  Status start_delegate(uint32_t index);
  template <class Visit>
  Status for_delegates(Visit visit);
  void stop_delegates();
  void forget_kept_state();

  // run.cpp
  Status locate(Operand& operand) const;
  Status run_steps(uint32_t begin, uint32_t end);
  Status run_kernel(uint32_t index);
  Status run_control(uint32_t index, uint32_t& next);
  Status run_loop(uint32_t index, const plan::While& loop);
  template <class T>
  Status read_number(uint32_t view, T& number);

  const plan::Plan* plan_ = nullptr;
  const Environment* environment_ = nullptr;
  Block tables_;  ///< Holds all of the spans below.
  // Operands point at these.
  mutable Block weights_;
  mutable Block state_;
  mutable Block arena_;
  Block scratch_;
  std::span<Block> heap_;
  std::span<Block> inputs_;
  std::span<Block> outputs_;
  std::span<std::optional<int64_t>> symbols_;
  std::span<Size> sizes_;
  std::span<Operand> views_;
  std::span<Step> steps_;
  SymbolSet changed_ = 0;
  bool inputs_set_ = false;
  uint32_t extent_ = 0;
  int64_t loop_rounds_ = 0;
  int64_t current_step_ = -1;
};

}  // namespace rushlight::runtime
