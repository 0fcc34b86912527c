#include <cmath>

#include "kernels/box_loop.h"
#include "kernels/integer/levels.h"
#include "kernels/stages.h"

namespace rushlight::kernels {
namespace {

/// Runs stages over all of a step's operands.
class StageLoop {
 public:
  void bind(Binding& binding) {
    std::array<const Tensor*, kManyOperands> operands{&binding.output()};
    std::ranges::copy(binding.inputs, operands.begin() + 1);
    boxes_ = {std::span(operands).first(1 + binding.inputs.size()), stages.capacity()};
    stages.reserve(binding, boxes_.most_elements());
  }

  int64_t most_elements() const { return boxes_.most_elements(); }

  /// Calls `store(evaluator, out, sizes, thread)` for each box, once its operands are loaded.
  template <class Store>
  void run(Call& call, Store store) const {
    call.for_ranges(boxes_.count(), most_elements() * std::max(stages.count(), 1),
                    [&](int64_t begin, int64_t end, int thread) {
                      Stages::Evaluator evaluator(stages, call, thread);
                      boxes_.for_each(begin, end, [&](const WideLoop::Offsets& at, const BoxSizes& sizes) {
                        for (int i = 0; i < std::ssize(call.inputs); ++i)
                          evaluator.load(i, boxes_.box_of(call.input(i), i + 1, at), sizes);
                        store(evaluator, boxes_.box_of(call.output(), 0, at), sizes, thread);
                      });
                    });
  }

  void run(Call& call) const {
    run(call, [](Stages::Evaluator& evaluator, const Box& out, const BoxSizes& sizes, int) {
      evaluator.evaluate_into(out, sizes);
    });
  }

  Stages stages;

 private:
  BoxLoop<kManyOperands> boxes_;
};

/// Also the kernel of `steps::Unary`, whose input stands where `a` does.
class Elementwise : public steps::Binary {
 public:
  Status bind(Binding& binding) {
    const Tensor& a = binding.input(kA);
    const Tensor* b = binding.optional(kB);
    const Tensor& out = binding.output();
    RL_EXPECT(out.dtype != DType::kComplex64 && (b == nullptr || a.dtype == b->dtype));
    RL_REQUIRE(same_shape(a, out) && (b == nullptr || same_shape(*b, out)), kInput,
               "shapes {} and {} do not match", a.shape(), (b != nullptr ? *b : out).shape());
    RL_TRY(loop_.stages.bind_function(binding, b != nullptr ? 2 : 1, a.dtype));
    loop_.bind(binding);
    return {};
  }

  void run(Call& call) const { loop_.run(call); }

 private:
  StageLoop loop_;
};

class FusedElementwise : public steps::FusedElementwise {
 public:
  Status bind(Binding& binding) {
    const Tensor& out = binding.output();
    RL_TRY(loop_.stages.bind_over_inputs(binding));
    RL_REQUIRE(same_shape(binding.input(0), out), kInput, "shapes {} and {} do not match",
               binding.input(0).shape(), out.shape());
    loop_.bind(binding);
    scale_ = static_cast<float>(binding.get(kScale));
    if (scale_ == 0) return {};
    RL_EXPECT(out.dtype == DType::kUint8 && loop_.stages.compute() == DType::kFloat32);
    quantize_ = binding.microkernels.or_portable().function(micro::kQuantize);
    find_range_ = binding.microkernels.or_portable().function(micro::kFindRange);
    bytes_ = binding.reserve_per_thread(loop_.most_elements());
    RL_TRY(bind_level(binding, kZeroPoint, out.dtype, zero_point_));
    return levels_.bind(binding, out.dtype);
  }

  void run(Call& call) const {
    if (scale_ == 0) return loop_.run(call);
    loop_.run(call, [&](Stages::Evaluator& evaluator, const Box& out, const BoxSizes& sizes, int thread) {
      const int64_t count = count_of(sizes);
      const auto* numbers = static_cast<const float*>(evaluator.evaluate(count));
      float least = 0;
      float greatest = 0;
      find_range_(numbers, count, least, greatest);
      if (std::isnan(least)) return call.fail(nan_refusal());
      auto* bytes = out.is_dense(sizes) ? out.data : call.scratch<std::byte>(bytes_, thread);
      quantize_(numbers, 1 / scale_, levels_.into(reinterpret_cast<uint8_t*>(bytes), zero_point_), count);
      if (bytes != out.data) copy_box(Box::dense(bytes, out.dtype, sizes), out, sizes);
    });
  }

 private:
  StageLoop loop_;
  float scale_;
  int32_t zero_point_;
  Levels levels_;
  Scratch bytes_;
  FunctionOf<micro::kQuantize> quantize_;
  FunctionOf<micro::kFindRange> find_range_;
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
