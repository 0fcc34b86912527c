#include "import/alias.h"

#include "ir/ops.h"

namespace rushlight::import {

using ir::Value;

Alias::Alias(Value value, std::optional<ir::Ints> memory_order)
    : storage_(std::make_shared<Storage>(Storage{value, value, std::move(memory_order)})),
      base_(value),
      value_(value) {}

Value Alias::read() {
  if (base_ == storage_->whole) return value_;
  ir::List<const ir::Node*> views;
  for (Value x = value_; x != base_; x = x.node().inputs[0]) views.push_back(&x.node());
  value_ = base_ = storage_->whole;
  for (; !views.empty(); views.pop_back()) {
    const ir::Node& view = *views.back();
    value_ = emit(*view.primitive, {value_}, view.outputs[0], view.attributes);
  }
  return value_;
}

void Alias::write(Value values) {
  Value x = read();
  values = expand(convert(values, x.dtype()), x.shape());
  for (; x != base_; x = x.node().inputs[0]) values = write_through(x.node(), values);
  storage_->whole = values;
}

std::optional<Alias> Alias::view(Value derived) const {
  for (Value x = derived; x != value_; x = x.node().inputs[0]) {
    if (x.node().primitive->role != ir::Role::kView) return std::nullopt;
  }
  Alias alias = *this;
  alias.value_ = derived;
  return alias;
}

Alias Alias::flat_storage() const {
  if (!storage_->memory_order)
    unsupported("it reaches into the memory of a tensor that has gaps or an offset");
  Alias alias = *this;
  alias.base_ = storage_->whole;
  alias.value_ = flatten(permute(alias.base_, *storage_->memory_order));
  return alias;
}

}  // namespace rushlight::import
