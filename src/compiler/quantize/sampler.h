#pragma once

// Samples come from a function of the user's that calls a method with each, so Python can bind arguments.

#include <functional>

#include "base/function_ref.h"
#include "io/arrays/array.h"
#include "ir/graph.h"
#include "kernels/copy.h"
#include "rushlight/runtime.h"

namespace rushlight::compiler {

using Sampler = std::function<void(Method&)>;

/// Gives the sampler a method that calls `run` with a copy of each sample. `role` is for messages. Throws
/// unless there is a sample.
void take_samples(const Sampler& sampler, const Signature& signature, std::string_view role,
                  FunctionRef<io::Arrays(const io::Arrays& inputs)> run);

/// The elements in row-major order, as `dtype`, which `T` must hold. A step's `call` lends its threads.
template <class T>
std::vector<T> numbers_of(const Tensor& x, DType dtype, const kernels::Call& call = {{}, nullptr, nullptr}) {
  std::vector<T> numbers(x.element_count());
  if (!numbers.empty()) kernels::copy(call, x, Tensor::contiguous(numbers.data(), dtype, x.shape()));
  return numbers;
}

/// Floats become noise, the same on every call. Integers become zero, the one value that is safe as an index.
void fill_with_noise(const io::Arrays& arrays);

/// Gives one sample of noise, in the method's example sizes.
Sampler invent_examples(const ir::Graph& method);

}  // namespace rushlight::compiler
