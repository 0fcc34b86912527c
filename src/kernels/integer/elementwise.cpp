// From integers to integers of the same shape.

#include "kernels/integer/levels.h"
#include "kernels/loop.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kChunk = 256;

class LookUp : public steps::LookUp {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& table = binding.input(kTable);
    const Tensor& out = binding.output();
    RL_EXPECT(size_of(x.dtype) == 1 && size_of(out.dtype) == 1 && same_shape(x, out));
    RL_EXPECT(is_optional_vector(&table, UINT8_MAX + 1, out.dtype) && has_unit_stride(table, 0));
    loop_ = Loop({&out, &x});
    if (loop_.stride(0) == 1 && loop_.stride(1) == 1)
      microkernel_ = binding.microkernels.function(micro::kLookUp, {DType::kUint8});
    return {};
  }

  void run(Call& call) const {
    const auto* table = call.input(kTable).as<uint8_t>();
    call.for_ranges(loop_.count(), 1, [&](int64_t begin, int64_t end, int) {
      loop_.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t length) {
        const uint8_t* x = call.input(kX).as<uint8_t>() + at[1];
        uint8_t* out = call.output().as<uint8_t>() + at[0];
        if (microkernel_ != nullptr) return microkernel_(x, table, out, length);
        for (int64_t i = 0; i < length; ++i) out[i * loop_.stride(0)] = table[x[i * loop_.stride(1)]];
      });
    });
  }

 private:
  Loop loop_;
  FunctionOf<micro::kLookUp> microkernel_ = nullptr;
};

class IntegerBinary : public steps::IntegerBinary {
 public:
  Status bind(Binding& binding) {
    const Tensor& a = binding.input(kA);
    const Tensor& b = binding.input(kB);
    const Tensor& out = binding.output();
    RL_EXPECT(is_narrow(a.dtype) && is_narrow(b.dtype) && is_narrow(out.dtype));
    RL_REQUIRE(same_shape(a, out) && same_shape(b, out), kInput, "shapes {} and {} do not match", a.shape(),
               b.shape());
    const std::string_view kind = binding.get(kKind);
    kind_ = static_cast<Kind>(std::ranges::find(kKinds, kind) - kKinds.begin());
    RL_REQUIRE(kind_ != Kind::kUnknown, kUnsupported, "there is no '{}' for quantized tensors", kind);
    a_.scale = static_cast<float>(binding.get(kAScale));
    b_.scale = static_cast<float>(binding.get(kBScale));
    RL_TRY(bind_level(binding, kAZeroPoint, a.dtype, a_.zero_point));
    RL_TRY(bind_level(binding, kBZeroPoint, b.dtype, b_.zero_point));
    RL_TRY(bind_level(binding, kZeroPoint, out.dtype, zero_point_));
    loop_ = Loop({&out, &a, &b});
    const bool are_bytes = a.dtype == DType::kUint8 && b.dtype == a.dtype && out.dtype == a.dtype;
    if (are_bytes && loop_.stride(0) == 1 && kind_ <= Kind::kMul)
      microkernel_ = binding.microkernels.function(
          kind_ == Kind::kAdd ? micro::kIntegerAdd : micro::kIntegerMul, {a.dtype});
    return levels_.bind(binding, out.dtype);
  }

  void run(Call& call) const {
    const StridedSpan out(call.output(), loop_.stride(0));
    const StridedSpan a(call.input(kA), loop_.stride(1));
    const StridedSpan b(call.input(kB), loop_.stride(2));
    const int64_t chunk = microkernel_ != nullptr && a.stride == 1 && b.stride == 1 ? kMaxCount : kChunk;
    call.for_ranges(loop_.count(), 1, [&](int64_t begin, int64_t end, int) {
      loop_.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t length) {
        for (int64_t done = 0; done < length; done += chunk)
          run_chunk(a.at(at[1]).skip(done), b.at(at[2]).skip(done), out.at(at[0]).skip(done),
                    std::min(chunk, length - done));
      });
    });
  }

 private:
  enum class Kind : uint8_t { kAdd, kMul, kMax, kMin, kUnknown };
  static constexpr std::array<std::string_view, 4> kKinds{"add", "mul", "max", "min"};

  void run_chunk(StridedSpan a, StridedSpan b, StridedSpan out, int64_t count) const {
    if (microkernel_ == nullptr) return run_generic(a, b, out, count);
    uint8_t buffers[2][kChunk];
    const auto contiguous = [&](ByteRow row, StridedSpan span, uint8_t* buffer) {
      if (span.stride != 1) copy_span(span, StridedSpan(buffer, span.dtype), count);
      row.bytes = span.stride == 1 ? reinterpret_cast<const uint8_t*>(span.data) : buffer;
      return row;
    };
    microkernel_(contiguous(a_, a, buffers[0]), contiguous(b_, b, buffers[1]),
                 levels_.into(reinterpret_cast<uint8_t*>(out.data), zero_point_), count);
  }

  void run_generic(StridedSpan a, StridedSpan b, StridedSpan out, int64_t count) const {
    int32_t first[kChunk];
    int32_t second[kChunk];
    copy_span(a, StridedSpan(first, DType::kInt32), count);
    copy_span(b, StridedSpan(second, DType::kInt32), count);
    for (int64_t i = 0; i < count; ++i) {
      const float x = static_cast<float>(first[i] - a_.zero_point) * a_.scale;
      const float y = static_cast<float>(second[i] - b_.zero_point) * b_.scale;
      const float extreme = kind_ == Kind::kMax ? std::max(x, y) : std::min(x, y);
      const float result = kind_ == Kind::kAdd ? x + y : kind_ == Kind::kMul ? x * y : extreme;
      first[i] = levels_.nearest_narrow(result, zero_point_);
    }
    copy_span(StridedSpan(first, DType::kInt32), out, count);
  }

  Loop loop_;
  Kind kind_;
  ByteRow a_;
  ByteRow b_;
  int32_t zero_point_;
  Levels levels_;
  FunctionOf<micro::kIntegerAdd> microkernel_ = nullptr;
};

}  // namespace

extern const Kernel kLookUp = define<LookUp>();
extern const Kernel kIntegerBinary = define<IntegerBinary>();

}  // namespace rushlight::kernels
