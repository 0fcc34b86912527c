#include "backends/cpu/stages.h"

namespace rushlight::cpu {
namespace {

using Program = steps::WithStages;
using Function = steps::Unary;

bool is_comparison(std::string_view kind) {
  return kind == "equal" || kind == "not_equal" || kind == "less" || kind == "less_equal";
}

/// The kind that does the same to truths that are held as numbers, or none.
std::string_view on_truths(std::string_view kind) {
  return kind == "and"         ? "min"
         : kind == "or"        ? "max"
         : kind == "xor"       ? "not_equal"
         : is_comparison(kind) ? kind
                               : "";
}

/// The number that fills `x`, if a stage's parameter holds it exactly.
std::optional<double> parameter_of(Value x) {
  constexpr double kLargestWhole = 0x1p53;
  const std::optional<double> number = literal_of(x);
  return number && (is_float(x.dtype()) || std::abs(*number) < kLargestWhole) ? number : std::nullopt;
}

}  // namespace

std::optional<StageForm> stage_form(const Node& node) {
  if (node.is_static || node.outputs.size() != 1 || node.inputs.empty() || !node.inputs[0])
    return std::nullopt;
  const DType out = node.outputs[0].dtype;
  const Value x = node.inputs[0];
  if (out == DType::kComplex64 || is_complex(x)) return std::nullopt;
  if (is_conversion(node)) {
    const std::optional<Affine> affine = affine_of(node);
    if (!affine || affine->scale == 0 || affine->zero_point < 0 || affine->zero_point > UINT8_MAX ||
        (node.is(kQuantize) ? out : x.dtype()) != DType::kUint8)
      return std::nullopt;
    return StageForm{DType::kFloat32, node.is(kDequantize), {x}, node.is(kDequantize) ? 2 : 0};
  }
  // A conversion is made as an operand is loaded, or as the result is stored.
  if (node.is(kConvert)) {
    if (out == compute_type(out)) return StageForm{out, true, {x}};
    return StageForm{compute_type(x.dtype()), false, {x}};
  }
  if (!node.is(kUnary) && !node.is(kBinary) && !node.is(kSelect)) return std::nullopt;

  const DType in = node.inputs[-1].dtype();
  const bool is_logic =
      in == DType::kBool && (node.is(kSelect) || (node.is(kBinary) && !on_truths(node.kind()).empty()));
  StageForm form{.operands = node.inputs.filter([](Value input) { return !parameter_of(input); })};
  if (form.operands.empty()) return std::nullopt;
  if (!is_logic) form.compute = compute_type(in);
  form.is_exact = out == form.compute ||
                  (out == DType::kBool && (is_logic || (node.is(kBinary) && is_comparison(node.kind()))));
  const bool is_affine = node.is(kBinary) && is_float(in) &&
                         (node.kind() == "add" || node.kind() == "sub" || node.kind() == "mul");
  form.stages = is_affine ? 1 : 1 + node.inputs.size() - form.operands.size();
  return form;
}

void StageBuilder::add(const Node& node) {
  const Value x = node.inputs[0];
  int64_t result = 0;
  if (node.is(kQuantize)) {
    const Affine affine = affine_of(node).value();
    attributes_ = attributes_ + Levels::of(node).attributes() +
                  Attributes{{steps::FusedElementwise::kScale, static_cast<double>(affine.scale)},
                             {steps::FusedElementwise::kZeroPoint, affine.zero_point}};
  } else if (node.is(kDequantize)) {
    const Affine affine = affine_of(node).value();
    result =
        add_affine(add_affine(refer_to(x), 1, -static_cast<double>(affine.zero_point)), affine.scale, -0.0);
  } else if (node.is(kConvert)) {
    result = refer_to(x);
  } else if (node.is(kBinary)) {
    result = add_binary(node);
  } else {
    result = add_stage(node.inputs.map([&](Value input) { return refer_to(input); }), node.attributes);
  }
  references_[Value(const_cast<Node&>(node), 0)] = result;
}

int64_t StageBuilder::refer_to(Value x) {
  if (references_.contains(x)) return references_.at(x);
  if (const std::optional<double> number = parameter_of(x); number && !operands_.empty())
    return references_[x] = add_stage({}, {{Function::kAlpha, *number}});
  operands_.push_back(x);
  return references_[x] = operands_.size() - 1;
}

int64_t StageBuilder::add_stage(const Ints& arguments, const Attributes& function) {
  const Ints relative = arguments.map([&](int64_t each) { return each >= 0 ? each : -1 - each - count_; });
  attributes_ =
      attributes_ +
      (function + Attributes{{Program::kOperands, relative}}).with_prefix(std::to_string(count_) + "_");
  attributes_.set({Program::kStages, ++count_});
  return -count_;
}

int64_t StageBuilder::add_affine(int64_t argument, double factor, double term) {
  return add_stage({argument},
                   {{Function::kKind, "affine"}, {Function::kAlpha, factor}, {Function::kBeta, term}});
}

/// A number spares a stage of its own as a parameter. A factor of 1 and a term of -0 change no bit.
int64_t StageBuilder::add_binary(const Node& node) {
  const std::string& kind = node.kind();
  for (const int64_t side : {1, 0}) {
    const std::optional<double> number = parameter_of(node.inputs[side]);
    const Value other = node.inputs[1 - side];
    if (!number || !is_float(other.dtype())) continue;
    if (kind == "mul") return add_affine(refer_to(other), *number, -0.0);
    if (kind == "add") return add_affine(refer_to(other), 1, *number);
    if (kind == "sub")
      return side == 1 ? add_affine(refer_to(other), 1, -*number) : add_affine(refer_to(other), -1, *number);
  }
  const bool is_logic = node.inputs[0].dtype() == DType::kBool && !on_truths(kind).empty();
  return add_stage(node.inputs.map([&](Value input) { return refer_to(input); }),
                   {{Function::kKind, is_logic ? on_truths(kind) : kind}});
}

}  // namespace rushlight::cpu
