#include "compiler/quantize/job.h"

#include "base/nearest.h"
#include "compiler/evaluate.h"
#include "compiler/quantize/equalize.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// Narrows each tensor's extremes to the range that its group's observer chooses.
void choose_ranges(Job& job, const List<Observer>& observers) {
  for (const Annotations::Group& group : job.annotations.groups) {
    if (group.encoding.observer == ObserverKind::kMinMax) continue;
    Observer all;
    for (const int64_t tensor : group.tensors) all.merge(observers[tensor]);
    const Range range = all.choose(group.encoding);
    for (const int64_t tensor : group.tensors) {
      const Range own = *observers[tensor].extremes();
      job.statistics.tensors[job.calls.outline.tensors[tensor].name].ranges[group.encoding.bits()] = {
          std::clamp(own.least, range.least, range.greatest),
          std::clamp(own.greatest, range.least, range.greatest)};
    }
  }
}

/// Leaves out the ends of a range where the function is flat, since levels there would all give one result.
Range without_flat_ends(Range range, const Node& function, Range results, Graph& graph) {
  constexpr int64_t kPoints = 256;
  constexpr double kShareOfLevel = 0.25;
  const List<float> points = ir::range(0, kPoints).map([&](int64_t i) {
    return std::lerp(range.least, range.greatest, static_cast<float>(i) / (kPoints - 1));
  });
  const Cursor cursor(graph, graph.body, graph.body.nodes.begin(), nullptr);
  const Value x = constant(points, DType::kFloat32, {kPoints});
  const Bytes bytes = evaluate(emit(kUnary, {x}, x.type(), function.attributes));
  const std::span<const float> y = elements_of<float>(bytes);

  const double slack = kShareOfLevel * results.span() / kPoints;
  int64_t first = 0;
  int64_t last = kPoints - 1;
  while (first + 1 < last && std::abs(y[first + 1] - y.front()) < slack) ++first;
  while (first + 1 < last && std::abs(y[last - 1] - y.back()) < slack) --last;
  return {points[first], points[last]};
}

/// A table gives all channels the same function, so an activation whose result has gains is done in float.
void make_room_for_gains(Job& job, const Statistics& statistics) {
  for (CallGraph::Call& call : job.calls.outline.calls) {
    if (call.origin->sharing != Sharing::kCurve || call.outputs.size() != 1 || !call.hazard.empty()) continue;
    if (!statistics.gains_of(job.calls.outline.tensors[call.outputs[0]].name).empty())
      call.hazard = "a few channels of its result are far wider than the rest, and are equalized in float";
  }
}

}  // namespace

Job::Job(Graph& graph, const Policy& policy, const IntegerPorts& ports)
    : graph(graph),
      calls(graph),
      results(find_results(graph)),
      equalizes(policy.rules().has_block_kernels && policy.model_format() &&
                suits_gains(*policy.model_format())) {
  const auto mark = [&](Value port) {
    if (const std::optional<int64_t> tensor = calls.find(port))
      calls.outline.tensors[*tensor].is_integer_port = true;
  };
  for (Node& node : graph.body.nodes) {
    if (node.is(kInput) && ports.inputs.contains(node.get(Source::kIndex))) mark({node, 0});
  }
  for (const int64_t output : ports.outputs) mark(graph.body.results()[output]);
  annotations = annotate(calls.outline, policy);
}

void Job::decide(const Policy& policy, const Observations& seen) {
  const List<std::string> names =
      calls.outline.tensors.map([](const CallGraph::Tensor& tensor) { return tensor.name; });
  const std::set known(names.begin(), names.end());
  for (const auto& [name, entry] : seen.statistics.tensors) {
    if (!known.contains(name))
      fail(ErrorKind::kInput, "the statistics name '{}', which method '{}' lacks; the nearest names are {}",
           name, graph.name, nearest_names(name, names));
  }
  for (CallGraph::Tensor& tensor : calls.outline.tensors) {
    if (const auto entry = seen.statistics.tensors.find(tensor.name);
        entry != seen.statistics.tensors.end() && tensor.obstacle.empty())
      tensor.obstacle = entry->second.obstacle;
  }
  mark_hazards(*this, seen.statistics, policy);
  if (equalizes) make_room_for_gains(*this, seen.statistics);
  annotations = annotate(calls.outline, policy);
  statistics = seen.statistics;
  if (!seen.observers.empty()) choose_ranges(*this, seen.observers);
}

void Job::keep_only(const std::set<std::string>& nodes, const TargetRules& rules) {
  // Where floats cost little, a tensor is rounded only for the sake of the calls that compute on it.
  std::set<int64_t> charged_to_readers;
  for (int64_t call = 0; call < annotations.calls.size(); ++call) {
    if (rules.mixes_float && rules.scales_of(calls.outline.calls[call].origin->sharing) == Scales::kSeparate)
      charged_to_readers.insert(annotations.calls[call].input_groups.begin(),
                                annotations.calls[call].input_groups.end());
  }
  Ints made(annotations.tensor_groups.size(), kNoGroup);
  for (int64_t index = 0; index < annotations.calls.size(); ++index) {
    const CallGraph::Call& call = calls.outline.calls[index];
    if (!nodes.contains(call.origin->node)) {
      annotations.calls[index] = {.input_groups = Ints(call.inputs.size(), kNoGroup), .last_fused = index};
      continue;
    }
    for (const int64_t tensor : call.outputs) {
      if (!charged_to_readers.contains(annotations.tensor_groups[tensor]))
        made[tensor] = annotations.tensor_groups[tensor];
    }
  }
  annotations.tensor_groups = std::move(made);
}

void Job::mark_precisions() {
  for (int64_t index = 0; index < annotations.calls.size(); ++index) {
    const Precision precision = annotations.calls[index].precision;
    if (precision == Precision::kFloat32) continue;
    CallGraph::Call& call = calls.outline.calls[index];
    call.origin = in_precision(*call.origin, precision);
    for (Node* node : calls.nodes[index]) node->origin = call.origin;
    if (call.is_layer() || call.is_embedding) layers.push_back({index, std::string(name_of(precision)), NAN});
  }
}

void Job::insert(const Observations& seen) {
  const List<Affine> affines = annotations.groups.map([&](const Annotations::Group& group) {
    const auto range_of = [&](const Ints& tensors) {
      return statistics.range_of(
          tensors.map([&](int64_t tensor) { return calls.outline.tensors[tensor].name; }),
          group.encoding.bits());
    };
    Range range = range_of(group.tensors);
    if (group.curve >= 0 && calls.nodes[group.curve].size() == 1 && calls.nodes[group.curve][0]->is(kUnary))
      range = without_flat_ends(range, *calls.nodes[group.curve][0],
                                range_of(calls.outline.calls[group.curve].outputs), graph);
    return group.encoding.covering(range.least, range.greatest);
  });
  const auto computes = [](const Node* node) {
    return !node->is_static && node->primitive->role == Role::kCompute && node->blocks.empty();
  };
  mark_precisions();
  for (int64_t index = 0; index < annotations.calls.size(); ++index) {
    const CallGraph::Call& call = calls.outline.calls[index];
    if (!annotations.calls[index].format && !(call.inputs + call.outputs).empty() &&
        std::ranges::any_of(calls.nodes[index], computes))
      graph.float_calls.push_back({call.origin, annotations.calls[index].why_float});
  }
  const HessianTaps taps = hessian_taps(*this);
  quantize_block_layers(*this, taps, seen.sums);
  insert_qdq(*this, affines, taps, seen.sums);
}

std::optional<int64_t> Job::result_of(int64_t call) const {
  const Ints& outputs = calls.outline.calls[annotations.calls[call].last_fused].outputs;
  if (outputs.empty()) return std::nullopt;
  // What a curve ignores of a layer's result is clipped, and is no error.
  const int64_t group = annotations.tensor_groups[outputs[0]];
  const int64_t curve = group != kNoGroup ? annotations.groups[group].curve : -1;
  return curve >= 0 ? calls.outline.calls[curve].outputs[0] : outputs[0];
}

Taps Job::float_taps() const {
  Taps taps;
  if (is_calibrated && !annotations.groups.empty()) {
    for (int64_t tensor = 0; tensor < calls.values.size(); ++tensor) {
      if (calls.values[tensor].dtype() == DType::kFloat32) taps[tensor] = calls.values[tensor];
    }
  }
  for (int64_t index = 0; index < annotations.calls.size(); ++index) {
    const CallGraph::Call& call = calls.outline.calls[index];
    const std::optional<int64_t> tensor = result_of(index);
    if (tensor && annotations.calls[index].is_lossy() && (call.is_layer() || call.is_embedding))
      taps[*tensor] = calls.values[*tensor];
  }
  taps.merge(quantized_taps(false));
  return taps;
}

Taps Job::quantized_taps(bool with_layers) const {
  Taps taps;
  for (int64_t index = 0; index < results.size(); ++index) taps[kJudged + index] = results[index].value();
  for (const QuantizedLayer& layer : layers) {
    if (with_layers && layer.result) taps[*result_of(layer.call)] = layer.result;
  }
  return taps;
}

std::vector<host::LayerFinding> Job::findings(const std::map<int64_t, host::Deviation>& deviations) const {
  std::vector<host::LayerFinding> found = layers.map([&](const QuantizedLayer& layer) {
    const Origin& origin = *calls.outline.calls[layer.call].origin;
    const auto measured = deviations.find(result_of(layer.call).value_or(-1));
    return host::LayerFinding{origin.node, origin.module_path, layer.format,
                              10 * std::log10(layer.weight_signal_to_noise),
                              measured != deviations.end() ? measured->second.decibels() : NAN};
  });
  for (auto entry = deviations.lower_bound(kJudged); entry != deviations.end(); ++entry)
    found.push_back({results[entry->first - kJudged].name, "", "output", NAN, entry->second.decibels()});
  return found;
}

Attempt::Attempt(const std::list<Graph>& originals, const Policy& policy, const List<IntegerPorts>& ports) {
  for (const Graph& original : originals) {
    copy_graph(original, methods.emplace_back());
    jobs.emplace_back(methods.back(), policy, ports[std::ssize(jobs)]);
  }
}

std::unique_ptr<Attempt> Quantizer::decide(const Overrides& overrides) const {
  Quantization widened = wanted;
  for (const auto& [name, format] : overrides) widened.overrides.emplace_back(name, NumberFormat{format});
  const Policy policy(rules, widened, origins_of(methods));
  auto made = std::make_unique<Attempt>(methods, policy, ports);
  for (int64_t index = 0; Job & job : made->jobs) job.decide(policy, seen[index++]);
  return made;
}

std::unique_ptr<Attempt> Quantizer::attempt(const Overrides& overrides,
                                            const std::set<std::string>* only) const {
  std::unique_ptr<Attempt> made = decide(overrides);
  for (int64_t index = 0; Job & job : made->jobs) {
    if (only != nullptr) job.keep_only(*only, rules);
    job.insert(seen[index++]);
  }
  return made;
}

}  // namespace rushlight::compiler
