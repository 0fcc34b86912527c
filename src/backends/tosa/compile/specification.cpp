#include "backends/tosa/compile/specification.h"

#include "base/text.h"

namespace rushlight::tosa {

Specification Specification::parse(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, "+");
  const auto has = [&](std::string_view part) { return std::ranges::count(parts, part) > 0; };
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorKind::kInput, "'{}' is no TOSA specification: {}; write one such as TOSA-1.0+INT+int16+int4",
         text, reason);
  };
  if (parts.empty() || (parts[0] != "TOSA-1.0" && parts[0] != "TOSA-1.0.0"))
    refuse("the version must be TOSA-1.0");
  // ExecuTorch's strings may allow control flow, which we leave to the CPU.
  const ir::List<std::string_view> known{"INT", "FP", "int16", "int4", "u55", "cf"};
  for (const std::string_view part : std::span(parts).subspan(1)) {
    if (!known.contains(part)) refuse(fmt::format("'{}' is none of {}", part, join(known)));
  }
  if (!has("INT") && !has("FP")) refuse("it needs a profile, INT or FP");
  if (!has("INT") && (has("int16") || has("int4") || has("u55")))
    refuse("its extensions need the profile INT");
  if (has("FP") && has("u55")) refuse("the U55 has no floats");
  return {std::string(text), has("INT"), has("FP"), has("int16"), has("int4"), has("u55")};
}

compiler::TargetRules Specification::quantization() const {
  using enum ir::Sharing;
  using compiler::Scales;
  compiler::TargetRules rules{.name = name, .least_scales = {0x1p-16f, 0x1p-12f, 0x1p-16f}};
  rules.observer = compiler::ObserverKind::kHistogram;
  if (has_integers) rules.formats.emplace_back("int8");
  if (has_int16) rules.formats.emplace_back("a16w8");
  if (has_int4) rules.formats.emplace_back("a8w4");
  rules.set(Scales::kSeparate, {kLayer, kBatchNorm, kAdd, kArithmetic, kCurve, kComposite});
  rules.set(Scales::kShared, {kRearrange, kClamp, kBounded, kJoin, kChoice});
  rules.set(Scales::kInherited, {kRectifier, kPassThrough, kAverage});
  return rules;
}

}  // namespace rushlight::tosa
