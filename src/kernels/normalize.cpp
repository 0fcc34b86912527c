// Steps that rescale each row, along the last axis, by statistics of that row.

#include <cmath>

#include "kernels/kernel.h"
#include "kernels/loop.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::kernels {
namespace {

/// The rows of an input and an output of the same type.
class Rows {
 public:
  Status bind(const Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& out = binding.output();
    RL_EXPECT(same_type(x, out) && is_full_float(x.dtype) && x.rank >= 1);
    const int last = x.rank - 1;
    RL_EXPECT(x.element_count() == 0 || (has_unit_stride(x, last) && has_unit_stride(out, last)));
    length_ = x.sizes[last];
    loop_ = Loop({&out, &x}, axes_below(last));
    return {};
  }

  int64_t length() const { return length_; }

  /// Calls `body(x, out, thread)` for each row.
  template <class T, class Body>
  void for_each(const Call& call, Body body) const {
    call.for_ranges(loop_.count(), 4 * length_, [&](int64_t begin, int64_t end, int thread) {
      loop_.for_each(begin, end, [&](const Loop::Offsets& at) {
        body(call.input(kX).as<T>() + at[1], call.output().as<T>() + at[0], thread);
      });
    });
  }

 private:
  static constexpr size_t kX = steps::Norm::kX;
  static_assert(kX == steps::Softmax::kX);

  Loop loop_;
  int64_t length_;
};

class Norm : public steps::Norm {
 public:
  Status bind(Binding& binding) {
    RL_TRY(rows_.bind(binding));
    const DType dtype = binding.output().dtype;
    for (const Tensor* vector : {binding.optional(kWeight), binding.optional(kBias)}) {
      RL_EXPECT(is_optional_vector(vector, rows_.length(), dtype) &&
                (vector == nullptr || has_unit_stride(*vector, 0)));
    }
    epsilon_ = binding.get(kEpsilon);
    centered_ = binding.get(kCentered);
    microkernel_ = binding.microkernels.function(micro::kNormalize, {dtype});
    return {};
  }

  void run(Call& call) const {
    if (microkernel_ == nullptr)
      return with_float_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
    rows_.for_each<float>(call, [&](const float* x, float* out, int) {
      microkernel_({x, data_or_null<float>(call.optional(kWeight)), data_or_null<float>(call.optional(kBias)),
                    out, rows_.length(), static_cast<float>(epsilon_), centered_});
    });
  }

 private:
  template <class T>
  void run_generic(const Call& call) const {
    const T* weight = data_or_null<T>(call.optional(kWeight));
    const T* bias = data_or_null<T>(call.optional(kBias));
    const int64_t count = rows_.length();
    rows_.for_each<T>(call, [&](const T* x, T* out, int) {
      double mean = 0;
      if (centered_) {
        for (int64_t i = 0; i < count; ++i) mean += x[i];
      }
      mean /= static_cast<double>(count);
      double squares = 0;
      for (int64_t i = 0; i < count; ++i) squares += (x[i] - mean) * (x[i] - mean);
      const double factor = 1 / std::sqrt(squares / static_cast<double>(count) + epsilon_);
      for (int64_t i = 0; i < count; ++i) {
        out[i] = static_cast<T>((x[i] - mean) * factor * (weight != nullptr ? weight[i] : 1) +
                                (bias != nullptr ? bias[i] : 0));
      }
    });
  }

  Rows rows_;
  double epsilon_;
  bool centered_;
  FunctionOf<micro::kNormalize> microkernel_;
};

class Softmax : public steps::Softmax {
 public:
  Status bind(Binding& binding) {
    RL_TRY(rows_.bind(binding));
    log_ = binding.get(kLog);
    largest_ = binding.microkernels.function(micro::kLargest);
    exp_and_sum_ = binding.microkernels.function(micro::kExpAndSum, {binding.output().dtype});
    scale_ = binding.microkernels.function(micro::kScale);
    if (exp_and_sum_ != nullptr && log_)
      discarded_ = binding.reserve_per_thread(Checked(rows_.length()) * sizeof(float));
    return {};
  }

  void run(Call& call) const {
    if (exp_and_sum_ == nullptr)
      return with_float_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
    const int64_t count = rows_.length();
    rows_.for_each<float>(call, [&](const float* x, float* out, int thread) {
      const float top = largest_(x, count);
      const float sum = exp_and_sum_(x, top, log_ ? call.scratch<float>(discarded_, thread) : out, count);
      if (!log_) return scale_(out, 1 / sum, out, count);
      const float log_sum = std::log(sum);
      for (int64_t i = 0; i < count; ++i) out[i] = x[i] - top - log_sum;
    });
  }

 private:
  template <class T>
  void run_generic(const Call& call) const {
    const int64_t count = rows_.length();
    rows_.for_each<T>(call, [&](const T* x, T* out, int) {
      const double top = *std::max_element(x, x + count);
      double sum = 0;
      for (int64_t i = 0; i < count; ++i) sum += std::exp(x[i] - top);
      for (int64_t i = 0; i < count; ++i) {
        out[i] = static_cast<T>(log_ ? x[i] - top - std::log(sum) : std::exp(x[i] - top) / sum);
      }
    });
  }

  Rows rows_;
  bool log_;
  FunctionOf<micro::kLargest> largest_;
  FunctionOf<micro::kExpAndSum> exp_and_sum_;
  FunctionOf<micro::kScale> scale_;
  Scratch discarded_;
};

}  // namespace

extern const Kernel kNorm = define<Norm>();
extern const Kernel kSoftmax = define<Softmax>();

}  // namespace rushlight::kernels
