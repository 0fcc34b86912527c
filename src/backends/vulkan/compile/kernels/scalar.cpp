#include "backends/vulkan/compile/kernels/scalar.h"

#include <bit>

#include "backends/vulkan/run/device_features.h"

namespace rushlight::vulkan {
namespace {

// Clang 14 crashes on `using enum` here.
constexpr auto kBool = Scalar::kBool, kInt = Scalar::kInt, kFloat = Scalar::kFloat, kHalf = Scalar::kHalf;

Module& code() { return Module::current(); }

Words ids_of(const Scalars& operands) {
  return operands.map([](const Scalar& x) { return x.id; });
}

/// Makes both floats if one is. Returns whether they are.
bool match(Scalar& a, Scalar& b) {
  if (a.kind < kFloat && b.kind < kFloat) return false;
  if (a.kind < kFloat) a = to_float(a);
  if (b.kind < kFloat) b = to_float(b);
  return true;
}

uint32_t bits(const Scalar& x) { return static_cast<uint32_t>(x.known.value_or(0)); }

void label(Id id) { code().emit(spv::OpLabel, {id}); }
void jump(Id id) { code().emit(spv::OpBranch, {id}); }

}  // namespace

Scalar::Scalar(const ir::Size& size) {
  if (size.is_constant() && size.constant() != static_cast<int32_t>(size.constant()))
    unsupported("the number {} does not fit the GPU's 32 bits", size.constant());
  *this = size.is_constant() ? Scalar(size.constant()) : Scalar(kInt, code().push_constant(size));
}

Id Scalar::type_of(Kind kind) {
  if (kind == kBool) return code().type(spv::OpTypeBool);
  if (kind == kInt) return code().word_type();
  if (kind == kFloat) return code().type(spv::OpTypeFloat, {32});
  code().require(spv::CapabilityFloat16);
  return code().vector_of(code().type(spv::OpTypeFloat, {16}), kind == kHalf ? 1 : 2);
}

Scalar Scalar::of_bool(bool truth) {
  Scalar made(kBool, code().constant(type_of(kBool), truth ? spv::OpConstantTrue : spv::OpConstantFalse));
  made.known = truth ? 1 : 0;
  return made;
}

Scalar Scalar::of_bits(uint32_t bits) {
  Scalar made(kInt, code().word(bits));
  made.known = static_cast<int32_t>(bits);
  return made;
}

Scalar Scalar::of_real(float number) {
  return {kFloat, code().constant(type_of(kFloat), spv::OpConstant, {std::bit_cast<uint32_t>(number)})};
}

Scalar compute(uint32_t op, Scalar::Kind result, const Scalars& operands) {
  return {result, code().pure(op, Scalar::type_of(result), ids_of(operands))};
}

Scalar call(GLSLstd450 function, const Scalars& operands) {
  return {operands[0].kind, code().glsl(function, Scalar::type_of(operands[0].kind), ids_of(operands))};
}

Scalar operator+(Scalar a, Scalar b) {
  if (match(a, b)) return compute(spv::OpFAdd, a.kind, {a, b});
  if (a.known && b.known) return bits(a) + bits(b);
  return a.is(0) ? b : b.is(0) ? a : compute(spv::OpIAdd, kInt, {a, b});
}

Scalar operator-(Scalar a, Scalar b) {
  if (match(a, b)) return compute(spv::OpFSub, a.kind, {a, b});
  return b.known ? a + (0 - bits(b)) : compute(spv::OpISub, kInt, {a, b});
}

Scalar operator*(Scalar a, Scalar b) {
  if (match(a, b)) return compute(spv::OpFMul, a.kind, {a, b});
  if (a.known && b.known) return bits(a) * bits(b);
  if (a.is(0) || b.is(1)) return a;
  return b.is(0) || a.is(1) ? b : compute(spv::OpIMul, kInt, {a, b});
}

Scalar operator/(Scalar a, Scalar b) {
  if (match(a, b)) return compute(spv::OpFDiv, a.kind, {a, b});
  if (a.known && bits(b) != 0) return bits(a) / bits(b);
  return b.is(1) || a.is(0) ? a : compute(spv::OpUDiv, kInt, {a, b});
}

Scalar operator%(Scalar a, Scalar b) { return b.is(1) ? Scalar(0) : a - a / b * b; }

Scalar operator-(Scalar x) { return x.kind == kInt ? 0 - x : compute(spv::OpFNegate, x.kind, {x}); }

Scalar operator<(Scalar a, Scalar b) {
  if (a.known && b.known) return *a.known < *b.known;
  const bool is_float = match(a, b);
  return compute(is_float ? spv::OpFOrdLessThan : spv::OpSLessThan, kBool, {a, b});
}

Scalar operator<=(Scalar a, Scalar b) {
  return match(a, b) ? compute(spv::OpFOrdLessThanEqual, kBool, {a, b}) : !(b < a);
}

Scalar equal(Scalar a, Scalar b) {
  if (a.known && b.known) return *a.known == *b.known;
  const bool is_float = match(a, b);
  return compute(is_float ? spv::OpFOrdEqual : spv::OpIEqual, kBool, {a, b});
}

Scalar is_below(Scalar x, Scalar end) {
  return x.known && end.known ? Scalar(bits(x) < bits(end)) : compute(spv::OpULessThan, kBool, {x, end});
}

Scalar operator&(Scalar a, Scalar b) {
  if (a.kind == kInt) return compute(spv::OpBitwiseAnd, kInt, {a, b});
  if (a.is(0) || b.is(1)) return a;
  return b.is(0) || a.is(1) ? b : compute(spv::OpLogicalAnd, kBool, {a, b});
}

Scalar operator|(Scalar a, Scalar b) {
  return a.is(0)   ? b
         : b.is(0) ? a
                   : compute(a.kind == kInt ? spv::OpBitwiseOr : spv::OpLogicalOr, a.kind, {a, b});
}

Scalar operator^(Scalar a, Scalar b) {
  return compute(a.kind == kInt ? spv::OpBitwiseXor : spv::OpLogicalNotEqual, a.kind, {a, b});
}

Scalar operator!(Scalar x) { return x.known ? Scalar(x.is(0)) : compute(spv::OpLogicalNot, kBool, {x}); }
Scalar operator<<(Scalar a, Scalar b) { return b.is(0) ? a : compute(spv::OpShiftLeftLogical, kInt, {a, b}); }
Scalar operator>>(Scalar a, Scalar b) {
  return b.is(0) ? a : compute(spv::OpShiftRightLogical, kInt, {a, b});
}

Scalar where(Scalar condition, Scalar a, Scalar b) {
  match(a, b);
  if (condition.known) return condition.is(1) ? a : b;
  return a.id == b.id ? a : compute(spv::OpSelect, a.kind, {condition, a, b});
}

Scalar least(Scalar a, Scalar b) {
  if (a.known && b.known) return std::min(*a.known, *b.known);
  const bool is_float = match(a, b);
  return call(is_float ? GLSLstd450FMin : GLSLstd450SMin, {a, b});
}

Scalar greatest(Scalar a, Scalar b) {
  if (a.known && b.known) return std::max(*a.known, *b.known);
  const bool is_float = match(a, b);
  return call(is_float ? GLSLstd450FMax : GLSLstd450SMax, {a, b});
}

Scalar abs(Scalar x) { return call(x.kind == kInt ? GLSLstd450SAbs : GLSLstd450FAbs, {x}); }

// By the bits, since a driver may take it that no float is a NaN or an infinity.
Scalar is_nan(Scalar x) { return x.kind == kFloat ? (bits_of(x) & INT32_MAX) > 0x7F800000 : Scalar(false); }
Scalar is_finite(Scalar x) { return (bits_of(x) & INT32_MAX) < 0x7F800000; }

Scalar field(Scalar word, Scalar first, int count, bool is_signed) {
  return compute(is_signed ? spv::OpBitFieldSExtract : spv::OpBitFieldUExtract, kInt, {word, first, count});
}

Scalar to_float(Scalar x) {
  if (x.known) return static_cast<float>(*x.known);
  if (x.kind == kFloat) return x;
  return x.kind == kBool ? where(x, 1.0, 0.0)
                         : compute(x.kind == kInt ? spv::OpConvertSToF : spv::OpFConvert, kFloat, {x});
}

Scalar to_int(Scalar x) {
  return x.kind == kInt ? x : x.kind == kBool ? where(x, 1, 0) : compute(spv::OpConvertFToS, kInt, {x});
}
Scalar bits_of(Scalar x) { return x.kind == kInt ? x : compute(spv::OpBitcast, kInt, {x}); }
Scalar from_bits(Scalar bits) { return compute(spv::OpBitcast, kFloat, {bits}); }
Scalar to_half(Scalar x) { return compute(spv::OpFConvert, kHalf, {to_float(x)}); }

Variable::Variable(Scalar first)
    : kind_(first.kind), id_(code().variable(Scalar::type_of(kind_), spv::StorageClassFunction)) {
  set(first);
}

Scalar Variable::get() const { return {kind_, code().impure(spv::OpLoad, Scalar::type_of(kind_), {id_})}; }
void Variable::set(Scalar x) const {
  code().emit(spv::OpStore, {id_, (kind_ == kFloat ? to_float(x) : x).id});
}

Shared::Shared(Scalar::Kind kind, int64_t count)
    : kind_(kind),
      id_(code().variable(code().type(spv::OpTypeArray, ids_of({Scalar(kind, Scalar::type_of(kind)), count})),
                          spv::StorageClassWorkgroup)) {}

Id Shared::pointer(Scalar index) const {
  return code().pure(spv::OpAccessChain,
                     code().pointer_to(Scalar::type_of(kind_), spv::StorageClassWorkgroup), {id_, index.id});
}

Words Shared::access() {
  return code().has(kCapabilityCooperativeMatrix) ? Words{spv::MemoryAccessNonPrivatePointerMask} : Words();
}

Scalar Shared::get(Scalar index) const {
  Words operands = access();
  operands.insert(operands.begin(), pointer(index));
  return {kind_, code().impure(spv::OpLoad, Scalar::type_of(kind_), operands)};
}

void Shared::set(Scalar index, Scalar x) const {
  Words operands = access();
  operands.insert(operands.begin(), {pointer(index), x.id});
  code().emit(spv::OpStore, operands);
}

void barrier() {
  uint32_t semantics = spv::MemorySemanticsAcquireReleaseMask | spv::MemorySemanticsWorkgroupMemoryMask;
  if (code().has(kCapabilityCooperativeMatrix))
    semantics |= spv::MemorySemanticsMakeAvailableMask | spv::MemorySemanticsMakeVisibleMask;
  const Id group = code().word(spv::ScopeWorkgroup);
  code().emit(spv::OpControlBarrier, {group, group, code().word(semantics)});
}

void when(Scalar condition, FunctionRef<void()> body) {
  if (condition.is(1)) body();
  if (condition.known) return;
  const Id then = code().new_id();
  const Id end = code().new_id();
  code().emit(spv::OpSelectionMerge, {end, spv::SelectionControlMaskNone});
  code().emit(spv::OpBranchConditional, {condition.id, then, end});
  label(then);
  code().enter();
  body();
  code().leave(1, false);
  jump(end);
  label(end);
}

void loop(Scalar begin, Scalar end, int64_t step, const ir::Size& trips, FunctionRef<void(Scalar)> body) {
  if (trips == 1) return when(begin < end, [&] { body(begin); });
  const Variable counter(begin);
  const std::array<Id, 5> ids{code().new_id(), code().new_id(), code().new_id(), code().new_id(),
                              code().new_id()};
  const auto [header, test, inside, next, after] = ids;
  jump(header);
  label(header);
  code().emit(spv::OpLoopMerge, {after, next, spv::LoopControlMaskNone});
  jump(test);
  label(test);
  code().enter();
  const Scalar index = counter.get();
  code().emit(spv::OpBranchConditional, {(index < end).id, inside, after});
  label(inside);
  body(index);
  jump(next);
  label(next);
  counter.set(index + step);
  jump(header);
  code().leave(trips, true);
  label(after);
}

void loop(Scalar begin, const ir::Size& end, int64_t step, FunctionRef<void(Scalar)> body) {
  if (end == step) return body(begin);
  loop(begin, end, step, ceil_div(end, step), body);
}

void loop(const ir::Size& count, FunctionRef<void(Scalar)> body, int64_t most_unrolled) {
  if (!count.is_constant() || count.constant() > most_unrolled) return loop(0, count, 1, body);
  for (int64_t i = 0; i < count.constant(); ++i) body(i);
}

}  // namespace rushlight::vulkan
