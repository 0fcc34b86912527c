#include "compiler/quantize/rules.h"

#include "base/nearest.h"
#include "base/text.h"
#include "steps/packing.h"

namespace rushlight::compiler {
namespace {

using enum ir::Sharing;

struct Preset {
  std::string_view name;
  int activation_bits;
  int weight_bits;
  bool is_dynamic = false;
  int64_t block_size = 0;
};

constexpr Preset kPresets[] = {{"int8", 8, 8},
                               {"a16w8", 16, 8},
                               {"a16w16", 16, 16},
                               {"a16w4", 16, 4},
                               {"a8w4", 8, 4},
                               {"da8w8", 8, 8, true},
                               {"da8w8-b32", 8, 8, true, 32},
                               {"da8w6", 8, 6, true, 32},
                               {"da8w4", 8, 4, true, 32}};
constexpr std::string_view kObservers[] = {"histogram", "min_max", "moving_average"};

ir::Levels symmetric_levels(int bits) {
  const int64_t high = (int64_t{1} << (bits - 1)) - 1;
  return {bits > 8 ? DType::kInt16 : DType::kInt8, -high, high};
}

Encoding activation_encoding(const TargetRules& rules, int bits, bool is_signed,
                             const std::optional<std::string>& named) {
  const std::string observer(named ? *named : name_of(bits > 8 ? ObserverKind::kMinMax : rules.observer));
  const auto* kind = std::ranges::find(kObservers, observer);
  if (kind == std::end(kObservers))
    fail(ErrorKind::kInput, "{}", no_such("observer", observer, names_in(kObservers, std::identity())));
  if (!is_signed && !rules.has_unsigned) unsupported("{} has no unsigned activations", rules.name);
  const bool symmetric = is_signed && bits > 8;
  const DType unsigned_type = bits > 8 ? DType::kUint16 : DType::kUint8;
  const DType dtype = is_signed ? DType::kInt8 : unsigned_type;
  return {symmetric ? symmetric_levels(bits) : ir::Levels::all_of(dtype), symmetric,
          rules.least_scales[bits > 8 ? 1 : 0], static_cast<ObserverKind>(kind - kObservers), !named};
}

}  // namespace

std::string_view name_of(ObserverKind kind) { return kObservers[static_cast<int>(kind)]; }

std::string_view name_of(ir::Precision precision) {
  return precision == ir::Precision::kFloat32    ? "float"
         : precision == ir::Precision::kBfloat16 ? "bf16"
                                                 : "fp16";
}

void TargetRules::set(Scales how, std::initializer_list<ir::Sharing> classes) {
  for (const ir::Sharing sharing : classes) scales[static_cast<int>(sharing)] = how;
}

TargetRules TargetRules::of_cpu() {
  constexpr float kLeastScale = 0x1p-40f;
  TargetRules rules{.name = "the CPU",
                    .least_scales = {kLeastScale, kLeastScale, kLeastScale},
                    .has_unsigned = true,
                    .has_blocks = true,
                    .has_block_kernels = true,
                    .limits_pairs = true,
                    .rounding = "balanced",
                    .fuses_widely = true,
                    .mixes_float = true};
  for (const Preset& preset : kPresets) rules.formats.push_back(preset.name);
  rules.set(Scales::kSeparate, {kLayer, kAdd, kArithmetic, kCurve, kAverage});
  rules.set(Scales::kShared, {kRearrange, kClamp, kJoin});
  rules.set(Scales::kInherited, {kRectifier, kPassThrough});
  return rules;
}

std::optional<Format> TargetRules::resolve(const NumberFormat& wanted, const NumberFormat& model) const {
  if ((wanted.format == "fp16" && !has_fp16) || wanted.format == "bf16")
    unsupported("{} has no format '{}'; for the CPU, it is a precision", name, wanted.format);
  if (wanted.format == "float" || wanted.format == "fp16") return std::nullopt;
  const Preset* preset = std::ranges::find(kPresets, wanted.format, &Preset::name);
  if (preset == std::end(kPresets))
    fail(ErrorKind::kInput, "{}", no_such("format", wanted.format, names_in(kPresets, &Preset::name)));
  if (!formats.contains(preset->name))
    unsupported("{} has no format '{}'; it has {}", name, preset->name,
                formats.empty() ? "only float" : join(formats));

  const bool has_sign = wanted.is_signed.value_or(model.is_signed.value_or(is_signed)) && !preset->is_dynamic;
  const bool per_channel = wanted.per_channel.value_or(model.per_channel.value_or(true));
  const std::optional<int64_t> blocks =
      wanted.block_size || wanted.format != model.format ? wanted.block_size : model.block_size;
  if (blocks.value_or(0) < 0) fail(ErrorKind::kInput, "block_size is {}, but cannot be negative", *blocks);
  if (blocks > 0 && !per_channel) fail(ErrorKind::kInput, "weights in blocks need per_channel");
  if (blocks > 0 && !has_blocks) unsupported("{} has no weights in blocks", name);
  const bool limits = wanted.limit_pairs.value_or(model.limit_pairs.value_or(limits_pairs)) &&
                      preset->activation_bits == 8 && preset->weight_bits == 8;
  const std::string method = wanted.rounding.value_or(model.rounding.value_or(std::string(rounding)));
  if (method != "nearest" && method != "balanced")
    fail(ErrorKind::kInput, "{}", no_such("rounding", method, {"nearest", "balanced"}));
  const int64_t block_size = blocks.value_or(per_channel ? preset->block_size : 0);
  return Format{preset->name,
                preset->is_dynamic,
                activation_encoding(*this, preset->activation_bits, has_sign,
                                    wanted.observer ? wanted.observer : model.observer),
                {symmetric_levels(preset->weight_bits), least_scales[2], per_channel, block_size,
                 // Rounding may add one to a pair's sum.
                 limits ? steps::kSafePairSum - 1 : 0, method == "balanced", scale_steps},
                has_block_kernels && preset->is_dynamic && block_size == steps::kBlockDepth};
}

}  // namespace rushlight::compiler
