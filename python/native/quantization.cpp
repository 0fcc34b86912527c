#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "compiler/quantize/annotate.h"
#include "driver/spelling.h"
#include "driver/targets.h"
#include "import/aten/table.h"
#include "lock.h"
#include "parts.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using compiler::CallGraph;

using python::read;

template <class T>
void read(nb::handle object, const char* name, ir::List<T>& field) {
  read<std::vector<T>>(object, name, field);
}

NumberFormat read_format(nb::handle given) {
  NumberFormat format;
  read(given, "format", format.format);
  read(given, "observer", format.observer);
  read(given, "per_channel", format.per_channel);
  read(given, "block_size", format.block_size);
  read(given, "signed", format.is_signed);
  read(given, "limit_pairs", format.limit_pairs);
  read(given, "rounding", format.rounding);
  return format;
}

CallGraph::Call read_call(nb::handle given) {
  ir::Origin origin;
  ir::List<std::string> argument_names;
  read(given, "name", origin.node);
  read(given, "op", origin.op);
  read(given, "module_path", origin.module_path);
  read(given, "module_types", origin.outer_module_types);
  read(given, "argument_names", argument_names);
  origin.sharing = import::aten::Table::get().sharing_of(origin.op, argument_names);
  CallGraph::Call call{.origin = std::make_shared<const ir::Origin>(std::move(origin))};
  read(given, "inputs", call.inputs);
  read(given, "outputs", call.outputs);
  read(given, "clamps_from_zero", call.clamps_from_zero);
  read(given, "casts_to_integers", call.casts_to_integers);
  const auto layer = nb::cast<std::string>(given.attr("layer"));
  if (layer == "linear") call.layer = CallGraph::Call::Layer::kLinear;
  if (layer == "convolution") call.layer = CallGraph::Call::Layer::kConvolution;
  return call;
}

nb::dict describe(const ir::Levels& levels, float least_scale) {
  nb::dict described;
  described["dtype"] = name_of(levels.dtype);
  described["low"] = levels.low;
  described["high"] = levels.high;
  described["least_scale"] = least_scale;
  return described;
}

nb::dict describe(const compiler::Encoding& encoding) {
  nb::dict described = describe(encoding.levels, encoding.least_scale);
  described["symmetric"] = encoding.symmetric;
  described["observer"] = name_of(encoding.observer);
  described["keeps_peaks"] = encoding.keeps_peaks;
  return described;
}

nb::object describe(const compiler::Annotations::Call& call, const ir::Ints& inputs) {
  if (!call.format) return nb::none();
  const compiler::WeightEncoding& encoding = call.format->weights;
  nb::dict weights = describe(encoding.levels, encoding.least_scale);
  weights["per_channel"] = encoding.per_channel;
  weights["block_size"] = encoding.block_size;
  weights["pair_limit"] = encoding.pair_limit;
  nb::dict described;
  described["weights"] = weights;
  described["dynamic"] =
      call.format->is_dynamic ? nb::object(describe(call.format->activations)) : nb::none();
  nb::dict groups;
  for (int64_t i = 0; i < inputs.size(); ++i) groups[nb::int_(inputs[i])] = call.input_groups[i];
  described["input_groups"] = groups;
  return described;
}

nb::tuple annotate(const nb::list& targets, nb::handle quantization, const nb::list& tensors,
                   const nb::list& calls) {
  CallGraph graph;
  for (const nb::handle given : tensors) {
    CallGraph::Tensor& tensor = graph.tensors.emplace_back();
    read(given, "name", tensor.name);
    read(given, "shape", tensor.shape);
    read(given, "is_constant", tensor.is_constant);
    read(given, "is_output", tensor.is_output);
    read(given, "obstacle", tensor.obstacle);
  }
  for (const nb::handle given : calls) {
    CallGraph::Call& call = graph.calls.emplace_back(read_call(given));
    if (!call.takes_constants())
      std::erase_if(call.inputs, [&](int64_t tensor) { return graph.tensors[tensor].is_constant; });
  }
  const CompileOptions options = driver::in_usual_spelling(
      {.targets = read_targets(targets), .quantize = read_quantization(quantization)});
  const compiler::Policy policy(
      driver::quantization_of(options.targets, driver::open_targets(options.targets)), *options.quantize,
      graph.calls.map([](const CallGraph::Call& call) { return call.origin.get(); }));
  const compiler::Annotations annotations = compiler::annotate(graph, policy);
  nb::list groups;
  nb::list decisions;
  for (const compiler::Annotations::Group& group : annotations.groups)
    groups.append(describe(group.encoding));
  for (int64_t i = 0; i < graph.calls.size(); ++i)
    decisions.append(describe(annotations.calls[i], graph.calls[i].inputs));
  return nb::make_tuple(groups, decisions, nb::cast<const std::vector<int64_t>&>(annotations.tensor_groups),
                        policy.rules().mixes_float);
}

}  // namespace

std::vector<Target> read_targets(const nb::list& targets) {
  std::vector<Target> all;
  for (const nb::handle given : targets) {
    Target& target = all.emplace_back(Target::parse(nb::cast<std::string>(given[0])));
    target.options.merge(nb::cast<std::map<std::string, std::string>>(given[1]));
  }
  return all;
}

Quantization read_quantization(nb::handle quantization) {
  Quantization result{read_format(quantization)};
  read(quantization, "cache", result.cache);
  read(quantization, "least_cosine", result.least_cosine);
  for (const auto [name, format] : nb::cast<nb::dict>(quantization.attr("overrides")))
    result.overrides.emplace_back(nb::cast<std::string>(name), read_format(format));
  return result;
}

Calibration read_calibration(nb::handle calibration) {
  if (calibration.is_none()) return {};
  if (nb::isinstance<nb::str>(calibration)) return {nb::cast<std::filesystem::path>(calibration)};
  return {.run_samples = [calibration](Method& method) {
    const AcquireGil acquire;
    calibration(nb::cast(&method, nb::rv_policy::reference));
  }};
}

void bind_annotation(nb::module_& module) { module.def("annotate", annotate); }

}  // namespace rushlight::python
