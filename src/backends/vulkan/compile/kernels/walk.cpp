#include "backends/vulkan/compile/kernels/walk.h"

#include "ir/strides.h"

namespace rushlight::vulkan {

Walk::Walk(List<Accessor>& operands, Ints axes, int64_t most_width) {
  if (axes.empty()) {
    axes = {operands[0].shape.size()};
    for (Accessor& x : operands) x = x.viewed(x.shape + Shape{1}, x.strides + Shape{0});
  }
  axis = axes[-1];
  outer_axes = axes.before(-1);
  const auto runs_on = [this](const Accessor& x) {
    return x.strides[outer_axes[-1]] == x.strides[axis] * x.shape[axis];
  };
  for (; !outer_axes.empty() && std::ranges::all_of(operands, runs_on); outer_axes.pop_back()) {
    for (Accessor& x : operands) x.shape[axis] = x.shape[axis] * std::exchange(x.shape[outer_axes[-1]], 1);
  }
  const Shape& shape = operands[0].shape;
  width = divides(most_width, shape[axis]) ? most_width : 1;
  stops_in_row_ = floor_div(shape[axis], width);
  stops = product(shape.take(outer_axes)) * stops_in_row_;
}

Walk::Stop Walk::stop(Scalar number) const {
  if (outer_axes.empty()) return {*this, 0, number * width};
  return {*this, number / stops_in_row_, number % stops_in_row_ * width};
}

Ints memory_order(const Accessor& x) {
  return ir::order_of(x.shape, x.strides).filter([&](int64_t axis) { return x.shape[axis] != 1; });
}

Team::Team(Kernel& kernel, const Size& rows, int64_t size, bool are_neighbours)
    : size(size), group_size(std::max(size, kGroupSize)), kernel_(kernel) {
  const int64_t teams = group_size / size;
  const Kernel::Invocation me = kernel.launch(ceil_div(rows, teams), group_size);
  local = me.local;
  spacing_ = are_neighbours ? 1 : teams;
  member = size == 1 ? Scalar(0) : are_neighbours ? local % size : local / teams;
  const Scalar own = me.group * teams + (teams == 1       ? Scalar(0)
                                         : are_neighbours ? local / size
                                                          : local % teams);
  is_wanted = divides(teams, rows) ? Scalar(true) : own < rows;
  row = where(is_wanted, own, rows - 1);
}

// A butterfly, so that no member waits for a result to be passed back.
Scalars Team::combine(Scalars own, Join join) const {
  for (int64_t apart = 1; apart < size; apart *= kLanes) {
    const int64_t count = std::min(kLanes, size / apart);
    const List<Shared> shown = own.map([this](Scalar x) {
      const Shared array(x.kind, group_size);
      array.set(local, x);
      return array;
    });
    barrier();
    const Scalar first = member - member / apart % count * apart;
    for (int64_t i = 0; i < count; ++i) {
      const Scalars other =
          shown.map([&](const Shared& array) { return array.get(local_of(first + i * apart)); });
      own = i == 0 ? other : join(own, other);
    }
  }
  return own;
}

Scalar Team::reduce(Scalar own, uint32_t subgroup_op, Scalar (*join)(Scalar, Scalar)) const {
  if (size < group_size || !kernel_.may_use(Feature::kSubgroups))
    return combine({own}, [&](const Scalars& a, const Scalars& b) { return Scalars{join(a[0], b[0])}; })[0];
  Module& code = Module::current();
  code.require(spv::CapabilityGroupNonUniform);
  code.require(spv::CapabilityGroupNonUniformArithmetic);
  const Id scope = code.word(spv::ScopeSubgroup);
  const Scalar part(own.kind, code.impure(subgroup_op, Scalar::type_of(own.kind),
                                          {scope, spv::GroupOperationReduce, own.id}));
  const Shared parts(own.kind, size);
  when({Scalar::kBool, code.impure(spv::OpGroupNonUniformElect, Scalar::type_of(Scalar::kBool), {scope})},
       [&] {
         parts.set({Scalar::kInt, code.built_in(spv::BuiltInSubgroupId, 1)}, part);
       });
  barrier();
  const Variable whole(parts.get(0));
  loop(1, {Scalar::kInt, code.built_in(spv::BuiltInNumSubgroups, 1)}, 1, size,
       [&](Scalar i) { whole.set(join(whole.get(), parts.get(i))); });
  return whole.get();
}

Scalar Team::sum(Scalar own) const { return reduce(own, spv::OpGroupNonUniformFAdd, operator+); }
Scalar Team::maximum(Scalar own) const { return reduce(own, spv::OpGroupNonUniformFMax, greatest); }

}  // namespace rushlight::vulkan
