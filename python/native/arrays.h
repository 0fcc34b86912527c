#pragma once

#include <nanobind/nanobind.h>

#include "rushlight/runtime.h"

namespace rushlight::python {

/// Borrows the elements of an object with Python's buffer protocol. NumPy's `V2` stands for bfloat16.
class Borrowed {
 public:
  Borrowed(nanobind::handle array, const std::string& name, bool writable);
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  const Tensor& tensor() const { return tensor_; }

 private:
  struct Buffer : Py_buffer {
    Buffer() : Py_buffer{} {}
    ~Buffer() { PyBuffer_Release(this); }
  };

  Buffer buffer_;
  Tensor tensor_;
};

/// Runs without the interpreter's lock. Gives new NumPy arrays, in which bfloat16 is uint16, unless `outputs`
/// is a list of arrays to write to.
nanobind::list run_method(Method& method, const nanobind::list& inputs, const nanobind::object& outputs);

}  // namespace rushlight::python
