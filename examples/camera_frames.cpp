// Classifies RGB frames from the standard input, whose rows are padded as a camera's are.
//
// The model takes bytes as [1, height, width, 3], and starts like this:
//
//   x = (frame.permute(0, 3, 1, 2).float() / 255 - mean) / std
//
// The compiler moves all of that into the first convolution, so the app makes no float copy.

#include <rushlight/runtime.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: camera_frames model.pte BYTES_PER_ROW < frames\n";
    return 2;
  }
  rushlight::Model model{rushlight::Program(argv[1])};
  rushlight::Method& classify = model.method();
  const std::vector<int64_t>& shape = classify.signature().inputs.at(0).shape;
  const int64_t row_bytes = std::stoll(argv[2]);
  if (shape.size() != 4 || shape[0] != 1 || shape[1] < 1 || shape[3] != 3 || row_bytes < 3 * shape[2])
    throw std::invalid_argument("the model must take [1, height, width, 3], and a row must hold that width");

  std::vector<char> pixels(shape[1] * row_bytes);
  rushlight::Tensor frame = rushlight::Tensor::contiguous(pixels.data(), rushlight::DType::kUint8, shape);
  frame.strides[1] = row_bytes;
  while (std::cin.read(pixels.data(), std::ssize(pixels))) {
    const rushlight::Tensor scores = classify.run({&frame, 1})[0];
    const float* best = std::max_element(scores.as<float>(), scores.as<float>() + scores.element_count());
    std::cout << "class " << best - scores.as<float>() << ", score " << *best << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
