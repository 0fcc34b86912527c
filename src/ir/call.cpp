#include "ir/call.h"

namespace rushlight::ir {

Operand::Operand(Value x) : tensors(x ? 1 : 0, x), form{.text = {x ? kTensor : kNone}} {}

Operand::Operand(const Size& size, Letter letter) : form{.integers = {size}, .text = {letter}} {}

Operand::Operand(double number) : form{.reals = {number}, .text = {kReal}} {}

Operand::Operand(std::string_view text) : Operand(Size(text.size()), kText) { form.text += text; }

Operand Operand::in_a_row(const List<Operand>& operands) {
  Operand row(Values{}, Attribute{});
  for (const Operand& operand : operands) {
    row.tensors = std::move(row.tensors) + operand.tensors;
    row.form.integers = std::move(row.form.integers) + operand.form.integers;
    row.form.reals = std::move(row.form.reals) + operand.form.reals;
    row.form.text += operand.form.text;
  }
  return row;
}

Operand Operand::listing(Operand row) {
  row.form.text = char{kListStart} + row.form.text + char{kListEnd};
  return row;
}

}  // namespace rushlight::ir
