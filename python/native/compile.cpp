#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "driver/spelling.h"
#include "driver/targets.h"
#include "lock.h"
#include "parts.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using Source = std::tuple<std::string, std::filesystem::path, std::map<std::string, std::string>, nb::object,
                          nb::object>;

Shader read_shader(nb::handle fields) {
  using Texts = std::vector<std::string>;
  const auto code = nb::cast<nb::bytes>(fields[0]);
  Shader shader{{code.c_str(), code.size()},      nb::cast<std::string>(fields[1]),
                nb::cast<std::string>(fields[2]), nb::cast<Texts>(fields[3]),
                nb::cast<Texts>(fields[4]),       nb::cast<Texts>(fields[5])};
  const nb::handle count = fields[6];
  if (count.is_none()) return shader;
  shader.invocations = [count](const std::vector<std::vector<int64_t>>& shapes) {
    const AcquireGil acquire;
    const auto counts = nb::cast<std::vector<int64_t>>(count(shapes));
    return std::array{counts[0], counts[1], counts[2]};
  };
  return shader;
}

Checks read_checks(nb::handle given) {
  Checks checks{read_calibration(given.attr("inputs")), read_calibration(given.attr("outputs"))};
  read(given, "least_db", checks.least_db);
  read(given, "method", checks.method);
  return checks;
}

}  // namespace

std::vector<MethodSource> read_sources(const nb::list& files) {
  std::vector<MethodSource> methods;
  for (const auto& [name, path, state_names, calibration, examples] : nb::cast<std::vector<Source>>(files))
    methods.push_back(
        {name, path, state_names, read_calibration(calibration), read_calibration(examples).run_samples});
  return methods;
}

CompileOptions read_options(nb::handle given) {
  CompileOptions options{.targets = read_targets(given.attr("targets"))};
  read(given, "runtime", options.runtime);
  read(given, "precision", options.precision);
  read(given, "keep_on_cpu", options.keep_on_cpu);
  read(given, "custom_ops", options.custom_ops);
  read(given, "dump", options.dump);
  read(given, "data", options.data);
  read(given, "quantized_io", options.quantized_io);
  read(given, "intermediates", options.intermediates);
  read(given, "strip", options.strip);
  read(given, "checksum", options.checksum);
  for (const auto& [op, shader] : nb::cast<nb::dict>(given.attr("shaders")))
    options.shaders[nb::cast<std::string>(op)] = read_shader(shader);
  for (const nb::handle rewrite : given.attr("passes")) options.passes.push_back(make_pass(rewrite));
  if (!given.attr("quantize").is_none()) options.quantize = read_quantization(given.attr("quantize"));
  if (!given.attr("language").is_none()) options.language = read_language(given.attr("language"));
  if (const nb::object task = given.attr("task"); !task.is_none()) {
    TaskDescription& own = options.task.emplace();
    read(task, "settings", own.settings);
    read(task, "tokenizer", own.tokenizer);
    read(task, "classes", own.classes);
  }
  if (!given.attr("checks").is_none()) options.checks = read_checks(given.attr("checks"));
  return options;
}

namespace {

Program compile_methods(const nb::list& files, nb::handle given) {
  const std::vector<MethodSource> methods = read_sources(files);
  const CompileOptions options = read_options(given);
  const ReleaseGil release;
  return compile(methods, options);
}

struct Capabilities {
  bool has_fixed_sizes;
  bool needs_typed_arguments;
  bool runs_anywhere;
};

Capabilities capabilities_of(const nb::list& targets, const std::string& runtime) {
  CompileOptions options{.targets = read_targets(targets)};
  options.runtime = runtime;
  options = driver::in_usual_spelling(options);
  ir::List<compiler::Accelerator> accelerators = driver::open_targets(options.targets);
  const compiler::Runtime::Abilities abilities = driver::open_runtime(options, accelerators)->abilities();
  return {
      std::ranges::any_of(accelerators, [](const auto& each) { return each.backend->has_fixed_chunks(); }),
      !abilities.converts_arguments, abilities.is_loadable && accelerators.empty()};
}

}  // namespace

void bind_compiler(nb::module_& module) {
  nb::class_<Capabilities>(module, "Capabilities")
      .def_ro("has_fixed_sizes", &Capabilities::has_fixed_sizes)
      .def_ro("needs_typed_arguments", &Capabilities::needs_typed_arguments)
      .def_ro("runs_anywhere", &Capabilities::runs_anywhere);
  module.def("capabilities", capabilities_of);
  module.def("compile", compile_methods);
}

}  // namespace rushlight::python
