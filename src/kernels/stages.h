#pragma once

// The one way in which elementwise functions run: a box at a time, each stage over all of the box. An operand
// that is broadcast, strided or of another type is first copied into a dense buffer, so the functions only
// ever see plain arrays.

#include "kernels/box.h"
#include "kernels/loop.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {

/// The program of `steps::WithStages`.
class Stages : steps::WithStages {
 public:
  static constexpr int kMostOperands = steps::kMostInputs;

  /// Reads the attributes.
  Status bind(Binding& binding, int operands, DType compute);
  /// A single unary or binary function of the operands.
  Status bind_function(Binding& binding, int operands, DType dtype);
  /// Reads `steps::StagedInputs`, and checks that the inputs have one shape.
  Status bind_over_inputs(Binding& binding);

  int count() const { return count_; }
  DType compute() const { return compute_; }
  /// The most elements of a box whose buffers stay in the first-level cache.
  int64_t capacity() const { return capacity_; }
  /// Makes room for boxes of so many elements.
  void reserve(Binding& binding, int64_t elements);

  /// Lasts for one thread's share of a step, and keeps the copies that the next box needs again.
  class Evaluator {
   public:
    Evaluator(const Stages& stages, Call& call, int thread)
        : stages_(stages), call_(call), buffers_(call.scratch<std::byte>(stages.buffers_, thread)) {}

    /// Gives an operand of the next box.
    void load(int operand, const Box& box, const BoxSizes& sizes);
    /// Returns where the results are. They go to `out` if that is not null, and there is a stage.
    const void* evaluate(int64_t count, void* out = nullptr);
    void evaluate_into(const Box& out, const BoxSizes& sizes);

   private:
    struct Copied {
      const std::byte* data = nullptr;
      BoxSizes sizes;
    };

    std::byte* buffer(int number) const { return buffers_ + number * stages_.buffer_bytes_; }

    const Stages& stages_;
    Call& call_;
    std::byte* buffers_;
    std::array<const void*, kMostOperands + kMostStages> values_;
    std::array<Copied, kMostOperands> copied_;
  };

 private:
  /// Values are numbered with the operands first, and then the stages.
  struct Stage {
    RowOp op;
    std::array<int8_t, 3> arguments;
    int8_t argument_count;
    int8_t buffer;
  };

  Status bind_stage(Binding& binding, int number);
  void assign_buffers(const Binding& binding);

  std::array<Stage, kMostStages> stages_;
  int count_ = 0;
  int operands_;
  int buffer_count_;
  uint32_t capacity_;
  DType compute_;
  int64_t buffer_bytes_;
  Scratch buffers_;
  FunctionOf<micro::kDequantize> widen_bytes_;
  FunctionOf<micro::kSelect> select_;
};

/// The stages at the end of a layer's epilogue. See `steps::StagedLayer`.
class LayerStages {
 public:
  /// `axis` is that of the result's channels. Its other axes count as rows.
  Status bind(Binding& binding, size_t first_side, int axis);
  bool is_used() const { return stages_.count() > 0; }

  /// Runs them in place, on results that have just been made.
  void apply(const Call& call, int thread, int64_t first_row, int64_t rows, int64_t first_column,
             int64_t columns) const {
    if (is_used()) run(call, thread, first_row, rows, first_column, columns);
  }
  /// The same for all of the result.
  void apply(const Call& call) const;

 private:
  void run(const Call& call, int thread, int64_t first_row, int64_t rows, int64_t first_column,
           int64_t columns) const;

  Stages stages_;
  Loop rows_;
  size_t first_side_;
  int axis_;
};

}  // namespace rushlight::kernels
