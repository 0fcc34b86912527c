#include "host/npy.h"

#include <charconv>
#include <cstring>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/text.h"
#include "base/throw.h"
#include "format/identify.h"

namespace rushlight::host {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthPosition = 8;

/// NumPy's code without the byte order, such as "f4".
std::string code_of(const DTypeInfo& type) {
  constexpr std::string_view kByCategory = "bifc";
  const bool is_unsigned = type.category == Category::kInteger && !type.is_signed;
  return fmt::format("{}{}",
                     type.dtype == DType::kBfloat16 ? 'V'
                     : is_unsigned                  ? 'u'
                                                    : kByCategory[static_cast<int>(type.category)],
                     type.bytes);
}

/// What follows `key` in the header, between the two marks.
std::string_view field(std::string_view header, std::string_view key, char open, char close) {
  const size_t name = header.find(fmt::format("'{}'", key));
  const size_t begin = header.find(open, header.find(':', name));
  const size_t end = begin < header.size() ? header.find(close, begin + 1) : begin;
  if (end >= header.size()) malformed("its header has no '{}'", key);
  return header.substr(begin + 1, end - begin - 1);
}

DType read_dtype(std::string_view code) {
  for (const DTypeInfo& type : kDTypes) {
    if (code.find_first_of("<>|=") == 0 && code.substr(1) == code_of(type)) return type.dtype;
  }
  malformed("its type is '{}', but must be one that PyTorch has{}", code,
            code.ends_with('O') ? "; pickles are never run" : "");
}

void swap_bytes(const Tensor& x) {
  const int width = size_of(x.dtype) / (x.dtype == DType::kComplex64 ? 2 : 1);
  for (size_t start = 0; start < x.byte_count(); start += width)
    std::reverse(x.as<char>() + start, x.as<char>() + start + width);
}

std::vector<int64_t> read_shape(std::string_view text) {
  std::vector<int64_t> shape;
  for (const std::string_view item : split(text, " ")) {
    if (std::from_chars(item.begin(), item.end(), shape.emplace_back()).ec != std::errc())
      malformed("its shape is damaged");
  }
  if (shape.size() > kMaxRank || !is_valid_shape(shape))
    malformed("it has the shape ({}), which no tensor can have", text);
  return shape;
}

}  // namespace

std::string_view elements_of_npy(std::string_view file) {
  if (!file.starts_with(kMagic))
    malformed("it is no .npy or .npz file; it is {}", format::identify(file).description);
  const size_t header_start =
      kLengthPosition + (file.size() > kMagic.size() && file[kMagic.size()] == 1 ? 2 : 4);
  uint32_t header_bytes = 0;
  if (file.size() >= header_start)
    std::memcpy(&header_bytes, &file[kLengthPosition], header_start - kLengthPosition);
  if (file.size() < header_start + header_bytes) malformed("it is truncated");
  return file.substr(header_start + header_bytes);
}

Array read_npy(std::string name, std::string_view file) {
  const std::string_view data = elements_of_npy(file);
  const std::string_view header = file.substr(0, file.size() - data.size());
  const std::string_view code = field(header, "descr", '\'', '\'');
  const DType dtype = read_dtype(code);
  const std::vector<int64_t> shape = read_shape(field(header, "shape", '(', ')'));
  const size_t bytes = Tensor::contiguous(nullptr, dtype, shape).byte_count();
  if (data.size() < bytes)
    malformed("it is truncated: {} of its {} bytes of data are there", data.size(), bytes);

  Array array = new_array(std::move(name), dtype, shape);
  data.copy(array.tensor.as<char>(), bytes);
  if (code.starts_with('>')) swap_bytes(array.tensor);
  if (!field(header, "fortran_order", ':', ',').ends_with("True")) return array;
  for (int64_t axis = 0, stride = 1; axis < array.tensor.rank; stride *= shape[axis++])
    array.tensor.strides[axis] = stride;
  return copy_array(array.name, array.tensor);
}

std::string write_npy(const Tensor& x) {
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(x.dtype) == 1 ? '|' : '<', code_of(info_of(x.dtype)),
                                   join(x.shape()), x.rank == 1 ? "," : "");
  const int64_t start = kLengthPosition + 2;
  header.resize(round_up(start + std::ssize(header) + 1, kAlignment) - start, ' ');
  header.back() = '\n';
  const std::string prefix{'\1', '\0', static_cast<char>(header.size() % 256),
                           static_cast<char>(header.size() / 256)};
  return (std::string(kMagic) + prefix + header).append(x.as<char>(), x.as<char>() + x.byte_count());
}

}  // namespace rushlight::host
