#include "compiler/quantize/annotate.h"

namespace rushlight::compiler {
namespace {

using enum ir::Sharing;
using Call = CallGraph::Call;

constexpr int64_t kNoCall = -1;

class Annotator {
 public:
  Annotator(const CallGraph& graph, const Policy& policy)
      : graph_(graph),
        policy_(policy),
        rules_(policy.rules()),
        producers_(graph.tensors.size(), kNoCall),
        consumers_(graph.tensors.size()),
        is_fused_away_(graph.tensors.size()),
        may_give_float_(graph.calls.size()),
        slots_of_(graph.tensors.size()) {
    result_.tensor_groups = Ints(graph.tensors.size(), kNoGroup);
    for (int64_t call = 0; call < graph.calls.size(); ++call) {
      for (const int64_t tensor : graph.calls[call].outputs) producers_[tensor] = call;
      for (const int64_t tensor : graph.calls[call].inputs) consumers_[tensor].push_back(call);
    }
  }

  Annotations run() {
    const Ints calls = ir::range(0, graph_.calls.size());
    for (const int64_t call : calls) choose_format(call);
    keep_float_before_casts();
    keep_float_before_magnifiers();
    if (rules_.mixes_float) keep_float_beside_float();
    for (const int64_t call : calls) fuse_followers(call);
    for (const int64_t call : calls) assign_slots(call);
    assign_ports();
    number_groups();
    if (rules_.mixes_float) find_curves();
    for (const int64_t call : calls) choose_precision(call);
    return std::move(result_);
  }

 private:
  /// A tensor in one encoding. Slots that share a scale are merged into a group, by union-find.
  struct Slot {
    int64_t tensor;
    Encoding encoding;
    int64_t parent;
  };

  ir::Sharing sharing(int64_t call) const { return graph_.calls[call].origin->sharing; }
  bool is_layer(int64_t call) const { return graph_.calls[call].is_layer(); }
  bool is_calibrated(int64_t call) const {
    return result_.calls[call].format && !result_.calls[call].format->is_dynamic;
  }

  /// Such a layer stays quantized in spite of any hazard.
  static bool is_4_bit_layer(const Call& call, const Format& format) {
    return call.is_layer() && format.has_4_bit_weights();
  }

  Ints readers_of(int64_t call) const {
    Ints readers;
    for (const int64_t tensor : graph_.calls[call].outputs) readers = std::move(readers) + consumers_[tensor];
    return readers;
  }

  void choose_format(int64_t index) {
    const Call& call = graph_.calls[index];
    Policy::Choice choice = policy_.choose(*call.origin);
    if (call.tied_layer >= 0 && choice.strength == 0)
      choice = policy_.choose(*graph_.calls[call.tied_layer].origin);
    if (call.is_embedding && choice.format && rules_.has_block_kernels) choice.format->is_dynamic = true;
    if (call.is_dynamic && choice.strength == 0) choice.format = policy_.dynamic_format();
    std::string obstacle = "no override names it";
    if (choice.strength > 0) obstacle = fmt::format("the override for '{}' says so", choice.override);
    if (choice.format) obstacle = find_obstacle(call, *choice.format, choice.strength > 0);
    strengths_.push_back(choice.strength);
    result_.calls.push_back({obstacle.empty() ? choice.format : std::nullopt, obstacle,
                             Ints(call.inputs.size(), kNoGroup), index});
  }

  std::string find_obstacle(const Call& call, const Format& format, bool is_overridden) const {
    if (call.has_experts) return format.has_block_kernels ? "" : "experts are quantized only in blocks of 32";
    if (format.is_dynamic) {
      if (call.layer == Call::Layer::kLinear || (call.is_embedding && rules_.has_block_kernels)) return {};
      return fmt::format("{} is only for linear layers with constant weights", format.name);
    }
    if (call.accumulates && !is_overridden) return "it accumulates in state, which no fixed range holds";
    if (!call.hazard.empty() && !is_overridden && !is_4_bit_layer(call, format)) return call.hazard;
    const ir::Sharing kind = call.origin->sharing;
    const bool lacks_table =
        rules_.mixes_float && kind == kCurve && (call.inputs.size() != 1 || format.activations.bits() > 8);
    if (rules_.scales_of(kind) == Scales::kFloat || lacks_table)
      return fmt::format("{} has no {} form of it", rules_.name, format.name);
    for (const int64_t tensor : call.inputs + call.outputs) {
      if (!graph_.tensors[tensor].obstacle.empty()) return graph_.tensors[tensor].obstacle;
    }
    return {};
  }

  void choose_precision(int64_t call) {
    if (graph_.calls[call].has_precision && !result_.calls[call].format && strengths_[call] == 0)
      result_.calls[call].precision = rules_.precision;
  }

  void leave_in_float(int64_t call, std::string_view reason) {
    result_.calls[call].format.reset();
    result_.calls[call].why_float = reason;
  }

  /// A float that is cast to an integer may be an index, which the least rounding would change.
  void keep_float_before_casts() {
    std::vector<bool> is_exact(graph_.calls.size());
    for (int64_t call = graph_.calls.size() - 1; call >= 0; --call) {
      const Ints readers = readers_of(call);
      const bool only_feeds_casts =
          !readers.empty() && !is_layer(call) && strengths_[call] == 0 &&
          std::ranges::all_of(readers, [&](int64_t reader) { return bool(is_exact[reader]); });
      if (!graph_.calls[call].casts_to_integers && !only_feeds_casts) continue;
      is_exact[call] = true;
      leave_in_float(call, "its result is cast to integers");
    }
  }

  /// What leads only into a call that magnifies rounding stays in float, back to the nearest layer or join.
  void keep_float_before_magnifiers() {
    Ints magnifiers(graph_.calls.size(), kNoCall);
    const auto varies = [&](int64_t tensor) { return !graph_.tensors[tensor].is_constant; };
    for (int64_t index = graph_.calls.size() - 1; index >= 0; --index) {
      const Call& call = graph_.calls[index];
      const Ints ahead = readers_of(index).map([&](int64_t reader) { return magnifiers[reader]; });
      if (call.magnifies) magnifiers[index] = index;
      if (call.magnifies || ahead.empty() || ahead.contains(kNoCall) || strengths_[index] > 0) continue;
      if (!is_layer(index) && std::ranges::count_if(call.inputs, varies) <= 1) magnifiers[index] = ahead[0];
      if (!is_calibrated(index) || is_4_bit_layer(call, *result_.calls[index].format)) continue;
      leave_in_float(index,
                     fmt::format("'{}' would magnify its rounding", graph_.calls[ahead[0]].origin->node));
    }
  }

  /// A call beside a float one would only round numbers that are there in float anyway.
  void keep_float_beside_float() {
    const auto is_float_call = [&](int64_t call) { return call != kNoCall && !is_calibrated(call); };
    const auto leave = [&](int64_t call, const Ints& neighbours, std::string_view reason) {
      if (is_calibrated(call) && !is_layer(call) && strengths_[call] == 0 &&
          std::ranges::any_of(neighbours, is_float_call))
        leave_in_float(call, reason);
    };
    for (int64_t call = 0; call < graph_.calls.size(); ++call)
      leave(call, graph_.calls[call].inputs.map([&](int64_t tensor) { return producers_[tensor]; }),
            "its input comes in float");
    for (int64_t call = graph_.calls.size() - 1; call >= 0; --call) {
      for (const int64_t tensor : graph_.calls[call].outputs)
        leave(call, consumers_[tensor], "its result is wanted in float");
    }
  }

  bool is_fused_to_earlier(int64_t call) const {
    return std::ranges::any_of(graph_.calls[call].inputs,
                               [&](int64_t tensor) { return is_fused_away_[tensor]; });
  }

  /// The only call that reads this one's only result, if the two may be fused.
  int64_t follower(int64_t call) const {
    const Ints& outputs = graph_.calls[call].outputs;
    if (outputs.size() != 1 || consumers_[outputs[0]].size() != 1 || graph_.tensors[outputs[0]].is_output)
      return kNoCall;
    const int64_t next = consumers_[outputs[0]][0];
    if (graph_.calls[next].origin->held_because.empty() != graph_.calls[call].origin->held_because.empty())
      return kNoCall;
    if (!is_calibrated(next) || is_fused_to_earlier(next)) return kNoCall;
    const bool agrees =
        result_.calls[next].format->activations.agrees_with(result_.calls[call].format->activations);
    return agrees || (strengths_[next] == 0 && graph_.calls[next].inputs.size() == 1) ? next : kNoCall;
  }

  bool is_residual(int64_t call) const {
    const Ints& inputs = graph_.calls[call].inputs;
    return sharing(call) == kAdd && inputs.size() == 2 &&
           graph_.tensors[inputs[0]].shape == graph_.tensors[inputs[1]].shape;
  }

  bool is_fusable_clamp(int64_t call, const Format& format) const {
    if (rules_.fuses_widely)
      return (sharing(call) == kRectifier || sharing(call) == kClamp) &&
             graph_.calls[call].inputs.size() == 1;
    return sharing(call) == kRectifier && graph_.calls[call].clamps_from_zero &&
           !format.activations.symmetric;
  }

  void fuse_followers(int64_t head) {
    if (!is_calibrated(head) || is_fused_to_earlier(head)) return;
    const Format format = *result_.calls[head].format;
    Ints fused{head};
    const auto extend = [&](auto can_join) {
      const int64_t next = follower(fused[-1]);
      if (next == kNoCall || !can_join(next)) return;
      is_fused_away_[graph_.calls[fused[-1]].outputs[0]] = true;
      result_.calls[next].format = format;
      fused.push_back(next);
    };
    if (is_layer(head) && rules_.fuses_widely) extend([&](int64_t call) { return is_residual(call); });
    if (is_layer(head) || (rules_.fuses_widely && rules_.scales_of(sharing(head)) == Scales::kSeparate))
      extend([&](int64_t call) { return is_fusable_clamp(call, format); });
    for (const int64_t call : fused) result_.calls[call].last_fused = fused[-1];
    if (is_layer(head) && rules_.mixes_float) may_give_float_[fused[-1]] = true;
  }

  int64_t slot(int64_t tensor, const Encoding& encoding) {
    for (const int64_t known : slots_of_[tensor]) {
      if (slots_[known].encoding.agrees_with(encoding)) return known;
    }
    slots_.push_back({tensor, encoding, slots_.size()});
    return slots_of_[tensor].emplace_back(slots_.size() - 1);
  }

  int64_t root(int64_t slot) {
    while (slots_[slot].parent != slot) slot = slots_[slot].parent = slots_[slots_[slot].parent].parent;
    return slot;
  }

  /// If any reader wants floats, it gets them unrounded, and the others round a copy.
  bool is_wanted_in_integers(int64_t tensor) const {
    return graph_.tensors[tensor].is_integer_port ||
           (!graph_.tensors[tensor].is_output && !consumers_[tensor].empty() &&
            std::ranges::all_of(consumers_[tensor], [&](int64_t call) { return is_calibrated(call); }));
  }

  void assign_slots(int64_t index) {
    if (!is_calibrated(index)) return;
    const Call& call = graph_.calls[index];
    const Scales scales = rules_.scales_of(sharing(index));
    Encoding encoding = result_.calls[index].format->activations;
    // An override outranks what comes from a call that has a weaker one.
    if (scales == Scales::kInherited && !call.inputs.empty() &&
        result_.tensor_groups[call.inputs[0]] != kNoGroup &&
        strengths_[producers_[call.inputs[0]]] >= strengths_[index])
      encoding = slots_[result_.tensor_groups[call.inputs[0]]].encoding;

    Ints used;
    for (int64_t i = 0; i < call.inputs.size(); ++i) {
      if (!is_fused_away_[call.inputs[i]])
        used.push_back(result_.calls[index].input_groups[i] = slot(call.inputs[i], encoding));
    }
    for (const int64_t tensor : call.outputs) {
      const bool stays_float = may_give_float_[index] && !is_wanted_in_integers(tensor);
      if (!is_fused_away_[tensor] && !stays_float)
        used.push_back(result_.tensor_groups[tensor] = slot(tensor, encoding));
    }
    if (scales == Scales::kSeparate) return;
    for (const int64_t other : used) {
      const std::array roots{root(used[0]), root(other)};
      slots_[std::ranges::max(roots)].parent = std::ranges::min(roots);
    }
  }

  /// A port that no call has quantized takes the encoding of its first reader, or else the model's.
  void assign_ports() {
    const std::optional<Format>& format = policy_.model_format();
    for (int64_t tensor = 0; tensor < graph_.tensors.size(); ++tensor) {
      if (!graph_.tensors[tensor].is_integer_port || result_.tensor_groups[tensor] != kNoGroup) continue;
      if (!slots_of_[tensor].empty()) {
        result_.tensor_groups[tensor] = slots_of_[tensor][0];
      } else if (format && !format->is_dynamic && graph_.tensors[tensor].obstacle.empty()) {
        result_.tensor_groups[tensor] = slot(tensor, format->activations);
      }
    }
  }

  /// Until now, the result has held slots in the place of groups.
  void number_groups() {
    Ints groups;
    for (int64_t slot = 0; slot < slots_.size(); ++slot) {
      if (root(slot) == slot) result_.groups.push_back({slots_[slot].encoding});
      groups.push_back(root(slot) == slot ? result_.groups.size() - 1 : groups[root(slot)]);
      result_.groups[groups[slot]].tensors.push_back(slots_[slot].tensor);
    }
    const auto renumber = [&](Ints& slots) {
      for (int64_t& slot : slots) {
        if (slot != kNoGroup) slot = groups[slot];
      }
    };
    renumber(result_.tensor_groups);
    for (Annotations::Call& call : result_.calls) renumber(call.input_groups);
  }

  void find_curves() {
    for (Annotations::Group& group : result_.groups) {
      const int64_t tensor = group.tensors[0];
      if (group.tensors.size() != 1 || consumers_[tensor].size() != 1 || graph_.tensors[tensor].is_output ||
          graph_.tensors[tensor].is_integer_port || slots_of_[tensor].size() != 1)
        continue;
      const int64_t reader = consumers_[tensor][0];
      if (sharing(reader) == kCurve && is_calibrated(reader) && graph_.calls[reader].outputs.size() == 1)
        group.curve = reader;
    }
  }

  const CallGraph& graph_;
  const Policy& policy_;
  const TargetRules& rules_;
  Ints producers_;
  List<Ints> consumers_;
  /// For each tensor, whether it lies between fused calls.
  std::vector<bool> is_fused_away_;
  std::vector<bool> may_give_float_;
  List<Ints> slots_of_;
  Ints strengths_;
  List<Slot> slots_;
  Annotations result_;
};

}  // namespace

bool CallGraph::Call::takes_constants() const {
  return !is_layer() &&
         List<ir::Sharing>{kLayer, kAdd, kArithmetic, kRearrange, kJoin, kChoice}.contains(origin->sharing);
}

Policy::Policy(TargetRules rules, const Quantization& wanted, const Origins& origins)
    : rules_(std::move(rules)),
      model_format_(rules_.resolve(wanted, wanted)),
      dynamic_format_(model_format_) {
  if (wanted.format == "int8" && rules_.formats.contains("da8w8"))
    dynamic_format_ = rules_.resolve({"da8w8"}, wanted);
  for (const auto& [name, format] : wanted.overrides)
    overrides_.push_back({name, Selector(name, origins, "the override for"), rules_.resolve(format, wanted),
                          rules_.has_fp16 && format.format == "float"});
}

Policy::Choice Policy::choose(const ir::Origin& origin) const {
  Choice choice{model_format_};
  for (const Override& each : overrides_) {
    const int64_t strength = each.selector.strength(origin);
    if (strength > 0 && strength >= choice.strength)
      choice = {each.format, strength, each.name, each.is_for_cpu};
  }
  return choice;
}

bool Policy::folds(const ir::Origin& norm, const ir::Origin& layer) const {
  const Choice ours = choose(norm);
  const Choice theirs = choose(layer);
  const auto name = [](const Choice& choice) { return choice.format ? choice.format->name : ""; };
  return ours.strength <= theirs.strength || name(ours) == name(theirs);
}

Annotations annotate(const CallGraph& graph, const Policy& policy) { return Annotator(graph, policy).run(); }

}  // namespace rushlight::compiler
