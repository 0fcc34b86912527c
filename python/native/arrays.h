#pragma once

#include <nanobind/nanobind.h>

#include "io/arrays/array.h"
#include "rushlight/runtime.h"

namespace rushlight::python {

/// Borrows the elements of an object with Python's buffer protocol. NumPy's `V2` stands for bfloat16.
class Borrowed {
 public:
  Borrowed(nanobind::handle array, const std::string& name, bool writable);
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  Borrowed() = default;

  /// Returns false where the constructor would throw.
  bool try_borrowing(nanobind::handle array, bool writable);
  const Tensor& tensor() const { return tensor_; }

 private:
  struct Buffer : Py_buffer {
    Buffer() : Py_buffer{} {}
    ~Buffer() { PyBuffer_Release(this); }
  };

  Buffer buffer_;
  Tensor tensor_;
};

/// They share the memory. In them bfloat16 is uint16.
nanobind::list to_numpy(const io::Arrays& arrays);

/// Runs without the GIL. Gives new NumPy arrays, in which bfloat16 is uint16, unless `outputs`
/// is a list of arrays to write to.
nanobind::list run_method(Method& method, const nanobind::list& inputs, const nanobind::object& outputs);

/// For a method that takes samples: it writes to no input, and its results are of no use.
void feed_method(Method& method, const nanobind::list& inputs);

/// The shortest way to call a method whose outputs have fixed shapes, and types that NumPy has.
class QuickCall {
 public:
  explicit QuickCall(Method& method);

  /// The only output, or a list of them. It is None unless there is a plain NumPy array for each input.
  nanobind::object run(const nanobind::tuple& inputs) const;

 private:
  Method& method_;
  nanobind::object array_type_;
  nanobind::object make_empty_;
  /// For each output, its shape and its type.
  std::vector<std::array<nanobind::object, 2>> forms_;
};

}  // namespace rushlight::python
