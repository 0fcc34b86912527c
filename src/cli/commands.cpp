#include "cli/commands.h"

#include <algorithm>
#include <random>

#include "base/dtype.h"
#include "base/text.h"
#include "base/throw.h"
#include "cli/device.h"
#include "driver/arrays.h"
#include "host/partitions.h"
#include "host/program.h"
#include "host/timing.h"
#include "host/trace.h"
#include "kernels/run.h"
#include "rushlight/compiler.h"

namespace rushlight::cli {
namespace {

using driver::Array;

void refuse_overwriting(const std::string& output, const std::string& input) {
  std::error_code absent;
  if (std::filesystem::equivalent(output, input, absent))
    fail(ErrorKind::kInput, "{} is also an input; name another output file", output);
}

std::vector<Array> read_inputs(const Request& request, const Signature& signature) {
  std::vector<Array> arrays;
  for (const std::string& path : request.inputs)
    std::ranges::move(driver::read_arrays(path), std::back_inserter(arrays));
  return driver::in_order_of(signature.inputs, arrays);
}

/// Floats are random. Integers are zero, the one value that is safe as an index.
std::vector<Array> invent_inputs(const Signature& signature) {
  std::mt19937 random;  // NOLINT(cert-msc51-cpp): every run should see the same inputs.
  std::normal_distribution<float> normal;
  std::vector<Array> arrays;
  for (const Port& port : signature.inputs) {
    if (std::ranges::count(port.shape, -1) > 0)
      fail(ErrorKind::kInput, "input '{}' has the varying shape {}; give the inputs as .npy files", port.name,
           port.shape_text);
    const Tensor& x = arrays.emplace_back(driver::new_array(port.name, port.dtype, port.shape)).tensor;
    std::fill_n(x.as<char>(), x.byte_count(), 0);
    for (int64_t i = 0; is_float(x.dtype) && i < x.element_count(); ++i) {
      const float number = normal(random);
      kernels::copy_run({&number, DType::kFloat32}, kernels::Run(x, 1).at(i), 1);
    }
  }
  return arrays;
}

std::string describe(const Array& array) {
  constexpr int64_t kMostShown = 8;
  const Tensor& x = array.tensor;
  const bool is_complex = x.dtype == DType::kComplex64;
  std::vector<double> first(std::min(x.element_count() * (is_complex ? 2 : 1), kMostShown));
  kernels::copy_run({x.data, is_complex ? DType::kFloat32 : x.dtype}, {first.data(), DType::kFloat64},
                    std::ssize(first));
  return fmt::format("{}: {}[{}] {}{}\n", array.name, name_of(x.dtype), join(x.shape()),
                     join(first, " ", [](double number) { return fmt::format("{:g}", number); }),
                     x.element_count() > kMostShown ? " ..." : "");
}

}  // namespace

std::string compile_command(const Request& request) {
  std::filesystem::path beside = request.model;
  beside.replace_extension(beside.extension() == ".pte" ? ".rushlight.pte" : ".pte");
  const std::string output = request.output.empty() ? beside.string() : request.output;
  for (const std::filesystem::path& data : request.data) refuse_overwriting(output, data.string());
  CompileOptions options{.runtime = request.runtime,
                         .precision = request.precision,
                         .keep_on_cpu = request.keep_on_cpu,
                         .custom_ops = {request.custom_ops.begin(), request.custom_ops.end()},
                         .dump = request.dump,
                         .data = request.data,
                         .calibration = {request.calibration},
                         .quantized_io = request.quantized_io};
  std::ranges::transform(request.targets, std::back_inserter(options.targets), Target::parse);
  for (const auto& [op, shader] : request.shaders) {
    options.shaders[op] = Shader::parse(shader);
    refuse_overwriting(output, options.shaders[op].path.string());
  }
  if (!request.format.format.empty()) {
    options.quantize = {request.format};
    for (const auto& [name, format] : request.overrides)
      options.quantize->overrides.emplace_back(name, NumberFormat{format});
  }
  for (const std::string& written :
       {output, host::is_bare(output) ? output + ".json" : "", request.statistics}) {
    for (const std::string& input : {request.model, request.calibration}) refuse_overwriting(written, input);
  }
  const Program program = compile(request.model, options);
  program.save(output, request.save_data);
  if (!request.statistics.empty()) program.save_statistics(request.statistics);
  return program.report();
}

std::string run_command(const Request& request) {
  refuse_overwriting(request.output, request.model);
  for (const std::string& input : request.inputs) refuse_overwriting(request.output, input);
  const Program program = open_program(request.model, request.data);
  const Signature& signature = program.methods()[host::find_method(program, request.method)];
  const std::vector<Array> inputs = read_inputs(request, signature);
  host::Trace trace;
  std::optional<Model> model;
  std::vector<Array> outputs;
  if (!request.device.empty()) {
    outputs = run_on_device(request, program, signature, inputs);
  } else {
    model.emplace(program, ModelOptions{.threads = request.threads,
                                        .delegates = builtin_delegates(),
                                        .tracer = request.traces ? &trace : nullptr});
    for (const Tensor& result : model->method(request.method).run(host::tensors_of(inputs)))
      outputs.push_back({signature.outputs[outputs.size()].name, result});
  }
  outputs.insert(outputs.end(), trace.values.begin(), trace.values.end());
  if (!request.output.empty()) driver::write_arrays(request.output, outputs);
  return join(outputs, "", describe) + join(trace.events, "", [](const host::Trace::Event& event) {
           return fmt::format("{}: {} {}\n", event.node, event.count, event.unit);
         });
}

std::string bench_command(const Request& request) {
  const host::Stopwatch opening;
  const Program program = open_program(request.model, request.data);
  const double opened = opening.milliseconds();
  const Signature& signature = program.methods()[host::find_method(program, request.method)];
  const std::vector<Array> inputs =
      request.inputs.empty() ? invent_inputs(signature) : read_inputs(request, signature);
  if (!request.device.empty()) return bench_on_device(request, program, signature, inputs);
  const host::Stopwatch loading;
  Model model(program, {.threads = request.threads, .delegates = builtin_delegates()});
  const double loaded = opened + loading.milliseconds();
  return host::time_runs(model, model.method(request.method), host::tensors_of(inputs), loaded,
                         request.seconds, request.json);
}

std::string inspect_command(const Request& request) {
  const Program program(request.model, request.data);
  return request.json ? program.report_json() + "\n" : program.report();
}

}  // namespace rushlight::cli
