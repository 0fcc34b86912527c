// Between float32 and integers.

#include "base/affine.h"
#include "kernels/integer/levels.h"
#include "kernels/loop.h"
#include "kernels/selection.h"
#include "kernels/strided_span.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kChunk = 256;

template <bool kToIntegers>
class Convert : public steps::Conversion {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& scale = binding.input(kScale);
    const Tensor& zero_point = binding.input(kZeroPoint);
    const Tensor& out = binding.output();
    const DType integer = (kToIntegers ? out : x).dtype;
    RL_EXPECT((kToIntegers ? x : out).dtype == DType::kFloat32 && category_of(integer) == Category::kInteger);
    RL_EXPECT(scale.dtype == DType::kFloat32 && zero_point.dtype == DType::kInt64);
    RL_EXPECT(same_shape(x, out) && same_shape(scale, out) && same_shape(zero_point, out));
    loop_ = Loop({&out, &x, &scale, &zero_point});
    const bool is_uniform = loop_.stride(2) == 0 && loop_.stride(3) == 0;
    if (integer == DType::kUint8 && loop_.stride(0) == 1 && loop_.stride(1) == 1 && is_uniform) {
      if constexpr (kToIntegers) {
        microkernel_ = binding.microkernels.function(micro::kQuantize);
      } else {
        microkernel_ = binding.microkernels.function(micro::kDequantize, {integer});
      }
    }
    has_words_ = size_of(integer) == 2 && loop_.stride(0) == 1 && loop_.stride(1) == 1 && is_uniform;
    refuses_nan_ = kToIntegers && binding.get(steps::Quantize::kRefusesNan);
    // A build for given models may lack it.
    if (!kIsSmallBuild && refuses_nan_ && loop_.stride(1) == 1)
      find_range_ = binding.microkernels.function(micro::kFindRange);
    return kToIntegers ? levels_.bind(binding, integer) : Status();
  }

  void run(Call& call) const {
    const StridedSpan x(call.input(kX), loop_.stride(1));
    const StridedSpan out(call.output(), loop_.stride(0));
    call.for_ranges(loop_.count(), microkernel_ != nullptr ? 1 : 4, [&](int64_t begin, int64_t end, int) {
      loop_.for_spans(begin, end, [&](const Loop::Offsets& at, int64_t length) {
        const float* scales = call.input(kScale).as<float>() + at[2];
        const int64_t* zero_points = call.input(kZeroPoint).as<int64_t>() + at[3];
        if (refuses_nan_ && has_nan(call.input(kX).as<float>() + at[1], length))
          return call.fail(nan_refusal());
        if (microkernel_ != nullptr && 0 <= *zero_points && *zero_points <= UINT8_MAX)
          return run_microkernel(x.at(at[1]).data, *scales, static_cast<int32_t>(*zero_points),
                                 out.at(at[0]).data, length);
        if (!kIsSmallBuild && has_words_ && INT16_MIN <= *zero_points && *zero_points <= UINT16_MAX)
          return run_words(x.at(at[1]), *scales, static_cast<int32_t>(*zero_points), out.at(at[0]), length);
        for (int64_t done = 0; done < length; done += kChunk) {
          run_generic(x.at(at[1]).skip(done), scales + done * loop_.stride(2),
                      zero_points + done * loop_.stride(3), out.at(at[0]).skip(done),
                      std::min(kChunk, length - done));
        }
      });
    });
  }

 private:
  bool has_nan(const float* x, int64_t count) const {
    if (!kIsSmallBuild && find_range_ != nullptr) {
      float least = 0;
      float greatest = 0;
      find_range_(x, count, least, greatest);
      return std::isnan(least);
    }
    for (; count > 0; --count, x += loop_.stride(1)) {
      if (std::isnan(*x)) return true;
    }
    return false;
  }

  void run_microkernel(const void* x, float scale, int32_t zero_point, void* out, int64_t count) const {
    if constexpr (kToIntegers) {
      microkernel_(static_cast<const float*>(x), 1 / scale,
                   levels_.into(static_cast<uint8_t*>(out), zero_point), count);
    } else {
      microkernel_({static_cast<const uint8_t*>(x), scale, zero_point}, static_cast<float*>(out), count);
    }
  }

  void run_words(StridedSpan x, float scale, int32_t zero_point, StridedSpan out, int64_t count) const {
    if constexpr (kToIntegers) {
      const auto* numbers = reinterpret_cast<const float*>(x.data);
      std::transform(numbers, numbers + count, reinterpret_cast<uint16_t*>(out.data),
                     [=, levels = levels_](float number) {
                       return static_cast<uint16_t>(levels.nearest_narrow(number * (1 / scale), zero_point));
                     });
    } else {
      const int32_t sign = x.dtype == DType::kInt16 ? -INT16_MIN : 0;
      const auto* words = reinterpret_cast<const uint16_t*>(x.data);
      std::transform(words, words + count, reinterpret_cast<float*>(out.data), [=](uint16_t word) {
        return static_cast<float>((word ^ sign) - sign - zero_point) * scale;
      });
    }
  }

  void run_generic(StridedSpan x, const float* scales, const int64_t* zero_points, StridedSpan out,
                   int64_t count) const {
    double numbers[kChunk];
    copy_span(x, StridedSpan(numbers, DType::kFloat64), count);
    for (int64_t i = 0; i < count; ++i) {
      const float scale = scales[i * loop_.stride(2)];
      const auto zero_point = static_cast<int32_t>(zero_points[i * loop_.stride(3)]);
      if constexpr (kToIntegers) {
        numbers[i] = levels_.nearest(static_cast<float>(numbers[i]) * (1 / scale), zero_point);
      } else {
        numbers[i] = static_cast<float>(numbers[i] - zero_point) * scale;
      }
    }
    copy_span(StridedSpan(numbers, DType::kFloat64), out, count);
  }

  Loop loop_;
  Levels levels_;
  bool has_words_;  ///< In a row, with one scale.
  bool refuses_nan_;
  std::conditional_t<kToIntegers, FunctionOf<micro::kQuantize>, FunctionOf<micro::kDequantize>> microkernel_ =
      nullptr;
  FunctionOf<micro::kFindRange> find_range_ = nullptr;
};

class ChooseScale : public steps::ChooseScale {
 public:
  Status bind(Binding& binding) {
    const Tensor& x = binding.input(kX);
    const Tensor& scale = binding.output();
    const int last = x.rank - 1;
    RL_EXPECT(x.dtype == DType::kFloat32 && scale.dtype == x.dtype && x.rank > 0 && has_unit_stride(x, last));
    RL_EXPECT(same_shape_but_for(last, x, scale) && scale.sizes[last] == 1 && binding.outputs.size() == 2);
    RL_EXPECT(binding.output(1).dtype == DType::kInt64 && same_shape(binding.output(1), scale));
    rows_ = Loop({&scale, &binding.output(1), &x});
    length_ = x.sizes[last];
    symmetric_ = binding.get(kSymmetric);
    least_scale_ = static_cast<float>(binding.get(kLeastScale));
    find_range_ = binding.microkernels.function(micro::kFindRange);
    return levels_.bind(binding, DType::kInt32);
  }

  void run(Call& call) const {
    call.for_ranges(rows_.count(), length_, [&](int64_t begin, int64_t end, int) {
      rows_.for_each(begin, end, [&](const Loop::Offsets& at) {
        const Affine affine = choose(call.input(kX).as<float>() + at[2]);
        call.output(0).as<float>()[at[0]] = affine.scale;
        call.output(1).as<int64_t>()[at[1]] = affine.zero_point;
      });
    });
  }

 private:
  Affine choose(const float* row) const {
    float least = 0;
    float greatest = 0;
    if (find_range_ != nullptr) {
      find_range_(row, length_, least, greatest);
    } else {
      for (const float x : std::span(row, length_)) {
        if (x < least || std::isnan(x)) least = x;
        if (x > greatest) greatest = x;
      }
    }
    return Affine::covering(least, greatest, levels_.low, levels_.high, symmetric_, least_scale_);
  }

  Loop rows_;
  int64_t length_;
  Levels levels_;
  bool symmetric_;
  float least_scale_;
  FunctionOf<micro::kFindRange> find_range_;
};

}  // namespace

extern const Kernel kQuantize = define<Convert<true>, steps::Quantize>();
extern const Kernel kDequantize = define<Convert<false>, steps::Dequantize>();
extern const Kernel kChooseScale = define<ChooseScale>();

}  // namespace rushlight::kernels
