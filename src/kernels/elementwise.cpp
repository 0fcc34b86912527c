#include "kernels/loop.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

/// Also the kernel of `steps::Unary`, whose input stands where `a` does.
class Elementwise : public steps::Binary {
 public:
  Status bind(Binding& binding) {
    const Tensor& a = binding.input(kA);
    const Tensor* b = binding.optional(kB);
    const Tensor& out = binding.output();
    RL_EXPECT(out.dtype != DType::kComplex64);
    RL_REQUIRE(same_shape(a, out) && (b == nullptr || same_shape(*b, out)), kInput,
               "shapes {} and {} do not match", a.shape(), (b != nullptr ? *b : out).shape());
    loop_ = Loop({&out, &a, b});
    if (b == nullptr) return op_.bind_unary(binding, binding.get(kKind), a.dtype);
    RL_EXPECT(a.dtype == b->dtype);
    return op_.bind_binary(binding, binding.get(kKind), a.dtype);
  }

  void run(Call& call) const {
    const StridedSpan out(call.output(), loop_.stride(0));
    const StridedSpan a(call.input(kA), loop_.stride(1));
    const StridedSpan b =
        call.optional(kB) != nullptr ? StridedSpan(call.input(kB), loop_.stride(2)) : StridedSpan();
    call.for_ranges(loop_.count(), 1, [&](int64_t begin, int64_t end, int) {
      loop_.for_blocks(begin, end, [&](const Loop::Offsets& at, int64_t length, int64_t rows) {
        if (!op_.apply(a.at(at[1]), b.at(at[2]), out.at(at[0]), length,
                       {rows, loop_.stride(1, 1), loop_.stride(2, 1), loop_.stride(0, 1)})) {
          call.fail(failure(ErrorKind::kInput, "integer division by zero"));
        }
      });
    });
  }

 private:
  Loop loop_;
  RowOp op_;
};

class FusedElementwise : public steps::FusedElementwise {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    RL_EXPECT(out.dtype == DType::kFloat32);
    for (const Tensor* x : binding.inputs) {
      RL_EXPECT(x != nullptr && x->dtype == out.dtype);
      RL_REQUIRE(same_shape(*x, out), kInput, "shapes {} and {} do not match", x->shape(), out.shape());
    }
    loop_ = Loop({&out, &binding.input(kA), binding.optional(kB), binding.optional(kC)});
    count_ = binding.get(kStages);
    RL_EXPECT(1 <= count_ && count_ <= kMostStages);
    for (int64_t number = 0; number < count_; ++number) {
      const char prefix[] = {static_cast<char>('0' + number), '_'};
      binding.prefix = {prefix, sizeof prefix};
      const Status status = bind_stage(binding, stages_[number], number > 0 ? kPrevious : 0);
      binding.prefix = {};
      RL_TRY(status);
    }
    return {};
  }

  void run(Call& call) const {
    call.for_ranges(loop_.count(), count_, [&](int64_t begin, int64_t end, int) {
      const int64_t most = loop_.size() < kChunk ? kChunk - kChunk % loop_.size() : kChunk;
      for (int64_t next = 0; begin < end; begin = next) {
        next = std::min(end, (begin / most + 1) * most);
        loop_.for_blocks(begin, next, [&](const Loop::Offsets& at, int64_t length, int64_t rows) {
          run_block(call, at, length, rows);
        });
      }
    });
  }

 private:
  static constexpr int64_t kChunk = 2048;
  static constexpr int64_t kPrevious = -1;
  static constexpr int64_t kNone = -2;

  struct Stage {
    RowOp op;
    int64_t a;
    int64_t b;
  };

  struct Place {
    StridedSpan span;
    int64_t row_stride = 0;
  };

  static Status bind_stage(Binding& binding, Stage& stage, int64_t least_operand) {
    const std::span<const int64_t> operands = binding.get(kOperands);
    RL_EXPECT(operands.size() == 1 || operands.size() == 2);
    for (const int64_t operand : operands)
      RL_EXPECT(least_operand <= operand && operand < std::ssize(binding.inputs));
    stage.a = operands[0];
    stage.b = operands.size() == 2 ? operands[1] : kNone;
    return stage.b == kNone ? stage.op.bind_unary(binding, binding.get(kKind), DType::kFloat32)
                            : stage.op.bind_binary(binding, binding.get(kKind), DType::kFloat32);
  }

  void run_block(const Call& call, const Loop::Offsets& at, int64_t length, int64_t rows) const {
    alignas(kAlignment) float buffer[kChunk];
    const auto in_tensor = [&](const Tensor& x, int operand) {
      return Place{StridedSpan(x, loop_.stride(operand)).at(at[operand]), loop_.stride(operand, 1)};
    };
    const auto place = [&](int64_t operand) {
      if (operand < 0)
        return operand == kNone ? Place() : Place{StridedSpan(buffer, DType::kFloat32), length};
      return in_tensor(call.input(operand), static_cast<int>(operand) + 1);
    };
    for (int64_t number = 0; number < count_; ++number) {
      const Stage& stage = stages_[number];
      const Place a = place(stage.a);
      const Place b = place(stage.b);
      const Place out = number + 1 < count_ ? place(kPrevious) : in_tensor(call.output(), 0);
      stage.op.apply(a.span, b.span, out.span, length, {rows, a.row_stride, b.row_stride, out.row_stride});
    }
  }

  Loop loop_;
  int64_t count_;
  std::array<Stage, kMostStages> stages_;
};

class Select : public steps::Select {
 public:
  Status bind(Binding& binding) {
    const Tensor& condition = binding.input(kCondition);
    const Tensor& out = binding.output();
    RL_EXPECT(condition.dtype == DType::kBool && same_shape(condition, out));
    RL_EXPECT(same_type(binding.input(kA), out) && same_type(binding.input(kB), out));
    loop_ = Loop({&out, &condition, &binding.input(kA), &binding.input(kB)});
    return {};
  }

  void run(Call& call) const {
    with_word(size_of(call.output().dtype), [&]<class Word>(Word) {
      call.for_ranges(loop_.count(), 2, [&](int64_t begin, int64_t end, int) {
        loop_.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t length) {
          select_span(call.output().as<Word>() + at[0], call.input(kCondition).as<uint8_t>() + at[1],
                      call.input(kA).as<Word>() + at[2], call.input(kB).as<Word>() + at[3], length);
        });
      });
    });
  }

 private:
  template <class Word>
  void select_span(Word* out, const uint8_t* condition, const Word* a, const Word* b, int64_t length) const {
    const auto walk = [&](auto out_step, auto condition_step, auto a_step, auto b_step) {
      for (int64_t i = 0; i < length; ++i) {
        const Word if_true = a[i * a_step];
        const Word if_false = b[i * b_step];
        out[i * out_step] = condition[i * condition_step] != 0 ? if_true : if_false;
      }
    };
    // Strides that are known at compile time let the common forms vectorize.
    constexpr std::integral_constant<int, 0> kZero;
    constexpr std::integral_constant<int, 1> kOne;
    const Loop::Offsets steps{loop_.stride(0), loop_.stride(1), loop_.stride(2), loop_.stride(3)};
    if (steps == Loop::Offsets{1, 1, 1, 1}) return walk(kOne, kOne, kOne, kOne);
    if (steps == Loop::Offsets{1, 1, 0, 1}) return walk(kOne, kOne, kZero, kOne);
    if (steps == Loop::Offsets{1, 1, 1, 0}) return walk(kOne, kOne, kOne, kZero);
    if (steps == Loop::Offsets{1, 1, 0, 0}) return walk(kOne, kOne, kZero, kZero);
    walk(steps[0], steps[1], steps[2], steps[3]);
  }

  Loop loop_;
};

class Iota : public steps::Iota {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    RL_EXPECT(out.dtype == DType::kInt64 && out.rank == 1);
    start_ = binding.get(kStart);
    step_ = binding.get(kStride);
    return {};
  }

  void run(Call& call) const {
    const Tensor& out = call.output();
    call.for_ranges(out.sizes[0], 1, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        out.as<int64_t>()[i * out.strides[0]] = multiply_add(i, step_, start_);
      }
    });
  }

 private:
  int64_t start_;
  int64_t step_;
};

}  // namespace

extern const Kernel kUnary = define<Elementwise, steps::Unary>();
extern const Kernel kBinary = define<Elementwise, steps::Binary>();
extern const Kernel kFusedElementwise = define<FusedElementwise>();
extern const Kernel kSelect = define<Select>();
extern const Kernel kIota = define<Iota>();

}  // namespace rushlight::kernels
