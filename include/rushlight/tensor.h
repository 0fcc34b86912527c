#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace rushlight {

/// Element types. The numbers are PyTorch's, and are what files store.
enum class DType : uint8_t {
  kUint8 = 0,
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kFloat32 = 6,
  kFloat64 = 7,
  kComplex64 = 9,
  kBool = 11,
  kBfloat16 = 15,
  kUint16 = 27,
};

/// Bytes per element, or 0 for a number that is no `DType`.
int size_of(DType dtype);

/// PyTorch's name for the type, such as "float32".
std::string_view name_of(DType dtype);

inline constexpr int kMaxRank = 12;

/// A strided view of memory that someone else owns. Strides count elements and may be zero or negative.
struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int rank = 0;
  std::array<int64_t, kMaxRank> sizes{};
  std::array<int64_t, kMaxRank> strides{};

  /// A row-major view. `shape` has at most `kMaxRank` sizes.
  static Tensor contiguous(void* data, DType dtype, std::span<const int64_t> shape);

  std::span<const int64_t> shape() const { return {sizes.data(), static_cast<size_t>(rank)}; }
  int64_t element_count() const;
  size_t byte_count() const { return static_cast<size_t>(element_count()) * size_of(dtype); }
  bool is_contiguous() const;

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

}  // namespace rushlight
