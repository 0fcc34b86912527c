#include "driver/samples.h"

#include <set>

#include "base/letter_case.h"
#include "base/paths.h"
#include "base/text.h"
#include "io/archives/npz.h"
#include "os/files.h"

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

void run_arrays(const io::Arrays& arrays, Method& method) {
  const std::vector<Port>& ports = method.signature().inputs;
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
  const io::Arrays arrays = io::read_inputs(method.signature().inputs, paths);
  try {
    run_arrays(arrays, method);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", join(paths, " ", [](const Path& path) { return to_utf8(path); }),
         error.what());
  }
}

/// What archivers, file managers and people leave beside samples, and is surely none.
bool is_litter(const Path& path, bool is_folder) {
  constexpr std::string_view kStems[] = {"thumbs", "desktop", "readme", "license", "licence"};
  constexpr std::string_view kEndings[] = {".md", ".pt2", ".pte", ".ptd"};
  if (to_utf8(path.filename()).starts_with('.') || path.filename() == "__MACOSX") return true;
  return !is_folder && (std::ranges::count(kStems, lower_case(to_utf8(path.stem()))) > 0 ||
                        std::ranges::count(kEndings, ending_of(path)) > 0);
}

/// `visited` holds the folders, since links may lead to one twice.
void find_samples(const Path& folder, std::set<Path>& visited, std::set<Path>& files) {
  std::error_code error;
  if (!visited.insert(canonical(folder, error)).second) return;
  for (const Path& path : std::filesystem::directory_iterator(folder, error)) {
    std::error_code reported_by_the_read;
    const bool is_folder = is_directory(path, reported_by_the_read);
    if (!is_folder && (ending_of(path) == ".npy" || ending_of(path) == ".npz")) {
      // macOS keeps each file's attributes under such a name.
      if (!to_utf8(path.filename()).starts_with("._")) files.insert(path);
    } else if (!is_litter(path, is_folder)) {
      if (!is_folder)
        fail(ErrorKind::kInput,
             "{} is no .npy or .npz file, so it would be left out of the samples; convert it, or move it out "
             "of the folder",
             to_utf8(path));
      find_samples(path, visited, files);
    }
  }
  if (error) fail(ErrorKind::kFailure, "cannot read {}: {}", to_utf8(folder), error.message());
}

compiler::Statistics statistics_at(const Path& path, const std::string& method) try {
  const compiler::StatisticsByMethod methods = compiler::read_statistics(os::read_text(path));
  if (!methods.contains(method)) fail(ErrorKind::kInput, "they have no method '{}'", method);
  return methods.at(method);
} catch (const Error& error) {
  fail(error.kind(), "cannot use the statistics in {}: {}", to_utf8(path), error.what());
}

}  // namespace

compiler::CalibrationSource open_calibration(const Calibration& calibration, const std::string& method) {
  if (calibration.path.empty()) return {calibration.run_samples};
  if (calibration.run_samples)
    fail(ErrorKind::kInput, "calibration takes a path or a function, and not both");
  if (ending_of(calibration.path) == ".json") return {.statistics = statistics_at(calibration.path, method)};
  return {open_samples({calibration.path})};
}

std::vector<Path> files_at(const std::vector<Path>& paths) {
  std::vector<Path> all;
  for (const Path& path : paths) {
    std::error_code reported_by_the_read;
    std::set<Path> visited;
    std::set<Path> files;
    if (is_directory(path, reported_by_the_read)) {
      find_samples(path, visited, files);
    } else {
      files.insert(path);
    }
    if (files.empty()) fail(ErrorKind::kInput, "the folder {} holds no .npy or .npz files", to_utf8(path));
    all.insert(all.end(), files.begin(), files.end());
  }
  return all;
}

compiler::Sampler open_samples(const std::vector<Path>& paths) {
  if (paths.size() != 1) return [paths](Method& method) { run_files(paths, method); };
  return [files = files_at(paths)](Method& method) {
    for (const Path& file : files) run_files({file}, method);
  };
}

}  // namespace rushlight::driver
