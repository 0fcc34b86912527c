#include "backends/cpu/rules.h"
#include "backends/cpu/stored_weights.h"
#include "steps/sequences.h"

namespace rushlight::cpu {
namespace {

/// What the step lacks runs as a loop of other steps: a projection, other types, and weights that are inputs.
Values lower_recurrent(const Node& node) {
  const RecurrentInputs given = recurrent_inputs(node);
  const auto& [x, is_padding, weights, state] = given;
  if (node.is_static || weights.projection || !weights.hidden.node().is_static || x.size(0) == 0 ||
      weights.hidden.count() == 0 || std::ranges::any_of(node.inputs, [&](Value input) {
        return input && input != given.is_padding && input.dtype() != DType::kFloat32;
      }))
    return {};
  const Size units = weights.hidden.size(1);
  const Value by_gate = reshape(weights.hidden, {floor_div(weights.hidden.size(0), units), units, units});
  const StoredWeights stored(by_gate, precision_of(node), {units.constant(), true});
  const Values inputs{given.projected(), stored.packed(1), state[0], weights.hidden_bias};
  const Values results =
      add_node(kPrimitive<steps::Recurrence>, inputs + state.from(1),
               List<Type>{node.outputs[-1]} + node.outputs.before(-1).from(1), node.attributes)
          .results();
  return Values{pick(results[0], 0, x.size(0) - 1)} + results.from(1) + Values{results[0]};
}

}  // namespace

Rule recurrent_lowering() { return {"use the recurrence step", &kRecurrent, lower_recurrent}; }

}  // namespace rushlight::cpu
