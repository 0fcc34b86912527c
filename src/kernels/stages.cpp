#include "kernels/stages.h"

#include <bit>
#include <utility>

#include "base/dtype.h"

namespace rushlight::kernels {
namespace {

// The buffers of one box take no more than this.
constexpr int kBufferBytes = 32768;
constexpr int kSmallBufferBytes = 2048;

template <class T>
void select(const void* condition, const void* a, const void* b, void* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T if_true = static_cast<const T*>(a)[i];
    const T if_false = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = static_cast<const T*>(condition)[i] != 0 ? if_true : if_false;
  }
}

}  // namespace

Status Stages::bind(Binding& binding, int operands, DType compute) {
  const int64_t count = binding.get(kStages);
  RL_EXPECT(0 <= count && count <= kMostStages && operands <= kMostOperands);
  count_ = static_cast<int>(count);
  operands_ = operands;
  compute_ = compute;
  for (int number = 0; number < count_; ++number) {
    const char digits[] = {static_cast<char>('0' + number / 10), static_cast<char>('0' + number % 10), '_'};
    const std::string_view outer = std::exchange(binding.prefix, std::string_view(digits, sizeof digits));
    if (number < 10) binding.prefix.remove_prefix(1);
    const Status status = bind_stage(binding, number);
    binding.prefix = outer;
    RL_TRY(status);
  }
  assign_buffers(binding);
  return {};
}

Status Stages::bind_function(Binding& binding, int operands, DType dtype) {
  count_ = 1;
  operands_ = operands;
  compute_ = compute_type(dtype);
  Stage& stage = stages_[0] = {.arguments = {0, 1}, .argument_count = static_cast<int8_t>(operands)};
  assign_buffers(binding);
  const std::string_view kind = binding.get(steps::WithKind::kKind);
  return operands == 1 ? stage.op.bind_unary(binding, kind, dtype)
                       : stage.op.bind_binary(binding, kind, dtype);
}

Status Stages::bind_over_inputs(Binding& binding) {
  const Tensor& first = binding.input(0);
  RL_EXPECT(binding.inputs.size() <= kMostOperands && binding.output().dtype != DType::kComplex64);
  for (const Tensor* x : binding.inputs) {
    RL_EXPECT(x != nullptr && x->dtype != DType::kComplex64);
    RL_REQUIRE(same_shape(*x, first), kInput, "shapes {} and {} do not match", x->shape(), first.shape());
  }
  const std::string_view type = binding.get(steps::StagedInputs::kComputeType);
  RL_EXPECT(type.empty() || type == "float64" || type == "int64");
  return bind(binding, static_cast<int>(binding.inputs.size()),
              type.empty()      ? DType::kFloat32
              : type == "int64" ? DType::kInt64
                                : DType::kFloat64);
}

Status Stages::bind_stage(Binding& binding, int number) {
  Stage& stage = stages_[number] = {};
  const std::span<const int64_t> arguments = binding.get(kOperands);
  RL_EXPECT(arguments.size() <= stage.arguments.size());
  for (const int64_t argument : arguments) {
    RL_EXPECT(-number <= argument && argument < operands_);
    stage.arguments[stage.argument_count++] =
        static_cast<int8_t>(argument < 0 ? operands_ + number + argument : argument);
  }
  if (arguments.empty()) stage.op.bind_parameters(binding);
  if (arguments.size() == 3) select_ = binding.microkernels.function(micro::kSelect, {compute_});
  if (arguments.size() == 1)
    return stage.op.bind_unary(binding, binding.get(steps::WithKind::kKind), compute_);
  if (arguments.size() == 2)
    return stage.op.bind_binary(binding, binding.get(steps::WithKind::kKind), compute_);
  return {};
}

/// Each operand has a buffer of its own. A stage takes the first that holds nothing which is still needed.
void Stages::assign_buffers(const Binding& binding) {
  std::array<int, kMostOperands + kMostStages> last_use{};
  for (int number = 0; number < count_; ++number) {
    for (const int8_t value : std::span(stages_[number].arguments).first(stages_[number].argument_count))
      last_use[value] = number;
  }
  buffer_count_ = operands_;
  for (int number = 0; number < count_; ++number) {
    uint32_t taken = (1U << operands_) - 1;
    for (int earlier = 0; earlier < number; ++earlier) {
      if (last_use[operands_ + earlier] > number) taken |= 1U << stages_[earlier].buffer;
    }
    stages_[number].buffer = static_cast<int8_t>(std::countr_one(taken));
    buffer_count_ = std::max(buffer_count_, stages_[number].buffer + 1);
  }
  const int bytes = binding.saves_memory ? kSmallBufferBytes : kBufferBytes;
  capacity_ = std::bit_floor<uint32_t>(bytes / (buffer_count_ + 1) / size_of(compute_));
  widen_bytes_ = compute_ == DType::kFloat32
                     ? binding.microkernels.function(micro::kDequantize, {DType::kUint8})
                     : nullptr;
}

void Stages::reserve(Binding& binding, int64_t elements) {
  // The odd line keeps the buffers from meeting in a few sets of the cache.
  buffer_bytes_ = round_up(elements * size_of(compute_), kAlignment) + kAlignment;
  buffers_ = binding.reserve_per_thread(buffer_count_ * buffer_bytes_);
}

void Stages::Evaluator::load(int operand, const Box& box, const BoxSizes& sizes) {
  const bool is_dense = box.is_dense(sizes);
  if (is_dense && box.dtype == stages_.compute_) {
    values_[operand] = box.data;
    return;
  }
  values_[operand] = buffer(operand);
  Copied& copied = copied_[operand];
  if (copied.data == box.data && copied.sizes == sizes) return;
  copied = {box.data, sizes};
  if (box.dtype != DType::kUint8 || stages_.widen_bytes_ == nullptr)
    return copy_box(box, Box::dense(buffer(operand), stages_.compute_, sizes), sizes);
  // The bytes gather in the last quarter of the buffer, which the floats reach only when those are read.
  const int64_t count = count_of(sizes);
  std::byte* bytes = is_dense ? box.data : buffer(operand) + stages_.buffer_bytes_ - count;
  if (!is_dense) copy_box(box, Box::dense(bytes, box.dtype, sizes), sizes);
  stages_.widen_bytes_({reinterpret_cast<const uint8_t*>(bytes), 1, 0},
                       reinterpret_cast<float*>(buffer(operand)), count);
}

const void* Stages::Evaluator::evaluate(int64_t count, void* out) {
  const void* last = values_[0];
  for (int number = 0; number < stages_.count_; ++number) {
    const Stage& stage = stages_.stages_[number];
    void* result = out != nullptr && number + 1 == stages_.count_ ? out : buffer(stage.buffer);
    const auto argument = [&](int i) {
      return i < stage.argument_count ? values_[stage.arguments[i]] : nullptr;
    };
    if (stage.op.bound()) {
      if (!stage.op.apply_to_arrays(argument(0), argument(1), result, count))
        call_.fail(failure(ErrorKind::kInput, "integer division by zero"));
    } else if (stage.argument_count == 0) {
      const double value = stage.op.alpha();
      copy_span(StridedSpan(&value, DType::kFloat64), StridedSpan(result, stages_.compute_), 1);
      copy_span(StridedSpan(result, stages_.compute_, 0), StridedSpan(result, stages_.compute_), count);
    } else if (stages_.select_ != nullptr) {
      const auto floats = [&](int i) { return static_cast<const float*>(argument(i)); };
      stages_.select_(floats(0), floats(1), floats(2), static_cast<float*>(result), count);
    } else {
      with_compute_type(stages_.compute_,
                        [&]<class T>(T) { select<T>(argument(0), argument(1), argument(2), result, count); });
    }
    last = values_[stages_.operands_ + number] = result;
  }
  return last;
}

void Stages::Evaluator::evaluate_into(const Box& out, const BoxSizes& sizes) {
  const void* results =
      evaluate(count_of(sizes), out.dtype == stages_.compute_ && out.is_dense(sizes) ? out.data : nullptr);
  if (results != out.data) copy_box(Box::dense(results, stages_.compute_, sizes), out, sizes);
}

Status LayerStages::bind(Binding& binding, size_t first_side, int axis) {
  const Tensor& out = binding.output();
  const size_t sides = std::max(binding.inputs.size(), first_side) - first_side;
  RL_TRY(stages_.bind(binding, static_cast<int>(1 + sides), DType::kFloat32));
  RL_EXPECT(is_used() ? out.dtype == DType::kFloat32 : sides == 0);
  if (!is_used()) return {};
  for (const Tensor* side : binding.inputs.last(sides))
    RL_EXPECT(side != nullptr && same_shape(*side, out) && side->dtype != DType::kComplex64);
  first_side_ = first_side;
  axis_ = axis;
  rows_ = Loop({&out, binding.optional(first_side), binding.optional(first_side + 1),
                binding.optional(first_side + 2)},
               ~axis_bit(axis), Loop::Order::kLogical);
  stages_.reserve(binding, std::min(stages_.capacity(), out.element_count()));
  return {};
}

void LayerStages::apply(const Call& call) const {
  if (!is_used()) return;
  const int64_t columns = call.output().sizes[axis_];
  call.for_ranges(rows_.count(), columns * stages_.count(), [&](int64_t begin, int64_t end, int thread) {
    run(call, thread, begin, end - begin, 0, columns);
  });
}

void LayerStages::run(const Call& call, int thread, int64_t first_row, int64_t rows, int64_t first_column,
                      int64_t columns) const {
  // Functions of floats never fail.
  Call own = call.with(call);
  Stages::Evaluator evaluator(stages_, own, thread);
  const int64_t capacity = stages_.capacity();
  const int operands = 1 + static_cast<int>(std::max(call.inputs.size(), first_side_) - first_side_);
  for (int64_t column = first_column, end = first_column + columns; column < end; column += capacity) {
    const int64_t width = std::min(capacity, end - column);
    rows_.for_spans(first_row, first_row + rows, [&](const Loop::Offsets& at, int64_t length) {
      for (int64_t row = 0, height = capacity / width; row < length; row += height) {
        const BoxSizes sizes{width, std::min(height, length - row), 1};
        const auto box_of = [&](int operand) {
          const Tensor& x = operand == 0 ? call.output() : call.input(first_side_ + operand - 1);
          const BoxSizes strides{x.strides[axis_], rows_.stride(operand), 0};
          return Box::at(StridedSpan(x, 1).at(at[operand] + column * strides[0] + row * strides[1]).data,
                         x.dtype, strides);
        };
        for (int operand = 0; operand < operands; ++operand) evaluator.load(operand, box_of(operand), sizes);
        evaluator.evaluate_into(box_of(0), sizes);
      }
    });
  }
}

}  // namespace rushlight::kernels
