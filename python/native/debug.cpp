#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "debug/compare.h"
#include "debug/inspect.h"
#include "debug/profile.h"
#include "debug/tune.h"
#include "driver/samples.h"
#include "host/copies.h"
#include "lock.h"
#include "os/console.h"
#include "os/files.h"
#include "parts.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;

struct Step {
  std::optional<os::Heading> heading;
};

compiler::Sampler read_samples(nb::handle given) {
  const Calibration samples = read_calibration(given);
  return samples.path.empty() ? samples.run_samples : driver::open_samples({samples.path});
}

/// `inputs` are None, or samples of which the first counts.
debug::Report profile(const Program& program, nb::handle inputs, const debug::Options& common,
                      const Path& recording, const Path& trace) {
  const compiler::Sampler samples = read_samples(inputs);
  const ReleaseGil release;
  const os::Inputs files(program.contents().inputs);
  const Signature& signature = program.methods()[host::find_method(program, common.method)];
  debug::ProfileOptions options{common, {}, trace};
  if (!recording.empty()) options.recording = os::map_file(recording);
  std::optional<io::Arrays> first;
  if (samples) {
    compiler::take_samples(samples, signature, "profile", [&](const io::Arrays& sample) {
      if (!first) first = host::as_inputs_of(signature, sample);
      return io::Arrays();
    });
  }
  if (!first) first = options.recording ? io::Arrays() : debug::invent_inputs(signature);
  return debug::profile(program, *first, options);
}

/// The function gets a list for each sample, of its outputs.
debug::Metric read_metric(nb::handle name, nb::handle function) {
  return {nb::cast<std::string>(name), [function](const std::vector<io::Arrays>& outputs) {
            const AcquireGil acquire;
            nb::list samples;
            for (const io::Arrays& sample : outputs) samples.append(to_numpy(sample));
            return nb::cast<double>(function(samples));
          }};
}

std::vector<debug::Metric> read_metrics(nb::handle labels, const nb::dict& functions) {
  std::vector<debug::Metric> metrics;
  if (!labels.is_none())
    metrics = debug::accuracies(io::copy_array("", Borrowed(labels, "labels", false).tensor()));
  for (const auto& [name, function] : functions) metrics.push_back(read_metric(name, function));
  return metrics;
}

/// `given` is a `_tune._Options`.
std::pair<Program, debug::Report> tune(const nb::list& files, nb::handle compiling, nb::handle inputs,
                                       nb::handle given) {
  const MethodSource source = read_sources(files).at(0);
  const CompileOptions common = read_options(compiling);
  const compiler::Sampler samples = read_samples(inputs);
  debug::TuneOptions options{
      .metrics = read_metrics(given.attr("labels"), nb::cast<nb::dict>(given.attr("metrics")))};
  read(given, "formats", options.formats);
  read(given, "least_cosine", options.least_cosine);
  read(given, "most_drop", options.most_drop);
  read(given, "device", options.device);
  read(given, "runner", options.runner);
  read(given, "threads", options.threads);
  read(given, "seconds", options.seconds);
  read(given, "in_float", options.in_float);
  const ReleaseGil release;
  debug::Tuned tuned = debug::tune(source, common, samples, options);
  return {std::move(tuned.program), std::move(tuned.report)};
}

debug::Report compare(const Program& program, const Program& reference, nb::handle inputs,
                      const debug::Options& common, double least_db, nb::handle labels,
                      const nb::dict& metrics, const Path& values) {
  const compiler::Sampler samples = read_samples(inputs);
  const debug::CompareOptions options{common, least_db, read_metrics(labels, metrics), values};
  const ReleaseGil release;
  const os::Inputs ours(program.contents().inputs);
  const os::Inputs theirs(reference.contents().inputs);
  return debug::compare(program, reference, samples, options);
}

}  // namespace

void bind_debugging(nb::module_& module) {
  nb::class_<debug::Options>(module, "DebugOptions")
      .def("__init__", [](debug::Options* options, const std::string& name, const std::string& method,
                          int threads, double seconds, const Path& html, const Path& graph) {
        new (options) debug::Options{name, method, threads, "", seconds, html, graph};
      });
  nb::class_<debug::Report>(module, "Report")
      .def("text", &debug::Report::text)
      .def("json", [](const debug::Report& report) { return report.json.text(); });
  const nb::arg any;
  module.def("refuse_overwriting", [](const std::vector<Path>& written, const std::vector<Path>& read) {
    if (!written.empty()) os::refuse_overwriting(written, driver::files_at(read));
  });
  module.def("open_any", debug::open_any, WithoutGil());
  module.def(
      "inspect",
      [](const Program& program, const debug::Options& options, const Path& extract) {
        return debug::inspect(program, {options, extract});
      },
      WithoutGil());
  module.def(
      "inspect_file",
      [](const Path& path, const std::vector<Path>& data, const debug::Options& options,
         const Path& extract) {
        return debug::inspect(path, data, {options, extract});
      },
      WithoutGil());
  module.def("profile", profile, any, nb::arg().none(), any, any, any);
  module.def("tune", tune);
  nb::class_<Step>(module, "Heading")
      .def("__init__", [](Step* step, const std::string& text) { (new (step) Step)->heading.emplace(text); })
      .def("close", [](Step& step) { step.heading.reset(); });
  module.def("compare", compare, any, any, any, any, any, nb::arg().none(), any, any);
}

}  // namespace rushlight::python
