#include "compiler/schedule/bufferizer.h"

#include "ir/ops.h"
#include "ir/strides.h"

namespace rushlight::compiler {

using namespace ir;  // NOLINT(google-build-using-namespace)
using plan::Action;
using plan::Region;

void Bufferizer::add(const Node& node) {
  if (is_folded(node) || node.is(kKeep)) return;
  add_steps(node);
  if (!node.blocks.empty()) last_kernel_ = -1;
  if (last_kernel_ >= 0) locate_labels(node);
}

void Bufferizer::locate_labels(const Node& node) {
  for (const Label& label : node.labels) {
    const View& view = places_.at(&node)[label.result];
    if (!located_labels_.insert(label.name).second) continue;
    // A view comes with no step, so it may be all that still wants its buffer.
    Buffer& buffer = schedule_.buffers[view.buffer];
    buffer.last_step = std::max(buffer.last_step, last_kernel_);
    schedule_.label_locations.push_back({label, last_kernel_, view});
  }
}

void Bufferizer::add_steps(const Node& node) {
  origin_ = node.origin;
  if (node.primitive->role == Role::kView) return add_view(node);
  if (node.is(kIf)) return add_branch(node);
  if (node.is(kWhile)) return add_loop(node);
  if (!node.is(kRead) && !node.is(kCheck)) return add_computation(node);
  add_step({.action = node.is(kRead) ? Action::Read : Action::Check,
            .inputs = node.inputs.map([this](Value x) { return operand(x); }),
            .attributes = node.attributes});
}

void Bufferizer::place(const Node& node, const List<View>& views) {
  for (const View& view : views)
    uses_[view.buffer].busy_until = std::max(uses_[view.buffer].busy_until, facts_.at(&node).last_use);
  places_[&node] = views;
}

View Bufferizer::allocate(const Type& type, const Ints& order, Region region, int64_t index) {
  schedule_.buffers.push_back({region, type.bytes(), index});
  uses_.emplace_back();
  return {schedule_.buffers.size() - 1, type.dtype, type.shape, dense_strides(type.shape, order), 0};
}

View Bufferizer::allocate(const Type& type, Region region, int64_t index) {
  return allocate(type, range(0, type.shape.size()), region, index);
}

View Bufferizer::operand(Value value, const Need& need) {
  const View view = locate(value, need.order);
  return need.is_met_by(view) ? view : copy_to_meet(view, need);
}

View Bufferizer::operand(Value value) { return locate(value, all_axes(value)); }

View Bufferizer::locate(Value value, const Ints& order) {
  const Node& node = value.node();
  if (!is_folded(node)) return places_.at(&node)[value.index()];
  if (node.is(kExpand))
    return apply_view(node, locate(node.inputs[0],
                                   node.inputs[0].rank() == value.rank() ? order : all_axes(node.inputs[0])))
        .value();
  const auto [entry, is_new] = weights_.try_emplace({&node, value.index(), order});
  if (is_new) {
    entry->second = allocate(value.type(), order, Region::Constant, schedule_.weights.size());
    schedule_.weights.push_back({value, order});
  }
  return entry->second;
}

View Bufferizer::copy_to_meet(const View& view, const Need& need) {
  // What repeats along an axis is copied once, where the need allows.
  View distinct = view;
  for (const int64_t axis : need.order.before(-1)) {
    if (need.kind == Need::Kind::kUnitStride && view.strides[axis] == 0) distinct.shape[axis] = 1;
  }
  View result = allocate({view.dtype, distinct.shape}, need.order);
  copy(distinct, result);
  for (const int64_t axis : need.order) {
    if (distinct.shape[axis] != view.shape[axis]) result.strides[axis] = 0;
  }
  result.shape = view.shape;
  return result;
}

void Bufferizer::copy(const View& from, const View& to) {
  if (from != to) add_step({Action::Kernel, &steps::Copy::kStep, {from}, {to}});
}

void Bufferizer::move(List<View> sources, const List<View>& destinations) {
  const auto stays = [&](int64_t i) {
    const View& to = destinations[i];
    return sources[i].buffer == to.buffer && sources[i].offset == to.offset &&
           same_strides(to.shape, sources[i].strides, to.strides);
  };
  Ints moving;
  Ints overwritten;
  for (int64_t i = 0; i < sources.size(); ++i) {
    touch(destinations[i]);
    if (stays(i)) continue;
    moving.push_back(i);
    overwritten.push_back(destinations[i].buffer);
  }
  for (const int64_t i : moving) {
    if (overwritten.contains(sources[i].buffer))
      sources[i] = copy_to_meet(sources[i], {Need::Kind::kDense, range(0, sources[i].shape.size())});
  }
  for (const int64_t i : moving) copy(sources[i], destinations[i]);
}

void Bufferizer::touch(const View& view) {
  if (view.buffer < 0) return;
  Buffer& buffer = schedule_.buffers[view.buffer];
  buffer.first_step = std::min(buffer.first_step, schedule_.steps.size());
  buffer.last_step = schedule_.steps.size();
}

int64_t Bufferizer::add_step(Step step) {
  for (const View& view : step.inputs + step.outputs) touch(view);
  step.origin = origin_;
  last_kernel_ = step.action == Action::Kernel ? schedule_.steps.size() : -1;
  schedule_.steps.push_back(std::move(step));
  return schedule_.steps.size() - 1;
}

void Bufferizer::add_view(const Node& node) {
  const View input = operand(node.inputs[0]);
  std::optional<View> view = apply_view(node, input);
  place(node, {view ? *view : reshape_by_copying(node, input)});
}

/// The copy is due anyway, so it also gives the layout that the users want, or fills a concatenation.
View Bufferizer::reshape_by_copying(const Node& node, const View& input) {
  const Ints& wanted = facts_.at(&node).wanted_order;
  const Type& type = node.outputs[0];
  const auto as_input = [&](const Shape& strides) {
    return reshaped_strides(type.shape, strides, input.shape);
  };
  if (!node.is(kReshape) || wanted.empty() || !as_input(dense_strides(type.shape, wanted)))
    return apply_view(node, copy_to_meet(input, {Need::Kind::kDense, all_axes(node.inputs[0])})).value();
  const std::optional<View> part = destination_of(node);
  View result = part && as_input(part->strides) ? *part : allocate(type, wanted);
  copy(input, {result.buffer, result.dtype, input.shape, as_input(result.strides).value(), result.offset});
  return result;
}

/// Where the view lies in the concatenation that takes it, perhaps after permutes.
std::optional<View> Bufferizer::destination_of(const Node& view) {
  const NodeFacts& facts = facts_.at(&view);
  if (facts.concatenation != nullptr)
    return facts.wanted_order.empty() ? std::nullopt : part_of_concatenation(view, facts.wanted_order);
  if (facts.users != 1 || !facts.user->is(kPermute) || facts.user->parent != view.parent) return std::nullopt;
  std::optional<View> part = destination_of(*facts.user);
  if (part) {
    part->shape = view.outputs[0].shape;
    part->strides = part->strides.take(inverse(facts.user->get(kPermutation)));
  }
  return part;
}

void Bufferizer::add_computation(const Node& node) {
  List<View> inputs;
  for (const Value input : node.inputs) {
    if (input && !is_folded(input.node())) inputs.push_back(operand(input));
  }
  const Ints& wanted = facts_.at(&node).wanted_order;
  const bool takes_wanted = !wanted.empty() && takes_wanted_order(node);
  const Ints order = takes_wanted ? wanted : result_order(node, inputs);
  inputs = range(0, node.inputs.size()).map([&](int64_t i) {
    if (i == 0 && takes_wanted && !node.is(kConcat))
      return operand(node.inputs[i], {Need::Kind::kUnitStride, order});
    return node.inputs[i] ? operand(node.inputs[i], need_of(node, i, order)) : View();
  });
  // A delegate of fixed sizes is bound at load, so neither its buffers nor even the stride of an axis of size
  // 1 may vary.
  const auto varies = [this](const View& view) {
    return !view.offset.is_constant() || !schedule_.buffers[view.buffer].bytes.is_constant();
  };
  if (node.is(kDelegate) && !node.has(steps::Delegation::kSizes)) {
    for (View& input : inputs) {
      if (varies(input)) input = copy_to_meet(input, {Need::Kind::kDense, range(0, input.shape.size())});
      input.strides = dense_strides(input.shape);
    }
  }
  std::optional<View> given =
      wholes_.contains(&node) ? wholes_.at(&node).first : part_of_concatenation(node, order);
  if (!given) given = overwritable(node, inputs, order);
  const int64_t kept = node.is(kDelegate) ? node.get(steps::Delegation::kStateCount) : 0;
  const List<View> outputs = range(0, node.outputs.size()).map([&](int64_t i) {
    if (i >= node.outputs.size() - kept) return inputs[i - node.outputs.size()];
    if (i == 0 && given) return *given;
    return node.outputs[i].shape.size() == order.size() ? allocate(node.outputs[i], order)
                                                        : allocate(node.outputs[i]);
  });
  place(node, outputs);

  if (node.is(kConcat)) return add_concat(node, inputs, outputs[0]);
  if (node.is(kUpdate)) {
    copy(inputs[0], outputs[0]);
    return copy(inputs[1],
                sliced(outputs[0], node.sizes(Slicing::kStart), inputs[1].shape, node.sizes(Slicing::kStep)));
  }
  if (node.primitive->step == nullptr) unsupported("the CPU has no step for {}", node.primitive->name);
  Step step{Action::Kernel, node.primitive->step, inputs, outputs, node.attributes};
  // Its levels are a promise to the compiler alone.
  if (node.is(kDequantize)) step.attributes = {};
  if (node.is(kCustom)) {
    step.custom_name = node.get(kKernelName);
    step.attributes.erase(kKernelName);
  }
  if (node.is(kDelegate)) {
    step.partition = node.get(kPartitionNumber);
    step.attributes.erase(kPartitionNumber);
  }
  add_step(std::move(step));
}

std::optional<View> Bufferizer::overwritable(const Node& node, const List<View>& inputs,
                                             const Ints& order) const {
  for (int64_t i = 0; i < inputs.size(); ++i) {
    const View& view = inputs[i];
    if (view.buffer < 0 || !may_overwrite(node, i) || view.dtype != node.outputs[0].dtype) continue;
    const bool is_updated = updates(node, i);
    const BufferUse& use = uses_[view.buffer];
    const bool is_ours =
        schedule_.buffers[view.buffer].region == Region::Arena || (is_updated && use.takes_updates);
    const bool is_dense =
        Need{Need::Kind::kDense, is_updated ? order_of(view.shape, view.strides) : order}.is_met_by(view);
    const bool reads_in_step = node.primitive->is_elementwise();
    const bool is_read_elsewhere = std::ranges::any_of(inputs.without(i), [&](const View& other) {
      return other.buffer == view.buffer && !(reads_in_step && other == view);
    });
    if (is_ours && is_dense && !is_read_elsewhere && use.busy_until <= facts_.at(&node).position) return view;
  }
  return std::nullopt;
}

std::optional<View> Bufferizer::part_of_concatenation(const Node& node, const Ints& order) {
  const Node* concat = facts_.at(&node).concatenation;
  if (concat == nullptr || !may_write_slice(node, concat->axis(), order) ||
      std::ranges::any_of(concat->outputs[0].shape, &Size::depends_on_data))
    return std::nullopt;
  if (!wholes_.contains(concat)) {
    const std::optional<View> outer = part_of_concatenation(*concat, order);
    wholes_[concat] = {outer ? *outer : allocate(concat->outputs[0], order), order};
  }
  const auto& [whole, whole_order] = wholes_.at(concat);
  if (whole_order != order) return std::nullopt;
  const int64_t axis = concat->axis();
  Shape starts(order.size(), 0);
  for (const Value part : concat->inputs) {
    if (&part.node() == &node && part.index() == 0) break;
    starts[axis] = starts[axis] + part.size(axis);
  }
  return sliced(whole, starts, node.outputs[0].shape, Shape(starts.size(), 1));
}

void Bufferizer::add_concat(const Node& node, const List<View>& parts, const View& whole) {
  const int64_t axis = node.axis();
  Shape starts(whole.shape.size(), 0);
  for (const View& part : parts) {
    copy(part, sliced(whole, starts, part.shape, Shape(starts.size(), 1)));
    starts[axis] = starts[axis] + part.shape[axis];
  }
}

List<View> Bufferizer::add_block(const Block& block, const List<View>& parameters) {
  last_kernel_ = -1;
  located_labels_.clear();
  // All of them must count as live before any step can think of overwriting one.
  for (const Node& node : block.nodes) {
    if (node.is(kParameter)) place(node, {parameters[node.get(Source::kIndex)]});
  }
  for (const Node& node : block.nodes) {
    if (!node.is(kParameter) && !node.is(kYield)) add(node);
  }
  origin_ = block.nodes.back().origin;
  return block.results().map([this](Value x) { return operand(x); });
}

void Bufferizer::add_branch(const Node& node) {
  const int64_t start = add_step({.action = Action::If, .inputs = {operand(node.inputs[0])}});
  const List<View> results = node.outputs.map([this](const Type& type) { return allocate(type); });
  move(add_block(node.blocks.front(), {}), results);
  const int64_t middle = schedule_.steps.size();
  move(add_block(node.blocks.back(), {}), results);
  schedule_.steps[start].parts = {middle - start - 1, schedule_.steps.size() - middle};
  place(node, results);
}

void Bufferizer::add_loop(const Node& node) {
  const List<View> carried = node.inputs.map([&](Value x) {
    // State that only the loop reads is carried where it lies, unless a loop around this one reads it again.
    const NodeFacts& source = facts_.at(&x.node());
    const bool stays = x.node().is(kState) && source.users == 1 &&
                       source.last_use == facts_.at(&node).position && uses_[operand(x).buffer].takes_updates;
    return stays ? operand(x) : allocate(x.type());
  });
  move(node.inputs.map([this](Value x) { return operand(x); }), carried);
  const int64_t start = add_step({.action = Action::While});
  const auto hold_carried_until = [&](int64_t position) {
    for (const View& view : carried) uses_[view.buffer].busy_until = position;
  };
  hold_carried_until(kInt64Max);
  const View condition = add_block(node.blocks.front(), carried)[0];
  touch(condition);
  const int64_t middle = schedule_.steps.size();
  hold_carried_until(0);
  move(add_block(node.blocks.back(), carried), carried);
  schedule_.steps[start].inputs = {condition};
  schedule_.steps[start].parts = {middle - start - 1, schedule_.steps.size() - middle};
  // What came from outside is needed again in the next round.
  for (Buffer& buffer : schedule_.buffers) {
    if (buffer.first_step < start && buffer.last_step >= start) buffer.last_step = schedule_.steps.size();
  }
  place(node, carried);
}

}  // namespace rushlight::compiler
