// Steps that rescale each row, along the last axis, by statistics of that row.

#include <cmath>

#include "kernels/box.h"
#include "kernels/kernel.h"
#include "kernels/loop.h"
#include "kernels/microkernel_operations.h"

namespace rushlight::kernels {
namespace {

/// The rows of an input and an output of the same type, in any layout.
class Rows {
 public:
  Status bind(Binding& binding, bool has_microkernel) {
    constexpr int64_t kVector = 16;
    constexpr int64_t kBlockElements = 4096;

    const Tensor& x = binding.input(kX);
    const Tensor& out = binding.output();
    RL_EXPECT(same_type(x, out) && is_full_float(x.dtype) && x.rank >= 1);
    last_ = x.rank - 1;
    length_ = x.sizes[last_];
    loop_ = Loop({&out, &x}, axes_below(last_));
    const bool is_contiguous = has_unit_stride(x, last_) && has_unit_stride(out, last_);
    const bool rows_are_neighbours = loop_.stride(0) == 1 && loop_.stride(1) == 1;
    // In a row this short, most of the time would go to a vector that is not full. The number of contiguous
    // rows has no say, so that a token's results do not depend on how many come with it.
    const bool is_short = length_ < 2 * kVector && length_ != kVector;
    is_across_ = has_microkernel && (is_contiguous ? is_short : loop_.size() >= kVector / 2);
    is_staged_ = !(is_across_ ? rows_are_neighbours : is_contiguous);
    block_rows_ = std::max<int64_t>(kBlockElements / std::max<int64_t>(length_, 1), 1);
    if (is_across_) block_rows_ = round_up(block_rows_, kVector);
    block_rows_ = std::min(block_rows_, loop_.size());
    if (is_staged_) buffer_ = binding.reserve_per_thread(Checked(block_rows_) * length_ * size_of(x.dtype));
    return {};
  }

  int64_t length() const { return length_; }

  /// Calls `body(block)` for some rows at a time. Its pointers are to the step's own type.
  void for_blocks(const Call& call, FunctionRef<void(const RowBlock&)> body) const {
    const Tensor& x = call.input(kX);
    const Tensor& out = call.output();
    call.for_ranges(loop_.count(), 4 * length_, [&](int64_t begin, int64_t end, int thread) {
      loop_.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t count) {
        for (int64_t done = 0; done < count; done += block_rows_) {
          const BoxSizes sizes{length_, std::min(block_rows_, count - done), 1};
          const auto box_of = [&](const Tensor& t, int operand) {
            const StridedSpan start = StridedSpan(t, loop_.stride(operand)).at(at[operand]).skip(done);
            return Box{start.data, t.dtype, {t.strides[last_], start.stride, 0}};
          };
          const Box staged{call.scratch<std::byte>(buffer_, thread), x.dtype,
                           is_across_ ? BoxSizes{block_rows_, 1, 0} : BoxSizes{1, length_, 0}};
          const Box from = is_staged_ ? staged : box_of(x, 1);
          const Box to = is_staged_ ? staged : box_of(out, 0);
          const int level = is_across_ ? 0 : 1;
          if (is_staged_) copy_box(box_of(x, 1), staged, sizes);
          body({reinterpret_cast<const float*>(from.data), from.strides[level],
                reinterpret_cast<float*>(to.data), to.strides[level], sizes[1], length_, is_across_});
          if (is_staged_) copy_box(staged, box_of(out, 0), sizes);
        }
      });
    });
  }

  /// Calls `body(x, out)` for each row. `out` may be `x`.
  template <class T, class Body>
  void for_each(const Call& call, Body body) const {
    for_blocks(call, [&](const RowBlock& block) {
      for (int64_t row = 0; row < block.rows; ++row)
        body(reinterpret_cast<const T*>(block.x) + row * block.x_stride,
             reinterpret_cast<T*>(block.out) + row * block.out_stride);
    });
  }

 private:
  static constexpr size_t kX = steps::Norm::kX;
  static_assert(kX == steps::Softmax::kX);

  Loop loop_;
  int last_;
  int64_t length_;
  int64_t block_rows_;
  bool is_across_;
  bool is_staged_;
  Scratch buffer_;
};

class Norm : public steps::Norm {
 public:
  Status bind(Binding& binding) {
    const DType dtype = binding.output().dtype;
    microkernel_ = binding.microkernels.function(micro::kNormalize, {dtype});
    RL_TRY(rows_.bind(binding, microkernel_ != nullptr));
    for (const Tensor* vector : {binding.optional(kWeight), binding.optional(kBias)}) {
      RL_EXPECT(is_optional_vector(vector, rows_.length(), dtype) &&
                (vector == nullptr || has_unit_stride(*vector, 0)));
    }
    epsilon_ = binding.get(kEpsilon);
    centered_ = binding.get(kCentered);
    return {};
  }

  void run(Call& call) const {
    if (microkernel_ == nullptr)
      return with_float_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
    const NormParameters parameters{data_or_null<float>(call.optional(kWeight)),
                                    data_or_null<float>(call.optional(kBias)), static_cast<float>(epsilon_),
                                    centered_};
    rows_.for_blocks(call, [&](const RowBlock& block) { microkernel_(block, parameters); });
  }

 private:
  template <class T>
  void run_generic(const Call& call) const {
    const T* weight = data_or_null<T>(call.optional(kWeight));
    const T* bias = data_or_null<T>(call.optional(kBias));
    const int64_t count = rows_.length();
    rows_.for_each<T>(call, [&](const T* x, T* out) {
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
    log_ = binding.get(kLog);
    microkernel_ = binding.microkernels.function(micro::kSoftmax, {binding.output().dtype});
    return rows_.bind(binding, microkernel_ != nullptr);
  }

  void run(Call& call) const {
    if (microkernel_ == nullptr)
      return with_float_type(call.output().dtype, [&]<class T>(T) { run_generic<T>(call); });
    rows_.for_blocks(call, [&](const RowBlock& block) { microkernel_(block, log_); });
  }

 private:
  template <class T>
  void run_generic(const Call& call) const {
    const int64_t count = rows_.length();
    rows_.for_each<T>(call, [&](const T* x, T* out) {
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
  FunctionOf<micro::kSoftmax> microkernel_;
};

}  // namespace

extern const Kernel kNorm = define<Norm>();
extern const Kernel kSoftmax = define<Softmax>();

}  // namespace rushlight::kernels
