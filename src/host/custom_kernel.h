#pragma once

#include "kernels/kernel.h"
#include "rushlight/runtime.h"

namespace rushlight::host {

/// A user's function as an entry of the operator table.
class CustomOperator : public kernels::Kernel {
 public:
  CustomOperator(const std::string& users_name, CustomKernel function);
  CustomOperator(const CustomOperator&) = delete;
  CustomOperator& operator=(const CustomOperator&) = delete;

  const CustomKernel& function() const { return function_; }

 private:
  std::string full_name_;
  CustomKernel function_;
};

}  // namespace rushlight::host
