#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "base/dtype.h"
#include "base/throw.h"
#include "lock.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;

/// `code` is in the syntax of Python's `struct` module.
std::optional<DType> dtype_of(std::string_view code, int64_t bytes) {
  if (code.starts_with('=') || code.starts_with('<')) code.remove_prefix(1);
  if (code == "2x") return DType::kBfloat16;
  constexpr std::string_view kLettersByCategory[] = {"?", "bhilq", "efd", ""};
  for (const DTypeInfo& type : kDTypes) {
    const bool is_unsigned = type.category == Category::kInteger && !type.is_signed;
    const std::string_view letters =
        is_unsigned ? "BHILQ" : kLettersByCategory[static_cast<int>(type.category)];
    const bool fits = type.category == Category::kComplex
                          ? code == "Zf"
                          : code.size() == 1 && letters.find(code) != std::string_view::npos;
    if (fits && type.bytes == bytes) return type.dtype;
  }
  return std::nullopt;
}

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  constexpr Code kByCategory[] = {Code::Bool, Code::Int, Code::Float, Code::Complex};
  const DTypeInfo type = info_of(dtype);
  const bool is_unsigned =
      dtype == DType::kBfloat16 || (type.category == Category::kInteger && !type.is_signed);
  return {static_cast<uint8_t>(is_unsigned ? Code::UInt : kByCategory[static_cast<int>(type.category)]),
          static_cast<uint8_t>(8 * type.bytes), 1};
}

nb::object to_numpy(const io::Array& array) {
  const Tensor& x = array.tensor;
  std::array<size_t, kMaxRank> shape{};
  std::ranges::copy(x.shape(), shape.begin());
  const nb::capsule owner(new Bytes(array.memory),
                          [](void* owned) noexcept { delete static_cast<Bytes*>(owned); });
  return nb::ndarray<nb::numpy>(x.data, x.rank, shape.data(), owner, nullptr, dlpack_type(x.dtype))
      .cast(nb::rv_policy::reference);
}

}  // namespace

bool Borrowed::try_borrowing(nb::handle array, bool writable) {
  if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const std::optional<DType> dtype = dtype_of(buffer_.format, buffer_.itemsize);
  if (!dtype || (writable && buffer_.readonly != 0) || buffer_.ndim > kMaxRank) return false;
  tensor_.data = buffer_.buf;
  tensor_.dtype = *dtype;
  tensor_.rank = buffer_.ndim;
  for (int axis = 0; axis < tensor_.rank; ++axis) {
    tensor_.sizes[axis] = buffer_.shape[axis];
    tensor_.strides[axis] = buffer_.strides[axis] / buffer_.itemsize;
    if (buffer_.shape[axis] > 1 && buffer_.strides[axis] % buffer_.itemsize != 0) return false;
  }
  return true;
}

Borrowed::Borrowed(nb::handle array, const std::string& name, bool writable) {
  if (try_borrowing(array, writable)) return;
  if (buffer_.obj == nullptr || !dtype_of(buffer_.format, buffer_.itemsize))
    fail(ErrorKind::kInput, "'{}' has the type {}, which no model takes", name,
         nb::str("{}").format(array.attr("dtype")).c_str());
  if (writable && buffer_.readonly != 0)
    fail(ErrorKind::kInput, "the model writes to '{}', but that array is read-only", name);
  if (buffer_.ndim > kMaxRank)
    fail(ErrorKind::kInput, "'{}' has {} axes, and the most is {}", name, buffer_.ndim, kMaxRank);
  fail(ErrorKind::kInput, "the strides of '{}' are not whole elements; pass a copy", name);
}

QuickCall::QuickCall(Method& method) : method_(method) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  array_type_ = numpy.attr("ndarray");
  make_empty_ = numpy.attr("empty");
  for (const Port& port : method.signature().outputs)
    forms_.push_back(
        {nb::tuple(nb::cast(port.shape)), numpy.attr("dtype")(std::string(name_of(port.dtype)))});
}

nb::object QuickCall::run(const nb::tuple& inputs) const {
  const std::vector<Port>& ports = method_.signature().inputs;
  if (inputs.size() != ports.size()) return nb::none();
  std::vector<Borrowed> borrowed(ports.size() + forms_.size());
  std::vector<Tensor> tensors;
  tensors.reserve(borrowed.size());
  const auto borrow = [&](nb::handle array, bool writable) {
    Borrowed& next = borrowed[tensors.size()];
    const bool is_usable = array.type().is(array_type_) && next.try_borrowing(array, writable);
    tensors.push_back(next.tensor());
    return is_usable;
  };
  for (const nb::handle array : inputs) {
    if (!borrow(array, ports[tensors.size()].mutated)) return nb::none();
  }
  nb::object results = forms_.size() == 1 ? nb::object() : nb::list();
  for (const auto& [shape, dtype] : forms_) {
    const nb::object array = make_empty_(shape, dtype);
    if (!borrow(array, true)) return nb::none();
    if (forms_.size() == 1) {
      results = array;
    } else {
      nb::borrow<nb::list>(results).append(array);
    }
  }
  {
    const ReleaseGil release;
    method_.run(std::span(tensors).first(ports.size()),
                std::span<const Tensor>(tensors).subspan(ports.size()));
  }
  return results;
}

nb::list run_method(Method& method, const nb::list& inputs, const nb::object& outputs) {
  const Signature& signature = method.signature();
  std::deque<Borrowed> borrowed;
  const auto borrow = [&](nb::handle arrays, const std::vector<Port>& ports, bool writable) {
    std::vector<Tensor> tensors;
    for (const nb::handle array : arrays) {
      const Port& port = ports.at(tensors.size());
      tensors.push_back(borrowed.emplace_back(array, port.name, writable || port.mutated).tensor());
    }
    return tensors;
  };
  const std::vector<Tensor> given = borrow(inputs, signature.inputs, false);
  if (!outputs.is_none()) {
    const std::vector<Tensor> destinations = borrow(outputs, signature.outputs, true);
    {
      const ReleaseGil release;
      method.run(given, destinations);
    }
    return {};
  }

  io::Arrays results(signature.outputs.size());
  {
    const ReleaseGil release;
    method.run(given, [&](size_t index, const Tensor& wanted) {
      return (results[index] = io::new_array("", wanted.dtype, wanted.shape())).tensor;
    });
  }
  return to_numpy(results);
}

void feed_method(Method& method, const nb::list& inputs) {
  std::deque<Borrowed> borrowed;
  std::vector<Tensor> tensors;
  for (const nb::handle array : inputs)
    tensors.push_back(
        borrowed.emplace_back(array, method.signature().inputs.at(tensors.size()).name, false).tensor());
  const ReleaseGil release;
  method.run(tensors);
}

nb::list to_numpy(const io::Arrays& arrays) {
  nb::list all;
  for (const io::Array& array : arrays) all.append(to_numpy(array));
  return all;
}

}  // namespace rushlight::python
