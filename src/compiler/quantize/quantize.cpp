#include "compiler/quantize/quantize.h"

#include <set>
#include <unordered_set>

#include "compiler/passes.h"
#include "compiler/quantize/block_layers.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// One method on its way through the quantizer.
struct Job {
  Graph& graph;
  Calls calls;
  Annotations annotations;
  Statistics statistics;
  List<InsertedLayer> layers;
  std::optional<BlockLayers> block_layers;
  /// By position, the tensors that are float outputs. Their taps are numbered from `kOutputs`.
  std::map<int64_t, int64_t> outputs;

  Job(Graph& graph, const IntegerPorts& ports) : graph(graph), calls(graph) {
    const auto mark = [&](Value port) {
      if (const std::optional<int64_t> tensor = calls.find(port))
        calls.outline.tensors[*tensor].is_integer_port = true;
    };
    for (Node& node : graph.body.nodes) {
      if (node.is(kInput) && ports.inputs.contains(node.integer("index"))) mark({node, 0});
    }
    for (int64_t position = 0; position < graph.output_count; ++position) {
      const Value result = graph.body.results()[position];
      if (result.dtype() == DType::kFloat32 && !result.node().is_static)
        outputs[position] = *calls.find(result);
    }
    for (const int64_t output : ports.outputs) mark(graph.body.results()[output]);
  }

  /// The tensor that shows how a layer did, if it has one.
  std::optional<int64_t> result_of(int64_t call) const {
    const Ints& outputs = calls.outline.calls[annotations.calls[call].unit_end].outputs;
    return outputs.empty() ? std::nullopt : std::optional(outputs[0]);
  }

  Taps float_taps() const {
    Taps taps;
    for (const Annotations::Group& group : annotations.groups) {
      for (const int64_t tensor : group.tensors) taps[tensor] = calls.values[tensor];
    }
    for (int64_t call = 0; call < annotations.calls.size(); ++call) {
      const std::optional<int64_t> tensor = result_of(call);
      if (tensor && annotations.calls[call].format &&
          (calls.outline.calls[call].layer != CallGraph::Call::Layer::kNone ||
           calls.outline.calls[call].is_embedding))
        taps[*tensor] = calls.values[*tensor];
    }
    for (const auto& [position, tensor] : outputs) taps.emplace(kOutputs + position, calls.values[tensor]);
    return taps;
  }

  Taps quantized_taps() const {
    Taps taps;
    for (const auto& [position, tensor] : outputs) taps[kOutputs + position] = graph.body.results()[position];
    for (const InsertedLayer& layer : layers) {
      if (layer.result) taps[*result_of(layer.call)] = layer.result;
    }
    return taps;
  }

  /// Calls that touch a tensor without a range go back to float.
  void insert(const Policy& policy, const TapSums& sums) {
    const List<std::string> names =
        calls.outline.tensors.map([](const CallGraph::Tensor& tensor) { return tensor.name; });
    const std::set known(names.begin(), names.end());
    for (const auto& [name, entry] : statistics.tensors) {
      if (!known.contains(name))
        fail(ErrorKind::kInput, "the statistics name '{}', which method '{}' lacks; the nearest names are {}",
             name, graph.name, nearest_names(name, names));
    }
    for (CallGraph::Tensor& tensor : calls.outline.tensors) {
      if (const auto entry = statistics.tensors.find(tensor.name);
          entry != statistics.tensors.end() && tensor.obstacle.empty())
        tensor.obstacle = entry->second.obstacle;
    }
    annotations = annotate(calls.outline, policy);
    const List<Affine> affines = annotations.groups.map([&](const Annotations::Group& group) {
      const Range range = statistics.range_of(
          group.tensors.map([&](int64_t tensor) { return calls.outline.tensors[tensor].name; }),
          group.encoding.bits());
      return group.encoding.covering(range.least, range.greatest);
    });
    list_float_calls();
    layers = insert_conversions(graph, calls, annotations, affines, block_layers->quantize(sums));
  }

  void list_float_calls() {
    const auto computes = [](const Node* node) {
      return !node->is_static && node->primitive->role == Role::kCompute && node->blocks.empty();
    };
    for (int64_t index = 0; index < annotations.calls.size(); ++index) {
      const CallGraph::Call& call = calls.outline.calls[index];
      if (!annotations.calls[index].format && !(call.inputs + call.outputs).empty() &&
          std::ranges::any_of(calls.nodes[index], computes))
        graph.float_calls.push_back({call.origin, annotations.calls[index].why_float});
    }
  }

  std::vector<host::LayerFinding> findings(const std::map<int64_t, host::Deviation>& ratios) const {
    std::vector<host::LayerFinding> found = layers.map([&](const InsertedLayer& layer) {
      const Origin& origin = *calls.outline.calls[layer.call].origin;
      const auto measured = ratios.find(result_of(layer.call).value_or(-1));
      return host::LayerFinding{origin.node, origin.module_path, layer.format,
                                10 * std::log10(layer.weight_signal_to_noise),
                                measured != ratios.end() ? measured->second.decibels() : NAN};
    });
    for (auto entry = ratios.lower_bound(kOutputs); entry != ratios.end(); ++entry)
      found.push_back({output_name(entry->first - kOutputs), "", "output", NAN, entry->second.decibels()});
    return found;
  }
};

void prepare(Graph& method, const Policy& policy) {
  std::map<std::shared_ptr<const Origin>, std::shared_ptr<Origin>> held;
  for_each_node(method.body, [&](Node& node) {
    const Policy::Choice choice =
        node.origin && policy.rules().has_fp16 ? policy.choose(*node.origin) : Policy::Choice();
    if (!choice.is_for_cpu) return;
    std::shared_ptr<Origin>& copy = held[node.origin];
    if (!copy)
      copy = held_on_cpu(*node.origin,
                         fmt::format("the override for '{}' is float, and not fp16", choice.override));
    node.origin = copy;
  });
  rewrite(method,
          {norm_folding([&](const Origin& norm, const Origin& layer) { return policy.joins(norm, layer); })},
          Merge::kWithinCalls);
  if (policy.rules().open != nullptr) policy.rules().open(method);
}

}  // namespace

Policy prepare_methods(std::list<Graph>& methods, const TargetRules& rules, const Quantization& wanted) {
  if (std::ranges::any_of(methods, has_conversions))
    fail(ErrorKind::kInput,
         "the model is quantized already, and its scales are never changed; compile it without quantize");
  Policy policy(rules, wanted, origins_of(methods));
  for (Graph& graph : methods) prepare(graph, policy);
  return policy;
}

host::Findings quantize_methods(std::list<Graph>& methods, const Policy& policy,
                                const List<CalibrationSource>& sources, const List<IntegerPorts>& ports,
                                const StandIns& stand_ins) {
  std::deque<Job> jobs;
  List<Taps> taps;
  for (Graph& graph : methods) {
    const CalibrationSource& source = sources[taps.size()];
    Job& job = jobs.emplace_back(graph, ports[taps.size()]);
    job.annotations = annotate(job.calls.outline, policy);
    if (!job.annotations.groups.empty() && !source.sampler && !source.statistics) {
      fail(ErrorKind::kInput,
           "method '{}' needs calibration data, which shows the ranges of its activations; give some samples "
           "of real inputs, or use a dynamic format such as da8w8",
           graph.name);
    }
    taps.push_back(job.float_taps());
    job.block_layers.emplace(graph, job.calls, job.annotations);
    if (source.sampler) job.block_layers->add_taps(taps.back());
  }

  std::optional<Calibration> calibration;
  if (std::ranges::any_of(sources, [](const CalibrationSource& source) { return bool(source.sampler); }))
    calibration.emplace(methods, taps, stand_ins);
  StatisticsByMethod statistics;
  // A method that only reads state should find there what the others write.
  Ints order = range(0, sources.size());
  std::stable_partition(order.begin(), order.end(), [&](int64_t index) {
    return jobs[index].graph.body.results().size() > jobs[index].graph.output_count;
  });
  for (const int64_t index : order) {
    Job& job = jobs[index];
    TapSums sums;
    job.statistics = sources[index].sampler ? calibration->observe(index, sources[index].sampler,
                                                                   job.calls.outline, job.annotations, sums)
                                            : sources[index].statistics.value_or(Statistics());
    statistics[job.graph.name] = job.statistics;
    job.insert(policy, sums);
    taps[index] = job.quantized_taps();
  }

  const auto ratios = calibration ? calibration->compare(methods, taps)
                                  : List<std::map<int64_t, host::Deviation>>(jobs.size());
  host::Findings findings{.statistics = write_statistics(statistics)};
  for (const Job& job : jobs) {
    findings.layers.push_back(job.findings(ratios[std::ssize(findings.layers)]));
    rewrite(job.graph, {}, Merge::kWithinCalls);
  }
  return findings;
}

}  // namespace rushlight::compiler
