// Prints the machine's limits, and for each step of a program its time against them.
//
// A step's limit is the longest of three times: its direct arithmetic at the peak, its weights from memory,
// and its other operands through the last cache. So Winograd's method, or a nearer cache, can exceed 100%.

#include <chrono>
#include <iostream>
#include <random>

#include "base/text.h"
#include "base/throw.h"
#include "host/heap.h"
#include "host/model.h"
#include "probe.h"

namespace rushlight::bench {
namespace {

using Clock = std::chrono::steady_clock;

struct Step {
  std::string kernel;
  std::string shapes;
  double limit = 0;
  std::vector<double> seconds;
};

double elements(const Tensor& x) {
  double count = 1;
  for (int axis = 0; axis < x.rank; ++axis)
    count *= x.strides[axis] != 0 ? static_cast<double>(x.sizes[axis]) : 1;
  return count;
}

double products(std::string_view kernel, const kernels::Operands& operands) {
  const Tensor& x = operands.input(0);
  const Tensor& out = operands.output();
  const auto last = [](const Tensor& t, int back = 1) { return static_cast<double>(t.sizes[t.rank - back]); };
  if (kernel.ends_with("matmul")) return elements(out) * last(x);
  if (kernel == "attention") return (elements(x) + elements(out)) * last(operands.input(1), 2);
  if (!kernel.ends_with("conv")) return 0;
  const auto pixels = [](const Tensor& t) { return elements(t) / static_cast<double>(t.sizes[1]); };
  if (kernel == "expanded_conv") {
    const double projection = operands.optional(5) != nullptr ? elements(operands.input(5)) : 0;
    // A first layer with a window is taken to be a stem, which has the stride.
    const Tensor& first = operands.input(1);
    return pixels(first.sizes[2] * first.sizes[3] == 1 ? x : out) * elements(first) +
           pixels(out) * (elements(operands.input(3)) + projection);
  }
  // Packed weights are padded to whole panels.
  const Tensor& weight = operands.input(1);
  const int64_t filters = weight.sizes[0] * (weight.rank > x.rank ? weight.sizes[1] * kernels::kPanel : 1);
  return elements(out) * elements(weight) / static_cast<double>(filters);
}

class Timer final : public runtime::Tracer {
 public:
  Timer(const plan::Plan& plan, const Limits& limits) : plan_(plan), limits_(limits) {}

  void before(uint32_t /*step*/) override { start_ = Clock::now(); }

  void after(uint32_t index, const kernels::Operands& operands) override {
    Step& step = steps[index];
    step.seconds.push_back(std::chrono::duration<double>(Clock::now() - start_).count());
    if (!step.kernel.empty()) return;
    const plan::Kernel& action = *plan_.steps()->Get(index)->action_as_Kernel();
    step.kernel = action.name()->str();
    const Tensor& out = operands.output();
    double bytes[] = {elements(out) * size_of(out.dtype), 0};
    for (size_t i = 0; i < operands.inputs.size(); ++i) {
      const Tensor* x = operands.inputs[i];
      if (x == nullptr) continue;
      // A gather reads only what it gives.
      const double count = step.kernel == "gather" ? std::min(elements(*x), elements(out)) : elements(*x);
      bytes[format::buffer_of(plan_, action.inputs()->Get(i)).region() == plan::Region::Constant] +=
          count * size_of(x->dtype);
      if (i < 2) step.shapes += join(x->shape(), "x") + " ";
    }
    step.shapes += "-> " + join(out.shape(), "x");
    const double peak =
        step.kernel.starts_with("integer") ? limits_.integer_operations : limits_.float_operations;
    const double operations = operands.inputs.empty() ? 0 : 2 * products(step.kernel, operands);
    step.limit =
        std::max({operations / peak, bytes[0] / limits_.cache_bytes, bytes[1] / limits_.memory_bytes});
  }

  std::map<uint32_t, Step> steps;

 private:
  const plan::Plan& plan_;
  Limits limits_;
  Clock::time_point start_;
};

/// Steps of one kernel and shape share a row. Each counts with its median time.
void print(std::map<uint32_t, Step>& steps) {
  struct Row {
    std::string name;
    int count = 0;
    double seconds = 0;
    double limit = 0;
  };
  std::vector<Row> rows;
  Row all{"all"};
  for (auto& [index, step] : steps) {
    std::ranges::sort(step.seconds);
    const std::string name = step.kernel + " " + step.shapes;
    const auto found = std::ranges::find(rows, name, &Row::name);
    for (Row* row : {found != rows.end() ? &*found : &rows.emplace_back(Row{name}), &all})
      *row = {row->name, row->count + 1, row->seconds + step.seconds[step.seconds.size() / 2],
              row->limit + step.limit};
  }
  rows.push_back(all);
  fmt::print("steps      µs   limit\n");
  for (const Row& row : rows)
    fmt::print("{:5} {:7.0f} {:6.0f}%  {}\n", row.count, row.seconds * 1e6, 100 * row.limit / row.seconds,
               row.name);
}

void profile(Model::Instance& model, const Limits& limits) {
  std::mt19937 random;  // NOLINT(cert-msc51-cpp): every run should see the same inputs.
  std::vector<host::Allocation> memory;
  std::vector<Tensor> inputs;
  Method& method = model.methods[0];
  for (const Port& port : method.signature().inputs) {
    Tensor& x = inputs.emplace_back(Tensor::contiguous(nullptr, port.dtype, port.shape));
    x.data = memory.emplace_back(x.byte_count()).data();
    std::fill_n(x.as<char>(), x.byte_count(), 0);
    if (x.dtype == DType::kFloat32)
      std::generate_n(x.as<float>(), x.element_count(),
                      [&] { return std::normal_distribution<float>()(random); });
  }
  Timer timer(model.program.contents().container.plan(0), limits);
  model.environment.tracer = &timer;
  for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) method.run(inputs);
  print(timer.steps);
}

}  // namespace
}  // namespace rushlight::bench

int main(int argc, char** argv) try {
  using namespace rushlight;  // NOLINT(google-build-using-namespace)
  if (argc < 2) {
    std::cerr << "usage: steps THREADS [model.pte ...]\n";
    return 2;
  }
  const int threads = std::stoi(argv[1]);
  const host::Isa& isa = host::isa_from_environment();
  if (isa.tuned == nullptr) unsupported("the generic kernels have no limit to be near");
  const bench::Limits limits = bench::probe(*isa.tuned, *std::make_unique<host::ThreadPool>(threads));
  fmt::print(
      "{}, {} threads: {:.0f} GFLOP/s, {:.0f} GOP/s in int8, {:.0f} GB/s from memory, {:.0f} GB/s in cache\n",
      isa.name, threads, limits.float_operations / 1e9, limits.integer_operations / 1e9,
      limits.memory_bytes / 1e9, limits.cache_bytes / 1e9);
  for (const char* path : std::span(argv + 2, argv + argc)) {
    Model::Instance model(Program(path), {.threads = threads});
    bench::profile(model, limits);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
