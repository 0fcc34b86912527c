#pragma once

#include <optional>

#include "rushlight/tensor.h"

namespace rushlight {

/// In the order in which PyTorch promotes.
enum class Category : uint8_t { kBool, kInteger, kFloat, kComplex };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int bytes;
  Category category;
  bool is_signed;
};

inline constexpr DTypeInfo kDTypes[] = {
    {DType::kFloat32, "float32", 4, Category::kFloat, true},
    {DType::kInt64, "int64", 8, Category::kInteger, true},
    {DType::kBool, "bool", 1, Category::kBool, false},
    {DType::kUint8, "uint8", 1, Category::kInteger, false},
    {DType::kInt8, "int8", 1, Category::kInteger, true},
    {DType::kInt16, "int16", 2, Category::kInteger, true},
    {DType::kUint16, "uint16", 2, Category::kInteger, false},
    {DType::kInt32, "int32", 4, Category::kInteger, true},
    {DType::kFloat16, "float16", 2, Category::kFloat, true},
    {DType::kBfloat16, "bfloat16", 2, Category::kFloat, true},
    {DType::kFloat64, "float64", 8, Category::kFloat, true},
    {DType::kComplex64, "complex64", 8, Category::kComplex, true},
};

constexpr DTypeInfo info_of(DType dtype) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.dtype == dtype) return info;
  }
  return {dtype, "unknown", 0, Category::kBool, false};
}

constexpr std::optional<DType> find_dtype(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  return std::nullopt;
}

constexpr Category category_of(DType dtype) { return info_of(dtype).category; }
constexpr bool is_float(DType dtype) { return category_of(dtype) == Category::kFloat; }
constexpr bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBfloat16; }

/// The range of an integer type.
constexpr int64_t greatest_of(DType dtype) {
  return INT64_MAX >> (64 - 8 * info_of(dtype).bytes - (info_of(dtype).is_signed ? 0 : 1));
}
constexpr int64_t least_of(DType dtype) { return info_of(dtype).is_signed ? -greatest_of(dtype) - 1 : 0; }

/// The type that arithmetic on `dtype` is done in. Having only three keeps the kernels small, and rounding or
/// wrapping the result afterwards is what PyTorch does too.
constexpr DType compute_type(DType dtype) {
  if (!is_float(dtype)) return DType::kInt64;
  return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
}

}  // namespace rushlight
