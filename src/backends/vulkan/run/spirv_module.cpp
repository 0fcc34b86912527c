#include "backends/vulkan/run/spirv_module.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <spirv/unified1/spirv.hpp>

#include "base/arithmetic.h"
#include "base/throw.h"

namespace rushlight::vulkan {
namespace {

using namespace spv;  // NOLINT(google-build-using-namespace)

constexpr size_t kHeaderWords = 5;

/// Sizes stop growing here, far beyond any device's, so that no product of them overflows.
constexpr int64_t kMostBytes = int64_t{1} << 30;

struct Footprint {
  int64_t bytes = 0;
  int64_t alignment = 1;

  void append(const Footprint& part) {
    bytes = std::min(round_up(bytes, part.alignment) + part.bytes, kMostBytes);
    alignment = std::max(alignment, part.alignment);
  }
  Footprint times(int64_t count) const {
    return {std::min(round_up(bytes, alignment) * count, kMostBytes), alignment};
  }
};

std::optional<uint32_t> apply(uint32_t op, uint32_t a, uint32_t b) {
  const int64_t signed_a = static_cast<int32_t>(a);
  const int64_t signed_b = static_cast<int32_t>(b);
  switch (op) {
    case OpIAdd: return a + b;
    case OpISub: return a - b;
    case OpIMul: return a * b;
    case OpUDiv: return b != 0 ? a / b : 0;
    case OpSDiv: return b != 0 ? static_cast<uint32_t>(signed_a / signed_b) : 0;
    case OpUMod: return b != 0 ? a % b : 0;
    case OpSMod: return b != 0 ? static_cast<uint32_t>((signed_a % signed_b + signed_b) % signed_b) : 0;
    case OpShiftLeftLogical: return a << b % 32;
    case OpShiftRightLogical: return a >> b % 32;
    case OpShiftRightArithmetic: return static_cast<uint32_t>(signed_a >> b % 32);
    case OpBitwiseAnd: return a & b;
    case OpBitwiseOr: return a | b;
    case OpIEqual: return a == b;
    case OpINotEqual: return a != b;
    case OpULessThan: return a < b;
    case OpUGreaterThan: return a > b;
    case OpULessThanEqual: return a <= b;
    case OpUGreaterThanEqual: return a >= b;
    case OpSLessThan: return signed_a < signed_b;
    case OpSGreaterThan: return signed_a > signed_b;
    case OpSLessThanEqual: return signed_a <= signed_b;
    case OpSGreaterThanEqual: return signed_a >= signed_b;
    default: return std::nullopt;
  }
}

}  // namespace

bool SpirvModule::is_one(std::string_view bytes) { return bytes.starts_with("\x03\x02\x23\x07"); }

void SpirvModule::invalid(std::string_view why) { fail(ErrorKind::kInput, "the SPIR-V is invalid: {}", why); }

SpirvModule::SpirvModule(std::string_view bytes) : words_(bytes.size() / sizeof(uint32_t)) {
  if (!is_one(bytes) || bytes.size() % sizeof(uint32_t) != 0 || words_.size() < kHeaderWords)
    invalid("it has no header, or ends inside a word");
  std::memcpy(words_.data(), bytes.data(), bytes.size());
  for (size_t start = kHeaderWords, count = 0; start < words_.size(); start += count) {
    count = words_[start] >> WordCountShift;
    if (count == 0 || count > words_.size() - start) invalid("an instruction runs past its end");
    const Instruction& each =
        instructions_.emplace_back(Instruction{words_[start] & OpCodeMask, start, count - 1});
    if (each.op >= OpTypeVoid && each.op <= OpTypeFunction) definitions_[operand(each, 0)] = each;
    if (each.op >= OpConstantTrue && each.op <= OpSpecConstantOp) definitions_[operand(each, 1)] = each;
    const size_t kind = each.op == OpDecorate                                  ? 1
                        : each.op == OpMemberDecorate && operand(each, 1) == 0 ? 2
                                                                               : 0;
    if (kind > 0)
      decorations_[{operand(each, 0), operand(each, kind)}] =
          each.operand_count > kind + 1 ? operand(each, kind + 1) : 0;
  }
  if (instructions_.empty() || instructions_.back().op != OpFunctionEnd)
    invalid("it does not end with a function");
  fold_constants();
}

uint32_t SpirvModule::operand(const Instruction& instruction, size_t index) const {
  if (index >= instruction.operand_count) invalid("an instruction lacks an operand");
  return words_[instruction.start + 1 + index];
}

const SpirvModule::Instruction& SpirvModule::definition(uint32_t id) const {
  if (!definitions_.contains(id)) invalid("it uses a type or constant that it does not define");
  return definitions_.at(id);
}

std::optional<uint32_t> SpirvModule::decoration(uint32_t id, uint32_t kind) const {
  const auto found = decorations_.find({id, kind});
  return found != decorations_.end() ? std::optional(found->second) : std::nullopt;
}

int64_t SpirvModule::constant(uint32_t id) const {
  definition(id);
  if (!constants_.contains(id))
    fail(ErrorKind::kInput,
         "a local size or an array's length takes more than integer arithmetic; make it a plain constant");
  return constants_.at(id);
}

void SpirvModule::fold_constants() {
  for (const Instruction& each : instructions_) {
    const uint32_t op = each.op;
    std::optional<uint32_t> value;
    if (op == OpConstant || op == OpSpecConstant) value = operand(each, 2);
    if (op == OpConstantTrue || op == OpSpecConstantTrue) value = 1;
    if (op == OpConstantFalse || op == OpSpecConstantFalse) value = 0;
    if (op == OpSpecConstantOp) value = folded(each);
    if (value) constants_[operand(each, 1)] = *value;
  }
}

std::optional<uint32_t> SpirvModule::folded(const Instruction& operation) const {
  const auto known = [this](uint32_t id) {
    return constants_.contains(id) ? std::optional(constants_.at(id)) : std::nullopt;
  };
  const uint32_t op = operand(operation, 2);
  if (operation.operand_count < 5) return std::nullopt;
  if (op == OpCompositeExtract) {
    const Instruction& whole = definition(operand(operation, 3));
    const bool is_listed = whole.op == OpConstantComposite || whole.op == OpSpecConstantComposite;
    return is_listed ? known(operand(whole, size_t{2} + operand(operation, 4))) : std::nullopt;
  }
  const std::optional<uint32_t> a = known(operand(operation, 3));
  const std::optional<uint32_t> b = known(operand(operation, 4));
  if (!a || !b) return std::nullopt;
  if (op == OpSelect) return *a != 0 ? b : known(operand(operation, 5));
  return apply(op, *a, *b);
}

std::vector<uint32_t> SpirvModule::with_float_controls(FloatControls controls) const {
  const auto mode = std::ranges::find(instructions_, spv::OpExecutionMode, &Instruction::op);
  const auto other = std::ranges::find_if(
      instructions_, [](const Instruction& each) { return each.op != spv::OpCapability; });
  if (mode == instructions_.end() || other > mode) invalid("it has no execution mode");
  std::vector<uint32_t> declared;
  std::vector<uint32_t> modes;
  const auto ask = [&](uint32_t capability, uint32_t kind, std::initializer_list<uint32_t> widths) {
    declared.insert(declared.end(), {2 << 16 | spv::OpCapability, capability});
    for (const uint32_t width : widths)
      modes.insert(modes.end(), {4 << 16 | spv::OpExecutionMode, operand(*mode, 0), kind, width});
  };
  if (controls.keeps_infinities)
    ask(spv::CapabilitySignedZeroInfNanPreserve, spv::ExecutionModeSignedZeroInfNanPreserve, {32});
  // Some devices need one way of rounding for all widths.
  if (controls.rounds_to_nearest && std::ranges::count(capabilities(), spv::CapabilityFloat16) > 0)
    ask(spv::CapabilityRoundingModeRTE, spv::ExecutionModeRoundingModeRTE, {16, 32});
  if (declared.empty()) return words_;
  const auto name = std::bit_cast<std::array<uint32_t, 6>>(std::array<char, 24>{"SPV_KHR_float_controls"});
  declared.push_back(7 << 16 | spv::OpExtension);
  declared.insert(declared.end(), name.begin(), name.end());
  std::vector<uint32_t> all = words_;
  all.insert(all.begin() + mode->start, modes.begin(), modes.end());
  all.insert(all.begin() + other->start, declared.begin(), declared.end());
  return all;
}

std::vector<uint32_t> SpirvModule::capabilities() const {
  std::vector<uint32_t> declared;
  for (const Instruction& each : instructions_) {
    if (each.op == OpCapability) declared.push_back(operand(each, 0));
  }
  return declared;
}

std::array<int64_t, 3> SpirvModule::local_size(std::string_view entry_point) const {
  const auto entry = std::ranges::find_if(instructions_, [&](const Instruction& each) {
    if (each.op != OpEntryPoint || operand(each, 0) != ExecutionModelGLCompute || each.operand_count < 3)
      return false;
    const std::string_view rest(reinterpret_cast<const char*>(&words_[each.start + 3]),
                                (each.operand_count - 2) * sizeof(uint32_t));
    return rest.substr(0, rest.find('\0')) == entry_point;
  });
  if (entry == instructions_.end())
    fail(ErrorKind::kInput, "there is no compute shader named '{}'", entry_point);
  std::array<int64_t, 3> size{1, 1, 1};
  // The built-in constant comes later, and wins.
  for (const Instruction& each : instructions_) {
    const bool is_mode = (each.op == OpExecutionMode || each.op == OpExecutionModeId) &&
                         operand(each, 0) == operand(*entry, 1);
    const bool is_literal = is_mode && operand(each, 1) == ExecutionModeLocalSize;
    const bool is_built_in = (each.op == OpConstantComposite || each.op == OpSpecConstantComposite) &&
                             decoration(operand(each, 1), DecorationBuiltIn) == BuiltInWorkgroupSize;
    if (!is_literal && !is_built_in && !(is_mode && operand(each, 1) == ExecutionModeLocalSizeId)) continue;
    for (size_t axis = 0; axis < 3; ++axis)
      size[axis] = is_literal ? operand(each, 2 + axis) : constant(operand(each, 2 + axis));
  }
  if (std::ranges::min(size) < 1) invalid("a local size is 0");
  return size;
}

int64_t SpirvModule::shared_bytes() const {
  // A type comes after its parts. One whose length we cannot work out is left out, and matters only if
  // shared.
  std::map<uint32_t, Footprint> types;
  const auto footprint_of = [&](const Instruction& type) -> std::optional<Footprint> {
    if (type.op == OpTypeBool) return Footprint{4, 4};
    if (type.op == OpTypeInt || type.op == OpTypeFloat) {
      const int64_t bytes = std::clamp(operand(type, 1) / 8, 1U, 8U);
      return Footprint{bytes, bytes};
    }
    Footprint whole;
    for (size_t i = 1; i < (type.op == OpTypeStruct ? type.operand_count : 2); ++i) {
      if (!types.contains(operand(type, i))) return std::nullopt;
      whole.append(types.at(operand(type, i)));
    }
    if (type.op == OpTypeStruct) return whole.times(1);
    if (type.op == OpTypeArray && !constants_.contains(operand(type, 2))) return std::nullopt;
    whole = whole.times(type.op == OpTypeArray ? constant(operand(type, 2)) : operand(type, 2));
    if (type.op == OpTypeVector) whole.alignment = std::bit_ceil<uint32_t>(whole.bytes);
    return whole;
  };
  Footprint all;
  for (const Instruction& each : instructions_) {
    if ((each.op >= OpTypeBool && each.op <= OpTypeMatrix) || each.op == OpTypeArray ||
        each.op == OpTypeStruct) {
      if (const std::optional<Footprint> known = footprint_of(each)) types[operand(each, 0)] = *known;
    }
    if (each.op != OpVariable || operand(each, 2) != StorageClassWorkgroup) continue;
    const auto found = types.find(operand(definition(operand(each, 0)), 2));
    if (found == types.end())
      fail(ErrorKind::kInput,
           "a shared array's length takes more than integer arithmetic; make it a plain constant");
    all.append(found->second);
  }
  return all.bytes;
}

}  // namespace rushlight::vulkan
