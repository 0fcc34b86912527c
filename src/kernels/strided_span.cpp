#include "kernels/strided_span.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/half.h"
#include "kernels/selection.h"

namespace rushlight::kernels {
namespace {

/// Reading a byte other than 0 or 1 as a C++ `bool` is undefined, and inputs may hold any.
struct Bool {
  uint8_t byte;
};

template <class Body>
void with_storage_type(DType dtype, Body body) {
  switch (dtype) {
    case DType::kBool: return body(Bool{});
    case DType::kUint8: return body(uint8_t{});
    case DType::kInt8: return body(int8_t{});
    case DType::kInt16: return body(int16_t{});
    case DType::kUint16: return body(uint16_t{});
    case DType::kInt32: return body(int32_t{});
    case DType::kInt64: return body(int64_t{});
    case DType::kFloat16: return body(Float16{});
    case DType::kBfloat16: return body(Bfloat16{});
    case DType::kFloat32: return body(float{});
    case DType::kFloat64: return body(double{});
    case DType::kComplex64: return;
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return convert<To>(static_cast<uint8_t>(value.byte != 0));
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(value.widen());
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_class_v<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // C++ leaves NaN and huge values undefined; this is what PyTorch gives on x86.
    return static_cast<To>(std::abs(value) < From{0x1p63} ? static_cast<int64_t>(value) : kInt64Min);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

template <class From, class To>
void convert_span(StridedSpan from, StridedSpan to, int64_t count) {
  const auto* x = reinterpret_cast<const From*>(from.data);
  auto* y = reinterpret_cast<To*>(to.data);
  // The compiler adds a vectorized form for strides of 1.
  for (int64_t i = 0; i < count; ++i) y[i * to.stride] = convert<To>(x[i * from.stride]);
}

/// Through a wide type, so that there is code for each type and not for each pair.
[[maybe_unused]] void convert_one_by_one(StridedSpan from, StridedSpan to, int64_t count) {
  const auto through = [&]<class Wide>(Wide wide) {
    for (int64_t i = 0; i < count; ++i) {
      with_storage_type(from.dtype, [&]<class From>(From) {
        wide = convert<Wide>(*reinterpret_cast<const From*>(from.skip(i).data));
      });
      with_storage_type(to.dtype,
                        [&]<class To>(To) { *reinterpret_cast<To*>(to.skip(i).data) = convert<To>(wide); });
    }
  };
  if (is_float(from.dtype)) return through(double{});
  through(int64_t{});
}

}  // namespace

void copy_span(StridedSpan from, StridedSpan to, int64_t count) {
  if (count == 0) return;
  if (from.dtype != to.dtype) {
    if constexpr (kIsSmallBuild) return convert_one_by_one(from, to, count);
    return with_storage_type(from.dtype, [&]<class From>(From) {
      with_storage_type(to.dtype, [&]<class To>(To) { convert_span<From, To>(from, to, count); });
    });
  }
  if (from.stride == 1 && to.stride == 1) {
    std::memmove(to.data, from.data, count * to.element_bytes);
    return;
  }
  with_word(to.element_bytes, [&]<class Word>(Word) {
    const auto* x = reinterpret_cast<const Word*>(from.data);
    auto* y = reinterpret_cast<Word*>(to.data);
    if (from.stride == 0 && to.stride == 1) {
      std::fill_n(y, count, Word{*x});
    } else {
      for (int64_t i = 0; i < count; ++i) y[i * to.stride] = x[i * from.stride];
    }
  });
}

}  // namespace rushlight::kernels
