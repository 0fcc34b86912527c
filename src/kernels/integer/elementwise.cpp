// From integers to integers of the same shape.

#include "kernels/integer/levels.h"
#include "kernels/loop.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kChunk = 256;

/// out = table[x], for a table of 256 bytes. Bytes are taken and given as they are, signed or not.
class LookUp {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(0);
    const Tensor& table = binding.input(1);
    const Tensor& out = binding.output();
    RL_EXPECT(size_of(x.dtype) == 1 && size_of(out.dtype) == 1 && same_shape(x, out));
    RL_EXPECT(is_optional_vector(&table, UINT8_MAX + 1, out.dtype) && has_unit_stride(table, 0));
    loop_ = Loop({&out, &x});
    if (loop_.stride(0) == 1 && loop_.stride(1) == 1) tuned_ = binding.tuned;
    return {};
  }

  void run(Call& call) const {
    const auto* table = call.input(1).as<uint8_t>();
    call.for_ranges(loop_.count(), 1, [&](int64_t begin, int64_t end, int) {
      loop_.for_runs(begin, end, [&](const Loop::Offsets& at, int64_t length) {
        const uint8_t* x = call.input(0).as<uint8_t>() + at[1];
        uint8_t* out = call.output().as<uint8_t>() + at[0];
        if (tuned_ != nullptr) return tuned_->look_up(x, table, out, length);
        for (int64_t i = 0; i < length; ++i) out[i * loop_.stride(0)] = table[x[i * loop_.stride(1)]];
      });
    });
  }

 private:
  Loop loop_;
  const Tuned* tuned_ = nullptr;
};

/// out = clamp(round(kind((a - a_zero_point) * a_scale, (b - b_zero_point) * b_scale)) + zero_point, low,
/// high), in float32. The kinds are add, mul, max and min.
class IntegerBinary {
 public:
  Status bind(Binding& binding) {
    const Tensor& a = binding.input(0);
    const Tensor& b = binding.input(1);
    const Tensor& out = binding.output();
    RL_EXPECT(is_narrow(a.dtype) && is_narrow(b.dtype) && is_narrow(out.dtype));
    RL_REQUIRE(same_shape(a, out) && same_shape(b, out), kInput, "shapes {} and {} do not match", a.shape(),
               b.shape());
    const std::string_view kind = binding.text("kind");
    kind_ = static_cast<Kind>(std::ranges::find(kKinds, kind) - kKinds.begin());
    RL_REQUIRE(kind_ != Kind::kUnknown, kUnsupported, "there is no '{}' for quantized tensors", kind);
    a_.scale = static_cast<float>(binding.real("a_scale"));
    b_.scale = static_cast<float>(binding.real("b_scale"));
    RL_TRY(bind_level(binding, "a_zero_point", a.dtype, a_.zero_point));
    RL_TRY(bind_level(binding, "b_zero_point", b.dtype, b_.zero_point));
    RL_TRY(bind_level(binding, "zero_point", out.dtype, zero_point_));
    loop_ = Loop({&out, &a, &b});
    const bool are_bytes = a.dtype == DType::kUint8 && b.dtype == a.dtype && out.dtype == a.dtype;
    if (binding.tuned != nullptr && are_bytes && loop_.stride(0) == 1 && kind_ <= Kind::kMul)
      tuned_ = kind_ == Kind::kAdd ? binding.tuned->add_bytes : binding.tuned->multiply_bytes;
    return levels_.bind(binding, out.dtype);
  }

  void run(Call& call) const {
    const StridedSpan out(call.output(), loop_.stride(0));
    const StridedSpan a(call.input(0), loop_.stride(1));
    const StridedSpan b(call.input(1), loop_.stride(2));
    const int64_t chunk = tuned_ != nullptr && a.stride == 1 && b.stride == 1 ? kMaxCount : kChunk;
    call.for_ranges(loop_.count(), 1, [&](int64_t begin, int64_t end, int) {
      loop_.for_runs(begin, end, [&](const Loop::Offsets& at, int64_t length) {
        for (int64_t done = 0; done < length; done += chunk) {
          (this->*(tuned_ != nullptr ? &IntegerBinary::run_tuned : &IntegerBinary::run_generic))(
              a.at(at[1]).skip(done), b.at(at[2]).skip(done), out.at(at[0]).skip(done),
              std::min(chunk, length - done));
        }
      });
    });
  }

 private:
  enum class Kind : uint8_t { kAdd, kMul, kMax, kMin, kUnknown };
  static constexpr std::array<std::string_view, 4> kKinds{"add", "mul", "max", "min"};

  void run_tuned(StridedSpan a, StridedSpan b, StridedSpan out, int64_t count) const {
    uint8_t buffers[2][kChunk];
    const auto contiguous = [&](ByteRow row, StridedSpan run, uint8_t* buffer) {
      if (run.stride != 1) copy_span(run, StridedSpan(buffer, run.dtype), count);
      row.bytes = run.stride == 1 ? reinterpret_cast<const uint8_t*>(run.data) : buffer;
      return row;
    };
    tuned_(contiguous(a_, a, buffers[0]), contiguous(b_, b, buffers[1]),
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
      const float results[] = {x + y, x * y, std::max(x, y), std::min(x, y)};
      first[i] = levels_.nearest(results[static_cast<int>(kind_)], zero_point_);
    }
    copy_span(StridedSpan(first, DType::kInt32), out, count);
  }

  Loop loop_;
  Kind kind_;
  ByteRow a_;
  ByteRow b_;
  int32_t zero_point_;
  Levels levels_;
  ByteFunction tuned_ = nullptr;
};

}  // namespace

extern const Kernel kLookUp = define<LookUp>("look_up", {2});
extern const Kernel kIntegerBinary = define<IntegerBinary>("integer_binary", {2});

}  // namespace rushlight::kernels
