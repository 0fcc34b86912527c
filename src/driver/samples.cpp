#include "driver/samples.h"

#include <set>

#include "base/text.h"
#include "driver/arrays.h"
#include "host/files.h"

namespace rushlight::driver {
namespace {

using Path = std::filesystem::path;

/// How many samples an array holds: along an axis of their own, or as batches along the input's first axis.
int64_t count_samples(const Tensor& x, const Port& port) {
  if (x.rank == std::ssize(port.shape) + 1) return x.sizes[0];
  const bool is_in_batches =
      x.rank == std::ssize(port.shape) && x.rank > 0 && port.shape[0] > 0 && x.sizes[0] % port.shape[0] == 0;
  return is_in_batches ? x.sizes[0] / port.shape[0] : 1;
}

Tensor pick_sample(Tensor x, const Port& port, int64_t index, int64_t count) {
  if (x.rank == 0) return x;
  x.sizes[0] /= count;
  x.data = x.as<std::byte>() + index * x.sizes[0] * x.strides[0] * size_of(x.dtype);
  if (x.rank == std::ssize(port.shape) + 1) {
    std::shift_left(x.sizes.begin(), x.sizes.end(), 1);
    std::shift_left(x.strides.begin(), x.strides.end(), 1);
    --x.rank;
  }
  return x;
}

void run_arrays(const host::Arrays& given, Method& method) {
  const std::vector<Port>& ports = method.signature().inputs;
  const host::Arrays arrays = in_order_of(ports, given);
  if (arrays.size() != ports.size() || ports.empty())
    fail(ErrorKind::kInput, "it has {} arrays, but the model takes {} inputs ({})", arrays.size(),
         ports.size(), join(ports, ", ", [](const Port& port) { return port.name; }));
  const int64_t count = count_samples(arrays[0].tensor, ports[0]);
  for (size_t i = 0; i < ports.size(); ++i) {
    if (const int64_t own = count_samples(arrays[i].tensor, ports[i]); own != count)
      fail(ErrorKind::kInput, "it has {} samples of '{}', but {} of '{}'", count, ports[0].name, own,
           ports[i].name);
  }
  std::vector<Tensor> sample(ports.size());
  for (int64_t index = 0; index < count; ++index) {
    for (size_t i = 0; i < ports.size(); ++i)
      sample[i] = pick_sample(arrays[i].tensor, ports[i], index, count);
    method.run(sample);
  }
}

/// Together they have an array for each input.
void run_files(const std::vector<Path>& paths, Method& method) {
  const host::Arrays arrays = read_arrays(paths);
  try {
    run_arrays(arrays, method);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", join(paths, " ", [](const Path& path) { return path.string(); }),
         error.what());
  }
}

/// In the order of their names. Hidden ones are what archivers and file managers leave behind.
std::set<Path> files_at(const Path& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return {path};
  std::set<Path> files;
  for (const Path& file : std::filesystem::directory_iterator(path, error)) {
    if ((file.extension() == ".npy" || file.extension() == ".npz") &&
        !file.filename().string().starts_with('.'))
      files.insert(file);
  }
  if (error) fail(ErrorKind::kFailure, "cannot read {}: {}", path.string(), error.message());
  if (files.empty()) fail(ErrorKind::kInput, "the folder {} holds no .npy or .npz files", path.string());
  return files;
}

compiler::Statistics statistics_at(const Path& path, const std::string& method) {
  const Bytes file = host::map_file(path);
  try {
    const compiler::StatisticsByMethod methods = compiler::read_statistics(file.text());
    if (!methods.contains(method)) fail(ErrorKind::kInput, "they have no method '{}'", method);
    return methods.at(method);
  } catch (const Error& error) {
    fail(error.kind(), "cannot use the statistics in {}: {}", path.string(), error.what());
  }
}

}  // namespace

compiler::CalibrationSource open_calibration(const Calibration& calibration, const std::string& method) {
  if (calibration.path.empty()) return {calibration.run_samples};
  if (calibration.run_samples)
    fail(ErrorKind::kInput, "calibration takes a path or a function, and not both");
  if (calibration.path.extension() == ".json") return {.statistics = statistics_at(calibration.path, method)};
  return {open_samples({calibration.path})};
}

compiler::Sampler open_samples(const std::vector<Path>& paths) {
  if (paths.size() != 1) return [paths](Method& method) { run_files(paths, method); };
  return [files = files_at(paths[0])](Method& method) {
    for (const Path& file : files) run_files({file}, method);
  };
}

}  // namespace rushlight::driver
