#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "driver/sources.h"
#include "host/footprint.h"
#include "host/program.h"
#include "import/aten/table.h"
#include "import/pt2/scope.h"
#include "import/pte/file.h"
#include "lock.h"
#include "os/files.h"
#include "os/heap.h"
#include "parts.h"
#include "steps/elementwise.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;

Program program_from_bytes(const nb::bytes& content, const std::vector<Path>& data) {
  const os::Allocation copy(static_cast<int64_t>(content.size()));
  std::copy_n(static_cast<const std::byte*>(content.data()), content.size(), copy.data());
  return Program(copy.first(content.size()), data);
}

nb::bytes copy_of(const Bytes& bytes) {
  nb::bytes copy(bytes.data(), bytes.size());
  os::throw_if_changed(bytes);
  return copy;
}

/// Each as the arguments of `rushlight.Port`.
template <class P>
nb::list describe(const std::vector<P>& ports) {
  nb::list described;
  for (const P& port : ports) {
    const auto if_quantized = [&](auto number) { return port.scale != 0 ? nb::cast(number) : nb::none(); };
    nb::object fields = nb::make_tuple(port.name, name_of(port.dtype), nb::tuple(nb::cast(port.shape)),
                                       port.mutated, if_quantized(port.scale), if_quantized(port.zero_point));
    if constexpr (std::is_same_v<P, PartitionPort>)
      fields = fields + nb::make_tuple(port.position >= 0 ? nb::cast(port.position) : nb::none());
    described.append(fields);
  }
  return described;
}

/// Of each input and then each output, as the container gives them to ExecuTorch.
std::vector<std::vector<int64_t>> upper_bounds(const Program& program, std::string_view name) {
  namespace pte = import::pte;
  const pte::File file(program.bytes(), {});
  const auto& method =
      *pte::item(file.program().methods(), static_cast<int64_t>(host::find_method(program, name)));
  return pte::items(method.values()).map([](const pte::schema::Value* value) -> std::vector<int64_t> {
    return pte::items(pte::present(value->content_as_Tensor()).sizes());
  });
}

/// By name, why each cannot run here, or None.
nb::dict backends() {
  nb::dict described;
  for (const Delegate* delegate : builtin_delegates()) {
    const Status status = delegate->availability();
    described[nb::cast(delegate->name())] = status.ok() ? nb::none() : nb::cast(status.message());
  }
  if (!vulkan_delegate().availability().ok()) return described;
  for (const std::string& name : gpus()) described[nb::cast("vulkan:" + name)] = nb::none();
  return described;
}

void bind_runtime(nb::module_& module) {
  module.def("backends", backends);
  nb::class_<Partition>(module, "Partition")
      .def_ro("target", &Partition::target)
      .def_ro("nodes", &Partition::nodes)
      .def_ro("estimates", &Partition::estimates)
      .def_prop_ro("payload", [](const Partition& partition) { return copy_of(partition.payload); })
      .def_prop_ro("inputs", [](const Partition& partition) { return describe(partition.inputs); })
      .def_prop_ro("outputs", [](const Partition& partition) { return describe(partition.outputs); });

  nb::class_<Signature>(module, "Signature")
      .def_ro("partitions", &Signature::partitions)
      .def_ro("name", &Signature::name)
      .def_ro("structure", &Signature::structure)
      .def_prop_ro("inputs", [](const Signature& method) { return describe(method.inputs); })
      .def_prop_ro("outputs", [](const Signature& method) { return describe(method.outputs); });

  nb::class_<Program>(module, "Program")
      .def_static("open", open_program, WithoutGil())
      .def_static(
          "is_executorchs",
          [](const nb::bytes& content) {
            return driver::is_executorchs({{static_cast<const std::byte*>(content.data()), content.size()}});
          })
      .def_static("from_bytes", program_from_bytes)
      .def_prop_ro("is_foreign", [](const Program& program) { return program.contents().is_foreign(); })
      .def_prop_ro("is_random",
                   [](const Program& program) {
                     return host::parts_used_by(program).contains(std::string(steps::Random::kStep.name));
                   })
      .def("to_bytes", [](const Program& program) { return copy_of(program.bytes()); })
      .def("signature",
           [](const Program& program, std::string_view name) {
             return program.methods()[host::find_method(program, name)];
           })
      .def("signatures", &Program::methods)
      .def("upper_bounds", upper_bounds)
      .def("save", &Program::save, WithoutGil())
      .def("save_statistics", &Program::save_statistics, WithoutGil())
      .def("report", &Program::report)
      .def("overrides", [](const Program& program) { return program.contents().findings.overrides; });

  nb::class_<Method>(module, "Method")
      .def_prop_ro("signature", &Method::signature, nb::rv_policy::copy)
      .def("run", run_method, nb::arg(), nb::arg().none())
      .def("feed", feed_method);

  nb::class_<QuickCall>(module, "QuickCall")
      .def(nb::init<Method&>(), nb::keep_alive<1, 2>())
      .def("run", &QuickCall::run);

  nb::class_<Model>(module, "Model")
      .def(
          "__init__",
          [](Model* model, const Program& program, int threads, int64_t loop_budget, int64_t memory_limit,
             const std::string& gpu, std::optional<uint64_t> seed) {
            new (model) Model(program, model_options(threads, loop_budget, memory_limit, gpu, seed));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), WithoutGil())
      .def("method", &Model::method, nb::rv_policy::reference_internal)
      .def("check", &Model::check, WithoutGil())
      .def("reset", &Model::reset, WithoutGil())
      .def("cancel", &Model::cancel)
      .def_prop_ro("threads", &Model::threads)
      .def_prop_ro("isa", &Model::isa);
}

nb::dict operator_families() {
  nb::dict families;
  for (const auto& [family, names] : import::aten::Table::get().families())
    families[nb::cast(family)] = nb::cast<const std::vector<std::string_view>&>(names);
  return families;
}

bool has_operator(const std::string& op, const std::vector<std::string>& argument_names) {
  import::pt2::ExportedNode node{.origin = std::make_shared<const ir::Origin>(ir::Origin{.op = op})};
  node.input_names.assign(argument_names.begin(), argument_names.end());
  return import::pt2::is_supported(node, {});
}

}  // namespace
}  // namespace rushlight::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace python = rushlight::python;
  // A model that is still alive when the interpreter exits is no fault.
  nanobind::set_leak_warnings(false);
  python::bind_errors();
  module.attr("version") = RUSHLIGHT_VERSION;
  module.attr("default_loop_budget") = rushlight::ModelOptions().loop_budget;
  module.def("operator_families", python::operator_families);
  module.def("has_operator", python::has_operator);
  python::bind_runtime(module);
  python::bind_compiler(module);
  python::bind_debugging(module);
  python::bind_graph(module);
  python::bind_annotation(module);
  python::bind_text(module);
  python::bind_tasks(module);
}
