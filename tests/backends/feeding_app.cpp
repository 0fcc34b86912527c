// An ExecuTorch app that feeds a method's result straight back to it, and then a copy of that result.

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <iostream>

namespace et = executorch::extension;

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  et::Module module(argv[1]);
  const auto first = module.forward(et::make_tensor_ptr(std::vector<float>(64, 1)));
  if (!first.ok()) return 1;
  const executorch::aten::Tensor& result = first->front().toTensor();
  const et::TensorPtr copy = et::clone_tensor_ptr(result);
  for (const executorch::aten::Tensor& x : {result, *copy}) {
    const auto next = module.forward(x);
    std::cout << (next.ok() ? std::to_string(next->front().toTensor().const_data_ptr<float>()[0]) : "refused")
              << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
