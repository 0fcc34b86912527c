#include "compiler/passes/embeddings.h"
#include "compiler/quantize/guard.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

class CandidateFinder {
 public:
  explicit CandidateFinder(const Policy& policy) : policy_(policy) {}

  void visit(const Job& job) {
    const List<Annotations::Call>& decided = job.annotations.calls;
    // The candidates, by the last of their fused calls, and by the groups that they touch.
    std::map<int64_t, int64_t> by_end;
    std::map<int64_t, std::set<int64_t>> by_group;
    Ints sharing;
    for (int64_t index = 0; index < decided.size(); ++index) {
      const ir::Origin& origin = *job.calls.outline.calls[index].origin;
      const Annotations::Call& call = decided[index];
      if (!call.is_lossy() || policy_.choose(origin).strength > 0) continue;
      // A tied embedding follows its layer.
      if (job.calls.outline.calls[index].tied_layer >= 0) continue;
      if (!call.format) {
        candidates[add(job, index)].is_float = true;
        continue;
      }
      if (by_end.contains(call.last_fused)) {
        attach(by_end.at(call.last_fused), origin.node);
      } else if (call.format->is_dynamic || policy_.rules().scales_of(origin.sharing) == Scales::kSeparate) {
        by_end[call.last_fused] = add(job, index);
      } else {
        sharing.push_back(index);
        continue;
      }
      for (const int64_t group : groups_of(job, index)) by_group[group].insert(by_end.at(call.last_fused));
    }
    for (const CallGraph::Call& call : job.calls.outline.calls) {
      const auto layer = call.tied_layer < 0
                             ? places_.end()
                             : places_.find(job.calls.outline.calls[call.tied_layer].origin->node);
      if (layer != places_.end()) attach(layer->second, call.origin->node);
    }
    for (const int64_t index : sharing) {
      const Ints groups = groups_of(job, index);
      if (groups.empty()) continue;
      std::set<int64_t>& owners = by_group[groups[0]];
      if (owners.empty()) owners.insert(add(job, index));
      for (const int64_t owner : owners) attach(owner, job.calls.outline.calls[index].origin->node);
    }
  }

  List<Candidate> candidates;

 private:
  static Ints groups_of(const Job& job, int64_t call) {
    Ints groups = job.annotations.calls[call].input_groups +
                  job.calls.outline.calls[call].outputs.map(
                      [&](int64_t tensor) { return job.annotations.tensor_groups[tensor]; });
    std::erase(groups, kNoGroup);
    return groups;
  }

  /// Methods that have a node of one name, and the parts of a decomposed call, can only change together.
  int64_t add(const Job& job, int64_t index) {
    const CallGraph::Call& call = job.calls.outline.calls[index];
    const auto [entry, is_new] = places_.try_emplace(call.origin->node, candidates.size());
    if (is_new) candidates.push_back({{call.origin->node}, {call.origin->node}});
    Candidate& candidate = candidates[entry->second];
    candidate.is_linear |= call.layer == CallGraph::Call::Layer::kLinear;
    for (const ir::Node* node : job.calls.nodes[index]) {
      if (is_embedding(*node)) candidate.weights += static_cast<double>(node->inputs[0].count().constant());
      if (!has_weights(*node)) continue;
      const auto weights = static_cast<double>(node->inputs[steps::Layer::kWeight].count().example());
      const ir::Shape& shape =
          node->is(ir::kConvTranspose) ? node->inputs[steps::Layer::kX].shape() : node->outputs[0].shape;
      candidate.weights += weights;
      candidate.multiply_adds +=
          weights * static_cast<double>(product(shape.without(node->is(ir::kMatmul) ? -1 : 1)).example());
    }
    return entry->second;
  }

  /// Where floats cost little, the annotator leaves a call beside a float one in float by itself. Elsewhere
  /// the call needs an override of its own.
  void attach(int64_t owner, const std::string& node) {
    Candidate& candidate = candidates[owner];
    if (candidate.nodes.insert(node).second && !policy_.rules().mixes_float)
      candidate.widened.push_back(node);
  }

  const Policy& policy_;
  std::map<std::string, int64_t> places_;
};

}  // namespace

List<Candidate> find_candidates(const Attempt& attempt, const Policy& policy) {
  CandidateFinder finder(policy);
  for (const Job& job : attempt.jobs) finder.visit(job);
  return std::move(finder.candidates);
}

std::map<std::string, std::string> override_names(const Origins& origins) {
  std::map<std::string, std::set<std::string>> nodes_in;
  std::map<std::string, std::set<std::string>> modules_of;
  for (const ir::Origin* origin : origins) {
    const std::string path = origin->module_path + ".";
    modules_of[origin->node].insert(origin->module_path);
    for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1))
      nodes_in[path.substr(0, dot)].insert(origin->node);
  }
  std::map<std::string, std::string> names;
  for (const auto& [node, modules] : modules_of) {
    const std::string& module = *modules.begin();
    names[node] =
        modules.size() == 1 && !module.empty() && nodes_in[module].size() == 1 ? module : "node:" + node;
  }
  return names;
}

}  // namespace rushlight::compiler
