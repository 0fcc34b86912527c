#include "host/sizes.h"

#include "base/size_op.h"
#include "base/text.h"

namespace rushlight::host {

Sizes::Sizes(const plan::Plan& plan, const std::vector<std::optional<int64_t>>& symbols) {
  for (const plan::Size* size : *plan.sizes()) {
    const auto op = static_cast<SizeOp>(size->op());
    if (op == SizeOp::kConstant || op == SizeOp::kSymbol) {
      values_.push_back(op == SizeOp::kConstant ? size->a() : symbols[size->a()]);
    } else {
      const std::optional<int64_t> a = values_[size->a()];
      const std::optional<int64_t> b = values_[size->b()];
      values_.push_back(a && b ? apply(op, *a, *b) : std::nullopt);
    }
  }
}

Sizes Sizes::for_inputs(const plan::Plan& plan, std::span<const Tensor> inputs) {
  std::vector<std::optional<int64_t>> symbols;
  for (const plan::Symbol* symbol : *plan.symbols()) {
    const auto input = static_cast<size_t>(symbol->input());
    symbols.emplace_back();
    if (input >= inputs.size() || symbol->axis() >= inputs[input].shape().size()) continue;
    const Checked scaled = Checked(inputs[input].sizes[symbol->axis()]) - symbol->offset();
    if (scaled.ok()) symbols.back() = apply(SizeOp::kFloorDiv, scaled.value(), symbol->scale());
  }
  return {plan, symbols};
}

Sizes Sizes::at_most(const plan::Plan& plan) {
  std::vector<std::optional<int64_t>> symbols;
  for (const plan::Symbol* symbol : *plan.symbols())
    symbols.push_back(symbol->high() != kInt64Max ? std::optional(symbol->high()) : std::nullopt);
  return {plan, symbols};
}

std::optional<Tensor> Sizes::tensor_of(const plan::View& view) const {
  Tensor x;
  x.dtype = static_cast<DType>(view.dtype());
  x.rank = static_cast<int>(view.sizes()->size());
  for (int axis = 0; axis < x.rank; ++axis) {
    const std::optional<int64_t> size = values_[view.sizes()->Get(axis)];
    if (!size) return {};
    x.sizes[axis] = *size;
    x.strides[axis] = values_[view.strides()->Get(axis)].value_or(1);
  }
  return x;
}

std::string Sizes::text_of(const plan::View& view) const {
  if (view.sizes()->size() == 0) return "scalar";
  return join(*view.sizes(), "x", [this](uint32_t size) {
    const std::optional<int64_t> value = values_[size];
    return value ? std::to_string(*value) : "?";
  });
}

}  // namespace rushlight::host
