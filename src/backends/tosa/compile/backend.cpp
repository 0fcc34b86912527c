#include "backends/tosa/compile/backend.h"

#include "backends/tosa/compile/lowering.h"
#include "base/letter_case.h"
#include "base/text.h"
#include "ir/rewrite.h"

namespace rushlight::tosa {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

void hold_ancestors(Node& node, const Origin* origin, const std::shared_ptr<const Origin>& held) {
  if (node.origin.get() != origin) return;
  node.origin = held;
  for (const Value input : node.inputs) {
    if (input) hold_ancestors(input.node(), origin, held);
  }
}

/// TOSA's indices are int32, and one out of range is unpredictable.
Value checked(Value index, const Node& gather) {
  const Value safe = convert(checked_index(index, gather.inputs[0].size(gather.axis())), DType::kInt32);
  hold_ancestors(safe.node(), gather.origin.get(),
                 held_on_cpu(*gather.origin, "its indices must be checked first"));
  return emit(kCheckedIndex, {safe}, index.type());
}

/// Checks the indices before the call rearranges them.
Value checked_before_views(Value index, const Node& gather) {
  const Node& node = index.node();
  const bool is_view =
      node.primitive->role == Role::kView && !node.is(kBitcast) && node.origin == gather.origin;
  return is_view ? remake(node, {checked_before_views(node.inputs[0], gather)}) : checked(index, gather);
}

/// Checks them in the shape that `GATHER` takes, since the profile FP cannot rearrange integers.
Value checked_as_rows(const Node& gather) {
  const int64_t axis = gather.axis();
  const Value index = gather.inputs[steps::Gather::kIndex];
  if (const Value vector = compiler::index_vector(gather))
    return expand(along(checked(unsqueeze(vector, 0), gather), axis, index.rank()), index.shape());
  const Value moved = move_axis(index, axis, -1);
  return move_axis(reshape(checked(flatten(moved, 0, -2), gather), moved.shape()), -1, axis);
}

bool needs_check(const Node& gather) {
  Value index = gather.inputs[steps::Gather::kIndex];
  while (index.node().primitive->role == Role::kView) index = index.node().inputs[0];
  return !index.node().is_static && !index.node().is(kCheckedIndex) && gather.origin &&
         gather.origin->held_because.empty() && is_float(gather.outputs[0].dtype) &&
         std::ranges::all_of(gather.outputs[0].shape, &Size::is_constant) &&
         gather.inputs[0].size(gather.axis()).high() <= INT32_MAX;
}

std::shared_ptr<const compiler::Backend> open(const std::string& name, compiler::Options& /*options*/) {
  return std::make_shared<Backend>(Specification::parse(name.substr(kTargets.prefix.size())));
}

/// Such as "TOSA-1.0+INT+int16".
std::string respell(std::string_view lower) {
  return join(split(lower, "+"), "+", [](std::string_view part) {
    return part.starts_with("tosa") || part == "int" || part == "fp" ? upper_case(part) : std::string(part);
  });
}

}  // namespace

constexpr compiler::TargetFamily kTargets{"tosa:", open, respell};

void Backend::prepare(Graph& method) const {
  const auto check_indices = [this](const Node& node) {
    if (specification_.is_u55 || !needs_check(node)) return Values();
    const Value index =
        specification_.has_integers ? checked_before_views(node.inputs[1], node) : checked_as_rows(node);
    return Values{remake(node, {node.inputs[0], index})};
  };
  rewrite(method, {{"check indices on the CPU", &kGather, check_indices}}, Merge::kWithinCalls);
}

void Backend::check(const Graph& group) const { Lowering(specification_).run(group); }

compiler::Payload Backend::compile(const Graph& partition, const compiler::Dump& dump) const {
  Lowering lowering(specification_);
  const Bytes bytes = write_program(lowering.run(partition));
  dump("tosa", bytes.text());
  return Backend::adopt(bytes, partition.input_names, partition.output_names);
}

compiler::Payload Backend::adopt(const Bytes& bytes, const List<std::string>& inputs,
                                 const List<std::string>& outputs) const {
  return {bytes, join(inputs, ",") + ";" + join(outputs, ",")};
}

}  // namespace rushlight::tosa
