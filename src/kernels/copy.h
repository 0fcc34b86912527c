#pragma once

#include "kernels/kernel.h"

namespace rushlight::kernels {

/// Copies between tensors of one shape and any strides and types, on the call's threads.
void copy(const Call& call, const Tensor& from, const Tensor& to);

}  // namespace rushlight::kernels
