#pragma once

#include <random>

#include "base/function_ref.h"
#include "ir/ops.h"
#include "rushlight/runtime.h"

namespace rushlight::testing {

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(engine_); }
  bool flip() { return between(0, 1) == 1; }
  ir::List<float> floats(int64_t count);

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937 engine_;
};

/// A small model over random float32 tensors, built straight from primitives. With the precision bfloat16,
/// that type holds all their numbers.
class Example {
 public:
  Example(int seed, FunctionRef<ir::Values(Example&)> build, ir::Precision precision = {});

  /// For use while the model is being built.
  ir::Value input(const ir::Shape& shape);
  ir::Value weight(const ir::Shape& shape);
  ir::Size varying_size(int64_t low, int64_t high);

  const Program& program() const { return *program_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  /// The graph as it was compiled.
  const std::string& text() const { return text_; }

  /// All elements of all outputs, which must be float32.
  std::vector<float> run(std::string_view isa, int threads) const;

  /// Writes a case for `devices/replay.cpp`.
  void record(const std::filesystem::path& folder, std::vector<float> expected, float tolerance) const;

  Random random;

 private:
  ir::List<float> numbers(int64_t count);

  ir::Precision precision_;
  /// Each has an allocation of its exact size, so that the sanitizer sees a read past its end.
  std::list<ir::List<float>> elements_;
  std::vector<Tensor> inputs_;
  std::optional<Program> program_;
  std::string text_;
};

}  // namespace rushlight::testing
