#include <bit>
#include <cmath>
#include <cstdlib>

#include "base/dtype.h"
#include "kernels/stages.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kMostOutputs = 128;
// Sums move on to a second level after so many boxes, so that long ones lose few digits.
constexpr int64_t kFanIn = 64;

/// A box holds some terms of some neighbouring outputs. Boxes are combined element by element, and only the
/// last of that is folded along the terms.
class FusedReduce : public steps::FusedReduce {
 public:
  Status bind(Binding& binding) {
    RL_TRY(stages_.bind_over_inputs(binding));
    const Tensor& x = binding.input(0);
    const Tensor& out = binding.output();
    RL_EXPECT(x.rank == out.rank);
    Axes reduced = 0;
    for (int axis = 0; axis < x.rank; ++axis) {
      RL_EXPECT(out.sizes[axis] == 1 || out.sizes[axis] == x.sizes[axis]);
      if (out.sizes[axis] == 1) reduced |= axis_bit(axis);
    }
    const std::string_view kind = binding.get(kKind);
    finds_ = kind == "argmax" ? 1 : kind == "argmin" ? -1 : 0;
    std::array<const Tensor*, kManyOperands> operands{};
    std::ranges::copy(binding.inputs, operands.begin());
    operands[kOut] = &out;
    kept_ = WideLoop(operands, ~reduced);
    terms_ = WideLoop(std::span(operands).first(kOut), reduced,
                      finds_ != 0 ? WideLoop::Order::kLogical : WideLoop::Order::kMemory);
    RL_EXPECT(terms_.count() > 0);
    shape_boxes(binding);
    find_largest_ = binding.microkernels.function(micro::kFindLargest, {stages_.compute()});
    if (finds_ != 0) return {};
    const bool orders = kind == "max" || kind == "min";
    RL_REQUIRE(orders || kind == "sum" || kind == "mean" || kind == "prod", kUnsupported,
               "there is no reduction '{}'", kind);
    if (kind == "mean") RL_TRY(divide_.bind_binary(binding, "div", stages_.compute()));
    return combine_.bind_binary(binding, orders ? kind : kind == "prod" ? "mul" : "add", stages_.compute());
  }

  void run(Call& call) const {
    const int64_t blocks = ceil_div(kept_.size(), outputs_);
    const int64_t cost = std::min(terms_.count(), kMaxCount / outputs_) * outputs_;
    call.for_ranges(kept_.count() / kept_.size() * blocks, cost, [&](int64_t begin, int64_t end, int thread) {
      Stages::Evaluator evaluator(stages_, call, thread);
      for (int64_t number = begin; number < end; ++number) {
        const int64_t first = number % blocks * outputs_;
        const Block block{call, evaluator, kept_.offsets(number / blocks * kept_.size() + first),
                          std::min(outputs_, kept_.size() - first), thread};
        if (finds_ == 0) {
          combine(block);
        } else {
          with_compute_type(stages_.compute(), [&]<class T>(T) {
            if (finds_ > 0) return find<T>(block, std::less_equal());
            find<T>(block, std::greater_equal());
          });
        }
      }
    });
  }

 private:
  static constexpr int kOut = Stages::kMostOperands;

  struct Block {
    Call& call;
    Stages::Evaluator& evaluator;
    WideLoop::Offsets at;
    int64_t outputs;
    int thread;
  };

  /// Rows follow whichever side the first input is contiguous along, unless that is short.
  void shape_boxes(Binding& binding) {
    constexpr int64_t kShort = 16;
    const int64_t capacity = stages_.capacity();
    const int64_t stride = std::abs(kept_.stride(0));
    // A search folds each row twice.
    rows_are_terms_ = terms_.size() >= (finds_ != 0 && kept_.size() >= kShort ? 3 * kShort : kShort) &&
                      (kept_.size() < kShort || stride == 0 || stride > std::abs(terms_.stride(0)));
    outputs_ = std::min({kept_.size(), kMostOutputs,
                         rows_are_terms_ ? std::max<int64_t>(capacity / terms_.size(), 1) : capacity});
    length_ = std::min(terms_.size(), capacity / outputs_);
    stages_.reserve(binding, outputs_ * length_);
    sums_ = binding.reserve_per_thread(2 * outputs_ * length_ * int64_t{sizeof(double)});
  }

  /// Calls `body(values, terms)` for each box. One with fewer terms is always a prefix of a whole one.
  template <class Body>
  void for_boxes(const Block& block, Body body) const {
    terms_.for_spans(0, terms_.count(), [&](const WideLoop::Offsets& at, int64_t length) {
      for (int64_t done = 0; done < length; done += length_) {
        const int64_t terms = std::min(length_, length - done);
        const BoxSizes sizes = arranged(terms, block.outputs, 1);
        for (int i = 0; i < std::ssize(block.call.inputs); ++i) {
          const StridedSpan x =
              StridedSpan(block.call.input(i), terms_.stride(i)).at(block.at[i] + at[i]).skip(done);
          block.evaluator.load(i, {x.data, x.dtype, arranged(x.stride, kept_.stride(i), 0)}, sizes);
        }
        body(block.evaluator.evaluate(count_of(sizes)), terms);
      }
    });
  }

  BoxSizes arranged(int64_t of_terms, int64_t of_outputs, int64_t last) const {
    return rows_are_terms_ ? BoxSizes{of_terms, of_outputs, last} : BoxSizes{of_outputs, of_terms, last};
  }

  void combine(const Block& block) const {
    const int64_t whole = block.outputs * length_;
    const StridedSpan recent(block.call.scratch<std::byte>(sums_, block.thread), stages_.compute());
    const StridedSpan earlier = recent.at(whole);
    bool has_earlier = false;
    int64_t boxes = 0;
    for_boxes(block, [&](const void* values, int64_t terms) {
      const StridedSpan given(values, stages_.compute());
      if (boxes == 0 || (boxes >= kFanIn && terms == length_)) {
        if (boxes > 0 && has_earlier) combine_.apply(earlier, recent, earlier, whole);
        if (boxes > 0 && !has_earlier) copy_span(recent, earlier, whole);
        has_earlier = boxes > 0;
        boxes = 0;
        copy_span(given, recent, whole);
      } else {
        combine_.apply(recent, given, recent, terms * block.outputs);
      }
      ++boxes;
    });
    if (has_earlier) combine_.apply(earlier, recent, recent, whole);

    StridedSpan results = recent;
    for (int64_t left = length_; left > 1; left -= left / 2) {
      if (rows_are_terms_) {
        combine_.apply(recent, recent.at(left - left / 2), recent, left / 2,
                       {block.outputs, length_, length_, length_});
      } else {
        combine_.apply(recent, recent.at((left - left / 2) * block.outputs), recent,
                       left / 2 * block.outputs);
      }
    }
    if (rows_are_terms_) results.stride = length_;
    const int64_t terms = terms_.count();
    if (!divide_.bound()) return copy_span(results, out_of(block), block.outputs);
    divide_.apply(results, StridedSpan(&terms, DType::kInt64, 0), out_of(block), block.outputs);
  }

  template <class T, class IsNoBetter>
  void find(const Block& block, IsNoBetter is_no_better) const {
    using Place = std::conditional_t<sizeof(T) == sizeof(int32_t), int32_t, int64_t>;
    std::array<T, kMostOutputs> best;
    std::array<int64_t, kMostOutputs> places{};
    int64_t first = 0;
    // A NaN beats all that came before it, and nothing beats a NaN.
    const auto beats = [&](T x, T top) {
      return static_cast<int>(!is_no_better(x, top)) & static_cast<int>(is_no_better(top, top));
    };
    for_boxes(block, [&](const void* values, int64_t terms) {
      const T* x = static_cast<const T*>(values);
      const int64_t outputs = block.outputs;
      std::array<Place, kMostOutputs> found;
      for (int64_t i = 0; i < outputs; ++i) {
        if (first == 0) best[i] = x[rows_are_terms_ ? i * terms : i];
        found[i] = -1;
      }
      if (rows_are_terms_) {
        std::array<int32_t, kMostOutputs> candidates;
        find_in_rows(x, outputs, terms, is_no_better, candidates.data());
        for (int64_t i = 0; i < outputs; ++i, x += terms) {
          if (first > 0 && beats(x[candidates[i]], best[i]) == 0) continue;
          best[i] = x[candidates[i]];
          found[i] = candidates[i];
        }
      } else {
        // This form vectorizes.
        for (Place term = 0; term < terms; ++term, x += outputs) {
          for (int64_t i = 0; i < outputs; ++i) {
            const Place mask = -static_cast<Place>(beats(x[i], best[i]));
            best[i] = std::bit_cast<T>((std::bit_cast<Place>(x[i]) & mask) |
                                       (std::bit_cast<Place>(best[i]) & ~mask));
            found[i] = (term & mask) | (found[i] & ~mask);
          }
        }
      }
      for (int64_t i = 0; i < outputs; ++i) places[i] = found[i] >= 0 ? first + found[i] : places[i];
      first += terms;
    });
    copy_span(StridedSpan(places.data(), DType::kInt64), out_of(block), block.outputs);
  }

  template <class T, class IsNoBetter>
  void find_in_rows(const T* x, int64_t rows, int64_t length, IsNoBetter is_no_better,
                    int32_t* places) const {
    if constexpr (std::is_same_v<T, float>) {
      if (find_largest_ != nullptr) return find_largest_(x, rows, length, static_cast<float>(finds_), places);
    }
    for (int64_t row = 0; row < rows; ++row, x += length) {
      const T* best = std::max_element(
          x, x + length, [&](T top, T next) { return !is_no_better(next, top) && !std::isnan(top); });
      places[row] = static_cast<int32_t>(best - x);
    }
  }

  StridedSpan out_of(const Block& block) const {
    return StridedSpan(block.call.output(), kept_.stride(kOut)).at(block.at[kOut]);
  }

  Stages stages_;
  WideLoop kept_;
  WideLoop terms_;
  RowOp combine_;
  RowOp divide_;
  FunctionOf<micro::kFindLargest> find_largest_;
  int finds_;  ///< 1 for the largest, -1 for the least, or else 0.
  bool rows_are_terms_;
  int64_t outputs_;  ///< Of a whole box.
  int64_t length_;   ///< Its terms.
  Scratch sums_;
};

}  // namespace

extern const Kernel kFusedReduce = define<FusedReduce>();

}  // namespace rushlight::kernels
