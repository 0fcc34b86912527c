// What `--device` starts on the device. In its folder it reads model.pte, data0.ptd ... and input0.npy ...,
// and writes output0.npy ... or, for any other action than `run`, a file named report.

#include <iostream>

#include "base/paths.h"
#include "base/throw.h"
#include "host/program.h"
#include "io/arrays/npy.h"
#include "measure/timing.h"
#include "os/files.h"

namespace rushlight {
namespace {

std::vector<std::filesystem::path> numbered(std::string_view stem, std::string_view extension) {
  std::vector<std::filesystem::path> paths;
  for (std::string next;
       std::filesystem::exists(next = fmt::format("{}{}{}", stem, paths.size(), extension));)
    paths.emplace_back(next);
  return paths;
}

void run(std::string_view action, std::string_view name, int threads, double seconds) {
  std::vector<io::Array> arrays;
  for (const std::filesystem::path& path : numbered("input", ".npy"))
    arrays.push_back(io::read_npy(to_utf8(path), os::map_file(path).text()));
  const std::vector<Tensor> inputs = io::tensors_of(arrays);
  const measure::Stopwatch loading;
  const Program program("model.pte", numbered("data", ".ptd"));
  if (action == "record")
    return os::write_file("report", measure::record_runs(program, {.threads = threads},
                                                         host::find_method(program, name), inputs, seconds)
                                        .recording);
  Model model(program, {.threads = threads});
  if (action == "check") return os::write_file("report", model.check());
  Method& method = model.method(name);
  if (action != "run")
    return os::write_file("report", measure::time_runs(model, method, inputs, loading.milliseconds(), seconds,
                                                       action == "bench-json"));
  for (int number = 0; const Tensor& result : method.run(inputs))
    os::write_file(fmt::format("output{}.npy", number++), io::write_npy(result));
}

}  // namespace
}  // namespace rushlight

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: rushlight-runner run|check|record|bench|bench-json METHOD THREADS SECONDS\n";
    return 2;
  }
  rushlight::run(argv[1], argv[2], std::stoi(argv[3]), std::stod(argv[4]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
