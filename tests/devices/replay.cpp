// Runs recorded cases with the best kernels of a CPU that cannot run the compiler, and prints their name.
//
// A case is a folder with model.pte, input0.npy ..., expected.npy, which has all outputs in a row as float32,
// and a file `tolerance`, which is relative to the largest of those.
//
// With `--every-row` before the cases, it also fails if a row of the table of microkernels is never called.

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

#include "base/paths.h"
#include "base/throw.h"
#include "host/model.h"
#include "io/arrays/npy.h"
#include "kernels/row_watcher.h"
#include "os/files.h"
#include "rushlight/runtime.h"

namespace rushlight {
namespace {

namespace fs = std::filesystem;

io::Array read(const fs::path& path) { return io::read_npy(to_utf8(path), os::map_file(path).text()); }

std::vector<float> run(const fs::path& folder, int threads) {
  Model model(Program(folder / "model.pte"), {.threads = threads});
  std::vector<io::Array> inputs;
  while (inputs.size() < model.method().signature().inputs.size())
    inputs.push_back(read(folder / fmt::format("input{}.npy", inputs.size())));
  std::vector<float> all;
  for (const Tensor& x : model.method().run(io::tensors_of(inputs)))
    all.insert(all.end(), x.as<float>(), x.as<float>() + x.element_count());
  return all;
}

/// Empty if there is nothing wrong.
std::string fault_of(const fs::path& folder) {
  const io::Array expected = read(folder / "expected.npy");
  const std::span wanted(expected.tensor.as<float>(), expected.tensor.element_count());
  float tolerance = 0;
  std::ifstream(folder / "tolerance") >> tolerance;
  float largest = 1;
  for (const float number : wanted) largest = std::max(largest, std::abs(number));

  const std::vector<float> got = run(folder, 1);
  if (got.size() != wanted.size()) return "the sizes differ";
  for (size_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got[i] - wanted[i]) <= tolerance * largest))
      return fmt::format("{} at {}, for {}", got[i], i, wanted[i]);
  }
  return got == run(folder, 2) ? "" : "two threads give other results";
}

}  // namespace
}  // namespace rushlight

int main(int argc, char** argv) try {
  const bool wants_every_row = argc > 1 && argv[1] == std::string_view("--every-row");
  const rushlight::host::Isa& isa = rushlight::host::isa_from_environment();
  std::set<std::string> called;
  bool passes = true;
  for (const char* folder : std::span(argv + (wants_every_row ? 2 : 1), argv + argc)) {
    const rushlight::testing::RowWatcher watcher(isa, called);
    const std::string fault = rushlight::fault_of(folder);
    if (!fault.empty()) std::cerr << folder << ": " << fault << '\n';
    passes = passes && fault.empty();
  }
  for (const rushlight::kernels::MicrokernelRow& row : isa.usable) {
    const std::string name = rushlight::testing::describe(row);
    if (!wants_every_row || called.contains(name)) continue;
    std::cerr << "no case calls " << name << '\n';
    passes = false;
  }
  std::cout << isa.name << '\n';
  return passes ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
