// An ordinary ExecuTorch app. Nothing here names Rushlight: linking `rushlight::executorch` lets it run our
// files.

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <cmath>
#include <iostream>

using executorch::extension::Module;

/// Calls each method in turn on sin(0), sin(1) and so on, and prints its first output on a line.
int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: executorch_app model.pte [weights.ptd] METHOD...\n";
    return 2;
  }
  char** methods = argv + (std::string_view(argv[2]).ends_with(".ptd") ? 3 : 2);
  Module module(argv[1], std::vector<std::string>(argv + 2, methods), Module::LoadMode::Mmap);
  for (const std::string& method : std::vector<std::string>(methods, argv + argc)) {
    const auto meta = module.method_meta(method);
    if (!meta.ok()) return 1;
    const auto input = meta->input_tensor_meta(0);
    std::vector<float> numbers(input->nbytes() / sizeof(float));
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::sin(static_cast<float>(i));
    const auto x =
        executorch::extension::from_blob(numbers.data(), {input->sizes().begin(), input->sizes().end()});

    const auto outputs = module.execute(method, x);
    if (!outputs.ok()) return 1;
    const executorch::aten::Tensor& y = outputs->front().toTensor();
    for (ssize_t i = 0; i < y.numel(); ++i) std::cout << y.const_data_ptr<float>()[i] << ' ';
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
