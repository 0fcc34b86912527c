#include "cli/commands.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/letter_case.h"
#include "base/paths.h"
#include "base/throw.h"
#include "debug/compare.h"
#include "debug/device.h"
#include "debug/inspect.h"
#include "debug/profile.h"
#include "debug/tune.h"
#include "debug/value_keeper.h"
#include "driver/samples.h"
#include "host/partitions.h"
#include "io/archives/npz.h"
#include "kernels/strided_span.h"
#include "measure/timing.h"
#include "os/console.h"
#include "os/files.h"

namespace rushlight::cli {
namespace {

using io::Array;

void refuse_overwriting(const Request& request, const std::string& output = {}) {
  std::vector<std::filesystem::path> read = request.inputs;
  read.insert(read.end(), {request.calibration, request.check_inputs, request.check_outputs});
  read = driver::files_at(read);
  read.insert(read.end(),
              {request.model, request.reference, request.recording, request.labels, request.runner});
  read.insert(read.end(), request.data.begin(), request.data.end());
  for (const auto& [op, shader] : request.shaders) read.push_back(Shader::parse(shader).path);
  os::refuse_overwriting({output, host::is_bare(output) ? output + ".json" : "", request.statistics,
                          request.html, request.graph, request.trace, request.values},
                         read);
  // The file of weights may be an input, since it is only added to.
  os::refuse_overwriting({request.save_data, request.statistics}, {});
}

const Signature& method_of(const Request& request, const Program& program) {
  return program.methods()[host::find_method(program, request.method)];
}

io::Arrays read_inputs(const Request& request, const Signature& signature) {
  return io::read_inputs(signature.inputs, request.inputs);
}

io::Arrays inputs_to_time(const Request& request, const Signature& signature) {
  return request.inputs.empty() ? debug::invent_inputs(signature) : read_inputs(request, signature);
}

debug::Options options_of(const Request& request) {
  refuse_overwriting(request);
  return {to_utf8(to_path(request.model).filename()),
          request.method,
          request.running.threads,
          request.running.gpu,
          request.seconds,
          request.html,
          request.graph};
}

debug::Device device_of(const Request& request) {
  return {request.device, request.runner,          request.data,
          request.method, request.running.threads, request.seconds};
}

std::string output_of(const Request& request) {
  std::filesystem::path beside = request.model;
  beside.replace_extension(ending_of(beside) == ".pte" ? ".rushlight.pte" : ".pte");
  const std::string output = request.output.empty() ? to_utf8(beside) : request.output;
  refuse_overwriting(request, output);
  return output;
}

std::vector<debug::Metric> metrics_of(const Request& request) {
  if (request.labels.empty()) return {};
  const io::Arrays labels = io::read_arrays(request.labels);
  if (labels.size() != 1)
    fail(ErrorKind::kInput, "{} has {} arrays, but labels are one", request.labels, labels.size());
  return debug::accuracies(labels[0]);
}

std::string text_of(const debug::Report& report, const Request& request) {
  return request.json ? report.json.text() + "\n" : report.text();
}

std::string describe(const Array& array) {
  constexpr int64_t kMostShown = 8;
  const Tensor& x = array.tensor;
  const bool is_complex = x.dtype == DType::kComplex64;
  std::vector<double> first(std::min(x.element_count() * (is_complex ? 2 : 1), kMostShown));
  kernels::copy_span({x.data, is_complex ? DType::kFloat32 : x.dtype}, {first.data(), DType::kFloat64},
                     std::ssize(first));
  return fmt::format("{}: {}[{}] {}{}\n", printable(array.name), name_of(x.dtype), join(x.shape()),
                     join(first, " ", [](double number) { return fmt::format("{:g}", number); }),
                     x.element_count() > kMostShown ? " ..." : "");
}

}  // namespace

std::string compile_command(const Request& request) {
  const std::string output = output_of(request);
  CompileOptions options = request.compiling;
  options.custom_ops = {request.custom_ops.begin(), request.custom_ops.end()};
  options.dump = request.dump;
  options.data = request.data;
  options.calibration = {request.calibration};
  options.intermediates = request.intermediates;
  std::ranges::transform(request.targets, std::back_inserter(options.targets), Target::parse);
  for (const auto& [op, shader] : request.shaders) options.shaders[op] = Shader::parse(shader);
  if (!request.check_inputs.empty())
    options.checks = {{request.check_inputs}, {request.check_outputs}, request.least_db, request.method};
  if (!request.format.format.empty()) {
    options.quantize = {request.format};
  } else if (request.least_cosine || !request.overrides.empty()) {
    options.quantize = {{"float"}, {}, "float32"};
  }
  if (options.quantize) {
    options.quantize->least_cosine = request.least_cosine;
    for (const auto& [name, format] : request.overrides)
      options.quantize->overrides.emplace_back(name, NumberFormat{format});
  }
  const Program program = compile(request.model, options);
  program.save(output, request.save_data);
  if (!request.statistics.empty()) program.save_statistics(request.statistics);
  return program.report();
}

std::string run_command(const Request& request) {
  refuse_overwriting(request, request.output);
  const os::Inputs files;
  const Program program = open_program(request.model, request.data);
  debug::ValueKeeper keeper;
  ModelOptions options = request.running;
  options.tracer = request.intermediates ? &keeper : nullptr;
  if (request.checks)
    return printable(request.device.empty()
                         ? Model(program, options).check()
                         : std::string(device_of(request).report("check", program, {}).text()),
                     true);
  const Signature& signature = method_of(request, program);
  const io::Arrays inputs = read_inputs(request, signature);
  std::optional<Model> model;
  io::Arrays outputs;
  if (!request.device.empty()) {
    outputs = device_of(request).run(program, inputs);
  } else {
    for (const Tensor& result :
         model.emplace(program, options).method(request.method).run(io::tensors_of(inputs)))
      outputs.push_back({signature.outputs[outputs.size()].name, result});
  }
  for (const Array& value : keeper.take()) outputs.emplace_back(value).name.insert(0, "values/");
  if (!request.output.empty()) io::write_arrays(request.output, outputs);
  return join(outputs, "", describe);
}

std::string bench_command(const Request& request) {
  const measure::Stopwatch opening;
  const Program program = open_program(request.model, request.data);
  const double opened = opening.milliseconds();
  const io::Arrays inputs = inputs_to_time(request, method_of(request, program));
  if (!request.device.empty())
    return std::string(
        device_of(request).report(request.json ? "bench-json" : "bench", program, inputs).text());
  os::Progress progress;
  progress.show("timing");
  const measure::Stopwatch loading;
  Model model(program, request.running);
  const double loaded = opened + loading.milliseconds();
  return measure::time_runs(model, model.method(request.method), io::tensors_of(inputs), loaded,
                            request.seconds, request.json);
}

std::string inspect_command(const Request& request) {
  return text_of(debug::inspect(request.model, request.data, {options_of(request), request.extract}),
                 request);
}

std::string profile_command(const Request& request) {
  const os::Inputs files;
  debug::ProfileOptions options{options_of(request), {}, request.trace};
  const Program program = debug::open_any(request.model, request.data);
  const Signature& signature = method_of(request, program);
  const io::Arrays inputs =
      request.recording.empty() ? inputs_to_time(request, signature) : read_inputs(request, signature);
  if (!request.recording.empty()) options.recording = os::map_file(request.recording);
  if (!request.device.empty()) options.recording = device_of(request).report("record", program, inputs);
  return text_of(debug::profile(program, inputs, options), request);
}

std::string compare_command(const Request& request) {
  const os::Inputs files;
  debug::CompareOptions options{options_of(request)};
  options.least_db = request.least_db.value_or(options.least_db);
  options.values = request.values;
  options.metrics = metrics_of(request);
  const Program program = debug::open_any(request.model, request.data, true);
  const Program reference = debug::open_any(request.reference, request.data, true);
  return text_of(debug::compare(program, reference, driver::open_samples(request.inputs), options), request);
}

std::string tune_command(const Request& request) {
  const std::string output = output_of(request);
  CompileOptions compiling{.data = request.data};
  std::ranges::transform(request.targets, std::back_inserter(compiling.targets), Target::parse);
  debug::TuneOptions options{.formats = request.formats,
                             .least_cosine = request.least_cosine,
                             .metrics = metrics_of(request),
                             .device = request.device,
                             .runner = request.runner,
                             .threads = request.running.threads,
                             .gpu = request.running.gpu,
                             .seconds = request.seconds};
  options.most_drop = request.most_drop.value_or(options.most_drop);
  debug::Tuned tuned =
      debug::tune({"", request.model}, compiling, driver::open_samples(request.inputs), options);
  tuned.program.save(output);
  tuned.report.summary += fmt::format("wrote {}\n", output);
  return text_of(tuned.report, request);
}

}  // namespace rushlight::cli
