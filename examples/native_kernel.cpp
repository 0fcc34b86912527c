// Runs a program whose custom operator is a kernel in C++. `custom_operator.py` writes the program.

#include <cmath>
#include <iostream>

#include "rushlight/runtime.h"

namespace {

void snake(const rushlight::KernelCall& call) {
  const auto* x = call.input(0).as<float>();
  auto* y = call.output(0).as<float>();
  const auto frequency = static_cast<float>(call.reals("frequency")[0]);
  call.parallel_for(call.output(0).element_count(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float wave = std::sin(frequency * x[i]);
      y[i] = x[i] + wave * wave / frequency;
    }
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: native_kernel snake.pte\n";
    return 2;
  }
  try {
    rushlight::Model model(rushlight::Program(argv[1]), {.kernels = {{"snake", snake}}});
    std::array<float, 4> x = {-1, 0, 1, 2};
    const std::array<int64_t, 1> shape = {4};
    const std::array inputs = {rushlight::Tensor::contiguous(x.data(), rushlight::DType::kFloat32, shape)};
    const rushlight::Tensor y = model.method().run(inputs)[0];
    for (int64_t i = 0; i < y.element_count(); ++i) std::cout << y.as<float>()[i] << '\n';
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
