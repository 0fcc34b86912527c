#include <cmath>
#include <cstdlib>

#include "base/dtype.h"
#include "kernels/loop.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kLanes = RowOp::kChunk;

/// Up to `kLanes` running results. Partial results move up a level every 64 additions, so the rounding
/// error of a long sum grows with the logarithm of its length.
class Accumulator {
 public:
  Accumulator(const RowOp& op, DType compute, Run identity, int64_t width)
      : op_(op), first_(storage_, compute), identity_(identity), width_(width) {
    clear(0);
  }

  void add(Run x, int64_t length) {
    op_.apply(level(0), x, level(0), length);
    int64_t additions = ++additions_;
    for (int i = 0; i + 1 < kLevels && additions % kFanIn == 0; ++i, additions /= kFanIn) {
      if (i == top_) clear(++top_);
      op_.apply(level(i + 1), level(i), level(i + 1), width_);
      clear(i);
    }
  }

  /// One result for each lane.
  Run lanes() {
    for (; top_ > 0; --top_) op_.apply(level(0), level(top_), level(0), width_);
    return level(0);
  }

  /// One result for all lanes together.
  Run total() {
    const Run all = lanes();
    for (int64_t left = width_; left > 1; left -= left / 2)
      op_.apply(all, all.at(left - left / 2), all, left / 2);
    return all;
  }

 private:
  static constexpr int kLevels = 3;
  static constexpr int64_t kFanIn = 64;

  Run level(int index) const { return first_.at(index * kLanes); }
  void clear(int index) { copy_run(identity_, level(index), width_); }

  alignas(kAlignment) std::byte storage_[kLevels * kLanes * sizeof(double)];
  const RowOp& op_;
  Run first_;
  Run identity_;
  int64_t width_;
  int64_t additions_ = 0;
  int top_ = 0;
};

/// Combines the input along each axis where the output has size 1. The kinds are sum, mean, prod, max, min.
class Reduce {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(0);
    const Tensor& out = binding.output();
    RL_EXPECT(x.rank == out.rank && out.dtype != DType::kComplex64);
    Axes reduced = 0;
    for (int axis = 0; axis < x.rank; ++axis) {
      RL_EXPECT(out.sizes[axis] == 1 || out.sizes[axis] == x.sizes[axis]);
      if (out.sizes[axis] == 1) reduced |= axis_bit(axis);
    }
    kept_ = Loop({&x, &out}, ~reduced);
    reduced_ = Loop({&x}, reduced);
    // Lanes follow whichever side is contiguous, unless it is too short to fill a vector.
    across_outputs_ = kept_.size() > 1 && (std::abs(kept_.stride(0)) < std::abs(reduced_.stride(0))
                                               ? kept_.size() >= 4 || reduced_.size() < 16
                                               : reduced_.size() < 16);

    const std::string_view kind = binding.text("kind");
    compute_ = compute_type(x.dtype);
    const bool orders = kind == "max" || kind == "min";
    RL_REQUIRE(orders || kind == "sum" || kind == "mean" || kind == "prod", kUnsupported,
               "there is no reduction '{}'", kind);
    RL_REQUIRE(!orders || reduced_.count() > 0 || kept_.count() == 0, kInput, "an empty tensor has no {}",
               kind);
    real_identity_ = kind == "max" ? -HUGE_VAL : kind == "min" ? HUGE_VAL : kind == "prod" ? 1 : 0;
    integer_identity_ = kind == "max" ? kInt64Min : kind == "min" ? kInt64Max : kind == "prod" ? 1 : 0;
    if (kind == "mean") RL_TRY(divide_.bind_binary(binding, "div", x.dtype));
    return combine_.bind_binary(binding, orders ? kind : kind == "prod" ? "mul" : "add", x.dtype);
  }

  void run(Call& call) const {
    alignas(double) std::byte identity[sizeof(double)];
    copy_run(compute_ == DType::kInt64 ? Run(&integer_identity_, DType::kInt64)
                                       : Run(&real_identity_, DType::kFloat64),
             Run(identity, compute_), 1);
    const Run start(identity, compute_, 0);
    const Run x(call.input(0), across_outputs_ ? kept_.stride(0) : reduced_.stride(0));
    const Run out(call.output(), kept_.stride(1));
    call.for_ranges(kept_.count(), reduced_.count(), [&](int64_t begin, int64_t end, int) {
      if (across_outputs_) {
        kept_.for_runs(begin, end, [&](const Loop::Offsets& at, int64_t length) {
          reduce_many(x.at(at[0]), start, out.at(at[1]), length);
        });
      } else {
        kept_.for_each(begin, end,
                       [&](const Loop::Offsets& at) { reduce_one(x.at(at[0]), start, out.at(at[1])); });
      }
    });
  }

 private:
  void reduce_many(Run x, Run identity, Run out, int64_t count) const {
    for (int64_t done = 0; done < count; done += kLanes) {
      const int64_t width = std::min(kLanes, count - done);
      Accumulator results(combine_, compute_, identity, width);
      reduced_.for_each(0, reduced_.count(),
                        [&](const Loop::Offsets& at) { results.add(x.skip(done).at(at[0]), width); });
      store(results.lanes(), out.skip(done), width);
    }
  }

  void reduce_one(Run x, Run identity, Run out) const {
    Accumulator result(combine_, compute_, identity, std::min(kLanes, reduced_.size()));
    reduced_.for_runs(0, reduced_.count(), [&](const Loop::Offsets& at, int64_t length) {
      for (int64_t done = 0; done < length; done += kLanes) {
        result.add(x.at(at[0]).skip(done), std::min(kLanes, length - done));
      }
    });
    store(result.total(), out, 1);
  }

  void store(Run results, Run out, int64_t count) const {
    if (!divide_.bound()) return copy_run(results, out, count);
    const int64_t terms = reduced_.count();
    divide_.apply(results, Run(&terms, DType::kInt64, 0), out, count);
  }

  Loop kept_;
  Loop reduced_;
  RowOp combine_;
  RowOp divide_;
  DType compute_;
  bool across_outputs_;
  double real_identity_;
  int64_t integer_identity_;
};

}  // namespace

extern const Kernel kReduce = define<Reduce>("reduce", {1});

}  // namespace rushlight::kernels
