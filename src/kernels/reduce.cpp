#include <cmath>
#include <cstdlib>

#include "base/dtype.h"
#include "kernels/loop.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kLanes = RowOp::kChunk;
constexpr int64_t kMostSegments = 16;
constexpr int64_t kLeastSegment = 16384;
constexpr int64_t kRowsAhead = 4;

/// The CPU does not foresee short rows that are far apart.
void prefetch(StridedSpan row, int64_t count) {
  for (int64_t at = 0; at < count * row.element_bytes; at += kAlignment) __builtin_prefetch(row.data + at);
}

/// Up to `kLanes` running results. Partial results move up a level every 64 additions, so the rounding
/// error of a long sum grows with the logarithm of its length.
class Accumulator {
 public:
  Accumulator(const RowOp& op, DType compute, StridedSpan identity, int64_t width)
      : op_(op), first_(storage_, compute), identity_(identity), width_(width) {
    clear(0);
  }

  void add(StridedSpan x, int64_t length) {
    op_.apply(level(0), x, level(0), length);
    int64_t additions = ++additions_;
    for (int i = 0; i + 1 < kLevels && additions % kFanIn == 0; ++i, additions /= kFanIn) {
      if (i == top_) clear(++top_);
      op_.apply(level(i + 1), level(i), level(i + 1), width_);
      clear(i);
    }
  }

  /// Combines the lanes that are a multiple of `count` apart.
  StridedSpan results(int64_t count) {
    const StridedSpan all = level(0);
    for (; top_ > 0; --top_) op_.apply(all, level(top_), all, width_);
    for (int64_t left = width_ / count; left > 1; left -= left / 2)
      op_.apply(all, all.at((left - left / 2) * count), all, left / 2 * count);
    return all;
  }

 private:
  static constexpr int kLevels = 3;
  static constexpr int64_t kFanIn = 64;

  StridedSpan level(int index) const { return first_.at(index * kLanes); }
  void clear(int index) { copy_span(identity_, level(index), width_); }

  alignas(kAlignment) std::byte storage_[kLevels * kLanes * sizeof(double)];
  const RowOp& op_;
  StridedSpan first_;
  StridedSpan identity_;
  int64_t width_;
  int64_t additions_ = 0;
  int top_ = 0;
};

class Reduce : public steps::Reduce {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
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
    const bool across_outputs = kept_.size() > 1 && (std::abs(kept_.stride(0)) < std::abs(reduced_.stride(0))
                                                         ? kept_.size() >= 4 || reduced_.size() < 16
                                                         : reduced_.size() < 16);

    block_ = across_outputs ? std::min(kLanes, kept_.size()) : 1;
    // With few outputs, threads can only share out the terms.
    const bool has_few_blocks = kept_.count() / block_ < kMostSegments;
    segments_ =
        has_few_blocks ? std::clamp<int64_t>(block_ * reduced_.count() / kLeastSegment, 1, kMostSegments) : 1;
    if (segments_ > 1) partial_ = binding.reserve_shared(segments_ * kept_.count() * int64_t{sizeof(double)});

    const std::string_view kind = binding.get(kKind);
    compute_ = compute_type(x.dtype);
    const bool orders = kind == "max" || kind == "min";
    RL_REQUIRE(orders || kind == "sum" || kind == "mean" || kind == "prod", kUnsupported,
               "there is no reduction '{}'", kind);
    RL_REQUIRE(!orders || reduced_.count() > 0 || kept_.count() == 0, kInput, "an empty tensor has no {}",
               kind);
    real_identity_ = kind == "max" ? -HUGE_VAL : kind == "min" ? HUGE_VAL : kind == "prod" ? 1 : 0;
    integer_identity_ = kind == "max" ? kInt64Min : kind == "min" ? kInt64Max : kind == "prod" ? 1 : 0;
    if (block_ >= 4 && kept_.stride(0) == 1 && (kind == "sum" || kind == "mean"))
      sum_rows_ = binding.microkernels.function(micro::kSumRows, {x.dtype});
    if (kind == "mean") RL_TRY(divide_.bind_binary(binding, "div", x.dtype));
    return combine_.bind_binary(binding, orders ? kind : kind == "prod" ? "mul" : "add", x.dtype);
  }

  void run(Call& call) const {
    alignas(double) std::byte identity[sizeof(double)];
    copy_span(compute_ == DType::kInt64 ? StridedSpan(&integer_identity_, DType::kInt64)
                                        : StridedSpan(&real_identity_, DType::kFloat64),
              StridedSpan(identity, compute_), 1);
    const StridedSpan start(identity, compute_, 0);
    const StridedSpan out(call.output(), kept_.stride(1));
    const StridedSpan partial(call.scratch<std::byte>(partial_), compute_);
    // The blocks and segments fix the order of summation, so they must not depend on the number of threads.
    const int64_t blocks_per_span = ceil_div(kept_.size(), block_);
    const int64_t blocks = kept_.count() / kept_.size() * blocks_per_span;
    const auto position_of = [&](int64_t block) {
      return block / blocks_per_span * kept_.size() + block % blocks_per_span * block_;
    };
    const auto width_at = [&](int64_t position) {
      return std::min(block_, kept_.size() - position % kept_.size());
    };
    call.for_ranges(
        segments_ * blocks, block_ * reduced_.count() / segments_, [&](int64_t begin, int64_t end, int) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t segment = task / blocks;
            const int64_t position = position_of(task % blocks);
            const int64_t width = width_at(position);
            const Loop::Offsets at = kept_.offsets(position);
            reduce_block(StridedSpan(call.input(kX), 1).at(at[0]), start, width, segment,
                         [&](StridedSpan results) {
                           if (segments_ == 1) return store(results, out.at(at[1]), width);
                           copy_span(results, partial.at(segment * kept_.count() + position), width);
                         });
          }
        });
    if (segments_ == 1) return;
    for (int64_t segment = 1; segment < segments_; ++segment)
      combine_.apply(partial, partial.at(segment * kept_.count()), partial, kept_.count());
    int64_t done = 0;
    kept_.for_spans(0, kept_.count(), [&](const Loop::Offsets& at, int64_t length) {
      store(partial.at(done), out.at(at[1]), length);
      done += length;
    });
  }

 private:
  /// Reduces one segment of the terms of `width` neighbouring outputs.
  void reduce_block(StridedSpan x, StridedSpan identity, int64_t width, int64_t segment,
                    FunctionRef<void(StridedSpan)> finish) const {
    // Where the terms follow each other with no gap, several go side by side to fill the lanes.
    x.stride = width > 1 ? kept_.stride(0) : reduced_.stride(0);
    const int64_t together = sum_rows_ == nullptr && reduced_.stride(0) == width * x.stride
                                 ? std::clamp<int64_t>(reduced_.size(), 1, kLanes / width)
                                 : 1;
    Accumulator sums(combine_, compute_, identity, width * together);
    const int64_t terms = reduced_.count();
    reduced_.for_spans(terms * segment / segments_, terms * (segment + 1) / segments_,
                       [&](const Loop::Offsets& at, int64_t length) {
                         if (sum_rows_ != nullptr) return add_rows(x.at(at[0]), length, width, sums);
                         for (int64_t done = 0; done < length; done += together) {
                           if (together == 1 && x.stride == 1 && done + kRowsAhead < length)
                             prefetch(x.at(at[0] + (done + kRowsAhead) * reduced_.stride(0)), width);
                           sums.add(x.at(at[0] + done * reduced_.stride(0)),
                                    width * std::min(together, length - done));
                         }
                       });
    finish(sums.results(width));
  }

  void add_rows(StridedSpan x, int64_t rows, int64_t width, Accumulator& sums) const {
    constexpr int64_t kRowsAtOnce = 32;
    alignas(kAlignment) float part[kLanes];
    for (int64_t done = 0; done < rows; done += kRowsAtOnce) {
      sum_rows_(reinterpret_cast<const float*>(x.at(done * reduced_.stride(0)).data),
                std::min(kRowsAtOnce, rows - done), reduced_.stride(0), part, width);
      sums.add(StridedSpan(part, DType::kFloat32), width);
    }
  }

  void store(StridedSpan results, StridedSpan out, int64_t count) const {
    if (!divide_.bound()) return copy_span(results, out, count);
    const int64_t terms = reduced_.count();
    divide_.apply(results, StridedSpan(&terms, DType::kInt64, 0), out, count);
  }

  Loop kept_;
  Loop reduced_;
  RowOp combine_;
  RowOp divide_;
  FunctionOf<micro::kSumRows> sum_rows_ = nullptr;
  DType compute_;
  int64_t block_;  ///< How many outputs are reduced side by side.
  int64_t segments_;
  Scratch partial_;
  double real_identity_;
  int64_t integer_identity_;
};

}  // namespace

extern const Kernel kReduce = define<Reduce>();

}  // namespace rushlight::kernels
