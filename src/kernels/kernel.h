#pragma once

// What a kernel is: a `bind` that checks a step's operands whenever their sizes change, and a `run` that then
// trusts them. The runtime has already shown that every operand lies inside its buffer.

#include <algorithm>
#include <atomic>
#include <new>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/microkernel_table.h"
#include "kernels/threads.h"
#include "steps/all.h"

namespace rushlight::kernels {

struct Attribute {
  std::string_view name;
  std::span<const int64_t> integers;
  std::span<const double> reals;
  std::string_view text;
  /// An attribute that its kernel never reads comes from a newer release, and the step is refused.
  bool read = false;
};

struct Operands {
  std::span<Tensor* const> inputs;  ///< Null where an optional input is left out.
  std::span<Tensor* const> outputs;

  const Tensor& input(size_t index) const { return *inputs[index]; }
  const Tensor* optional(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  const Tensor& output(size_t index = 0) const { return *outputs[index]; }
};

/// A place in the working memory that a step has while it runs.
struct Scratch {
  int64_t offset = 0;
  int64_t thread_stride = 0;
};

/// What `bind` sees. The operands have types, sizes and strides, but no data yet.
struct Binding : Operands {
  std::span<Attribute> attributes;
  MicrokernelTable microkernels;
  int threads = 1;
  /// Keeps scratch small, at some cost in speed.
  bool saves_memory = false;
  Checked scratch_bytes = 0;
  /// Stands before the names of attributes, while a part of a fused step is bound.
  std::string_view prefix;

  bool get(const steps::Flag& key);
  int64_t get(const steps::Integer& key);
  double get(const steps::Real& key);
  std::span<const int64_t> get(const steps::Integers& key) { return find(key.name).integers; }
  std::span<const double> get(const steps::Reals& key) { return find(key.name).reals; }
  std::string_view get(const steps::Text& key) { return find(key.name).text; }

  Scratch reserve_shared(Checked bytes) { return reserve(bytes, 1); }
  Scratch reserve_per_thread(Checked bytes) { return reserve(bytes, threads); }

 private:
  const Attribute& find(const std::string_view& name);
  Scratch reserve(Checked bytes, int copies);
};

/// All the state of a model's random numbers.
struct Generator {
  uint64_t seed = 0;
  uint64_t draws = 0;
};

class Batch;

/// What `run` sees.
class Call : public Operands {
 public:
  using Range = FunctionRef<void(int64_t begin, int64_t end, int thread)>;

  Call(Operands operands, Threads* threads, std::byte* scratch)
      : Operands(operands), threads_(threads), scratch_(scratch) {}

  /// For a part of a fused step, which must not `fail`.
  Call with(Operands operands) const { return {operands, threads_, scratch_}; }
  int threads() const { return threads_ != nullptr ? threads_->count() : 1; }

  template <class T>
  T* scratch(Scratch place, int thread = 0) const {
    return reinterpret_cast<T*>(scratch_ + place.offset + thread * place.thread_stride);
  }

  void for_tasks(int64_t tasks, Threads::Task task) const;

  /// Shares [0, `count`) out among the threads, or keeps it on this one if it is too little work. An item
  /// costs about as much as adding `cost` numbers.
  void for_ranges(int64_t count, int64_t cost, Range range) const;

  /// Reports bad data, such as an index out of range. Any thread may call it; the first report is kept.
  void fail(const Status& status) {
    if (!failed_.exchange(true)) status_ = status;
  }
  const Status& status() const { return status_; }

  /// For the profiler: the `Shapes::extent` of this run, if the step has one.
  uint32_t extent = 0;
  Generator* generator = nullptr;
  Batch* batch = nullptr;

 private:
  Threads* threads_;
  std::byte* scratch_;
  std::atomic<bool> failed_ = false;
  Status status_;
};

/// Lets the tasks that fall to one thread share what the first of them prepared.
class LastPrepared {
 public:
  void bind(Binding& binding) { place_ = binding.reserve_per_thread(sizeof(int64_t)); }
  void forget(const Call& call) const {
    for (int thread = 0; thread < call.threads(); ++thread) of(call, thread) = -1;
  }
  /// A number for it, or -1.
  int64_t& of(const Call& call, int thread) const { return *call.scratch<int64_t>(place_, thread); }

 private:
  Scratch place_;
};

struct Arity {
  uint16_t required_inputs;
  uint16_t inputs = required_inputs;
  uint16_t outputs = 1;  ///< The most; the first is always required.
};

/// An entry of the operator table. `state` is `state_bytes` of memory that carries `bind`'s results to `run`.
struct Kernel {
  std::string_view name;
  Arity arity;
  size_t state_bytes;
  Status (*bind)(const Kernel& kernel, void* state, Binding& binding);
  void (*run)(const void* state, Call& call);
};

consteval Arity arity_of(const steps::Definition& step) {
  return {step.leading_inputs(), step.most_inputs(), step.results};
}

/// The table entry for a class with the members `Status bind(Binding&)` and `void run(Call&) const`. The
/// class derives from its step's definition, which gives it the names of the inputs and attributes.
template <class K, class Step = K>
constexpr Kernel define() {
  static_assert(std::is_trivially_destructible_v<K>);
  return {Step::kStep.name, arity_of(Step::kStep), sizeof(K),
          [](const Kernel&, void* state, Binding& binding) { return (new (state) K())->bind(binding); },
          [](const void* state, Call& call) { static_cast<const K*>(state)->run(call); }};
}

inline bool same_shape(const Tensor& a, const Tensor& b) { return std::ranges::equal(a.shape(), b.shape()); }
inline bool same_type(const Tensor& a, const Tensor& b) { return a.dtype == b.dtype && same_shape(a, b); }
inline bool same_shape_but_for(int64_t axis, const Tensor& a, const Tensor& b) {
  for (int other = 0; other < a.rank; ++other) {
    if (other != axis && a.sizes[other] != b.sizes[other]) return false;
  }
  return a.rank == b.rank;
}
inline bool is_axis(int64_t axis, const Tensor& x) { return 0 <= axis && axis < x.rank; }
inline bool has_unit_stride(const Tensor& x, int axis) {
  return x.sizes[axis] <= 1 || x.strides[axis] == 1 || x.element_count() == 0;
}

/// Whether `x` is absent, or a vector of this length and type.
inline bool is_optional_vector(const Tensor* x, int64_t length, DType dtype) {
  return x == nullptr || (x->rank == 1 && x->sizes[0] == length && x->dtype == dtype);
}

template <class T>
const T* data_or_null(const Tensor* x) {
  return x != nullptr ? x->as<T>() : nullptr;
}

/// Calls `body` with a value of the C++ type for `dtype`, which is one of the three compute types.
template <class Body>
void with_compute_type(DType dtype, Body body) {
  if (dtype == DType::kFloat32) return body(float{});
  if (dtype == DType::kFloat64) return body(double{});
  return body(int64_t{});
}

/// The same for kernels that take only float32 and float64.
template <class Body>
void with_float_type(DType dtype, Body body) {
  if (dtype == DType::kFloat32) return body(float{});
  return body(double{});
}

inline bool is_full_float(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

/// `sum + a * b`, wrapping for integers as PyTorch does.
template <class T>
T multiply_add(T a, T b, T sum) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) + static_cast<uint64_t>(sum));
  } else {
    return sum + a * b;
  }
}

/// sums += factor * x, where the elements of `x` are `stride` apart.
template <class T>
void add_scaled(const T* x, int64_t stride, T factor, T* __restrict sums, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] = multiply_add(x[i * stride], factor, sums[i]);
}

}  // namespace rushlight::kernels
