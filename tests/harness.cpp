#include "harness.h"

#include <cstdlib>

#include "backends/cpu/backend.h"
#include "base/half.h"
#include "compiler/write/file.h"
#include "io/arrays/npy.h"
#include "os/files.h"

namespace rushlight::testing {

using namespace ir;  // NOLINT(google-build-using-namespace)

List<float> Random::floats(int64_t count) {
  List<float> numbers(count);
  for (float& number : numbers) number = std::normal_distribution<float>()(engine_);
  return numbers;
}

Example::Example(int seed, FunctionRef<Values(Example&)> build, Precision precision)
    : random(seed), precision_(precision) {
  std::list<Graph> graphs(1);
  Graph& graph = graphs.front();
  graph.name = "forward";
  {
    const Cursor cursor(graph, graph.body, graph.body.nodes.end(),
                        precision != Precision::kFloat32 ? in_precision({}, precision) : nullptr);
    graph.output_count = add_node(kYield, build(*this), {}).inputs.size();
  }
  cpu::lower(graphs, DType::kFloat32, [&](std::string_view, Graph&) { text_ = text_of(graph); });
  program_.emplace(compiler::write_file(graphs));
}

List<float> Example::numbers(int64_t count) {
  return random.floats(count).map(
      [&](float x) { return precision_ == Precision::kBfloat16 ? Bfloat16::from(x).widen() : x; });
}

Value Example::input(const Shape& shape) {
  Graph& graph = Cursor::current().graph;
  const Ints sizes = shape.map([](const Size& size) { return size.example(); });
  inputs_.push_back(Tensor::contiguous(elements_.emplace_back(numbers(product(shape).example())).data(),
                                       DType::kFloat32, sizes));
  graph.input_names.push_back("x" + std::to_string(inputs_.size()));
  graph.input_types.push_back({DType::kFloat32, shape});
  return emit(kInput, {}, graph.input_types.back(), {{Source::kIndex, inputs_.size() - 1}});
}

Value Example::weight(const Shape& shape) {
  return constant(numbers(product(shape).constant()), DType::kFloat32, shape);
}

/// It is the first axis of the next input.
Size Example::varying_size(int64_t low, int64_t high) {
  List<Symbol>& symbols = Cursor::current().graph.symbols;
  symbols.push_back({"n" + std::to_string(symbols.size()), low, high, low + 2, std::ssize(inputs_)});
  return Size(symbols.back());
}

void Example::record(const std::filesystem::path& folder, std::vector<float> expected,
                     float tolerance) const {
  std::filesystem::create_directories(folder);
  program_->save(folder / "model.pte");
  for (size_t i = 0; i < inputs_.size(); ++i)
    os::write_file(folder / fmt::format("input{}.npy", i), io::write_npy(inputs_[i]));
  os::write_file(folder / "expected.npy", io::write_npy(Tensor::contiguous(expected.data(), DType::kFloat32,
                                                                           Ints{std::ssize(expected)})));
  os::write_file(folder / "tolerance", fmt::format("{}", tolerance));
}

std::vector<float> Example::run(std::string_view isa, int threads) const {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("RUSHLIGHT_ISA", std::string(isa).c_str(), 1);
  Model model(*program_, {.threads = threads});
  unsetenv("RUSHLIGHT_ISA");
  // NOLINTEND(concurrency-mt-unsafe)
  std::list<std::vector<float>> outputs;
  model.method().run(inputs_, [&](size_t, Tensor wanted) {
    wanted.data = outputs.emplace_back(wanted.element_count(), NAN).data();
    return wanted;
  });
  std::vector<float> all;
  for (const std::vector<float>& output : outputs) all.insert(all.end(), output.begin(), output.end());
  return all;
}

}  // namespace rushlight::testing
