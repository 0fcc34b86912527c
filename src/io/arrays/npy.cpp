#include "io/arrays/npy.h"

#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/letter_case.h"
#include "base/read_number.h"
#include "base/text.h"
#include "base/throw.h"
#include "format/identify.h"

namespace rushlight::io {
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

constexpr std::string_view kBlanks = " \t\r\n";

/// A header is a Python dict of strings, words and tuples, spelled in any way that Python reads.
class Header {
 public:
  explicit Header(std::string_view text) : rest_(text) {
    expect(take("{"));
    while (!take("}")) {
      const std::string_view key = item();
      expect(take(":"));
      if (key == "descr" && take("[")) malformed("it holds records; save one of their fields");
      std::vector<std::string_view>& value = fields_[key] = {};
      if (take("([")) {
        for (; !take(")]"); take(",")) value.push_back(item());
      } else {
        value.push_back(item());
      }
      take(",");
    }
  }

  const std::vector<std::string_view>& list(std::string_view key) const {
    if (!fields_.contains(key)) malformed("its header has no '{}'", key);
    return fields_.at(key);
  }

  std::string_view text(std::string_view key) const {
    expect(list(key).size() == 1);
    return list(key)[0];
  }

 private:
  static void expect(bool holds) {
    if (!holds) malformed("its header is damaged");
  }

  /// Whether the next mark is one of these.
  bool take(std::string_view marks) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kBlanks), rest_.size()));
    const bool is_next = !rest_.empty() && marks.find(rest_[0]) != std::string_view::npos;
    rest_.remove_prefix(is_next ? 1 : 0);
    return is_next;
  }

  /// A string without its quotes, or a word.
  std::string_view item() {
    const bool is_quoted = take("'\"");
    const size_t end = rest_.find_first_of(is_quoted ? "'\"" : " \t\r\n,:)]}");
    expect(end > 0 && end < rest_.size());
    const std::string_view found = rest_.substr(0, end);
    rest_.remove_prefix(end + (is_quoted ? 1 : 0));
    return found;
  }

  std::string_view rest_;
  std::map<std::string_view, std::vector<std::string_view>> fields_;
};

/// NumPy takes a code, a name or a letter. Of the letters, these mean the same on every machine.
DType read_dtype(std::string_view given) {
  constexpr std::pair<std::string_view, std::string_view> kLetters[] = {
      {"?", "b1"}, {"b", "i1"}, {"B", "u1"}, {"h", "i2"}, {"H", "u2"}, {"i", "i4"},
      {"q", "i8"}, {"e", "f2"}, {"f", "f4"}, {"d", "f8"}, {"F", "c8"}};
  std::string_view code = given.substr(given.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [letter, its_code] : kLetters) {
    if (code == letter) code = its_code;
  }
  for (const DTypeInfo& type : kDTypes) {
    if (code == code_of(type) || code == type.name) return type.dtype;
  }
  malformed("its type is '{}', but must be one that PyTorch has{}", given,
            code == "O" ? "; pickles are never run" : "");
}

void swap_bytes(const Tensor& x) {
  const int width = size_of(x.dtype) / (x.dtype == DType::kComplex64 ? 2 : 1);
  for (size_t start = 0; start < x.byte_count(); start += width)
    std::reverse(x.as<char>() + start, x.as<char>() + start + width);
}

std::vector<int64_t> read_shape(const std::vector<std::string_view>& items) {
  std::vector<int64_t> shape;
  for (std::string_view item : items) {
    if (item.ends_with('L')) item.remove_suffix(1);  // As Python 2 wrote it.
    if (item.empty() || read_number(item, shape.emplace_back()) != item.size())
      malformed("its shape is damaged");
  }
  if (shape.size() > kMaxRank || !is_valid_shape(shape))
    malformed("it has the shape ({}), which no tensor can have", join(shape));
  return shape;
}

/// The header and the elements.
std::pair<std::string_view, std::string_view> parts_of(std::string_view file) {
  if (!file.starts_with(kMagic))
    malformed("it is no .npy or .npz file; it is {}", format::identify(file).description);
  const size_t header_start =
      kLengthPosition + (file.size() > kMagic.size() && file[kMagic.size()] == 1 ? 2 : 4);
  uint32_t header_bytes = 0;
  if (file.size() >= header_start)
    std::memcpy(&header_bytes, &file[kLengthPosition], header_start - kLengthPosition);
  if (file.size() < header_start + header_bytes) malformed("it is truncated");
  return {file.substr(header_start, header_bytes), file.substr(header_start + header_bytes)};
}

}  // namespace

std::string_view elements_of_npy(std::string_view file) { return parts_of(file).second; }

Array read_npy(std::string name, std::string_view file) {
  const auto [text, data] = parts_of(file);
  const Header header(text);
  const std::string_view code = header.text("descr");
  const DType dtype = read_dtype(code);
  const std::vector<int64_t> shape = read_shape(header.list("shape"));
  const std::string order = lower_case(header.text("fortran_order"));
  if (order != "true" && order != "false")
    malformed("its fortran_order is '{}', but must be True or False", order);
  const size_t bytes = Tensor::contiguous(nullptr, dtype, shape).byte_count();
  if (data.size() < bytes)
    malformed("it is truncated: {} of its {} bytes of data are there", data.size(), bytes);
  if (data.substr(bytes).starts_with(kMagic))
    malformed("it holds several arrays, one after another; stack them, or save a file for each");

  Array array = new_array(std::move(name), dtype, shape);
  data.copy(array.tensor.as<char>(), bytes);
  if (code.starts_with('>')) swap_bytes(array.tensor);
  if (order == "false") return array;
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

}  // namespace rushlight::io
