#include "backends/vulkan/compile/kernels/module.h"

#include <cstring>

#include "backends/vulkan/run/device_features.h"
#include "backends/vulkan/run/steps.h"

namespace rushlight::vulkan {
namespace {

thread_local Module* current_module = nullptr;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void append(Words& section, uint32_t op, const Words& operands) {
  section.push_back(static_cast<uint32_t>(operands.size() + 1) << spv::WordCountShift | op);
  section.insert(section.end(), operands.begin(), operands.end());
}

Words words_of(std::string_view text) {
  Words words(text.size() / sizeof(uint32_t) + 1);
  std::memcpy(words.data(), text.data(), text.size());
  return words;
}

}  // namespace

Module::Module() { current_module = this; }
Module::~Module() { current_module = nullptr; }
Module& Module::current() { return *current_module; }

void Module::require(uint32_t capability, std::string_view extension) {
  capabilities_.insert(capability);
  if (!extension.empty()) extensions_.insert(extension);
}

Module::Key Module::key_of(Key start, const Words& operands) {
  start.insert(start.end(), operands.begin(), operands.end());
  return start;
}

Id Module::type(uint32_t op, const Words& operands) {
  Id& id = declared_[key_of({op}, operands)];
  if (id == 0) append(declarations_, op, Words{id = new_id()} + operands);
  return id;
}

Id Module::constant(Id type, uint32_t op, const Words& operands) {
  Id& id = declared_[key_of({op, type}, operands)];
  if (id == 0) append(declarations_, op, Words{type, id = new_id()} + operands);
  return id;
}

Id Module::variable(Id pointee, spv::StorageClass storage) {
  const Id pointer = pointer_to(pointee, storage);
  const Id id = new_id();
  const bool is_local = storage == spv::StorageClassFunction;
  append(is_local ? variables_ : declarations_, spv::OpVariable, {pointer, id, storage});
  if (!is_local) globals_[id] = storage;
  return id;
}

/// A structure that holds one array, whose `length` is open if it is 0.
Id Module::block_of(Id element, uint32_t stride, Id length, bool is_written) {
  const Id array = new_id();
  const Id block = new_id();
  append(declarations_, length != 0 ? spv::OpTypeArray : spv::OpTypeRuntimeArray,
         length != 0 ? Words{array, element, length} : Words{array, element});
  append(declarations_, spv::OpTypeStruct, {block, array});
  append(decorations_, spv::OpDecorate, {array, spv::DecorationArrayStride, stride});
  append(decorations_, spv::OpDecorate, {block, spv::DecorationBlock});
  append(decorations_, spv::OpMemberDecorate, {block, 0, spv::DecorationOffset, 0});
  if (!is_written) append(decorations_, spv::OpMemberDecorate, {block, 0, spv::DecorationNonWritable});
  return block;
}

Id Module::buffer(uint32_t binding, uint32_t lanes, bool is_written) {
  const Key key{spv::OpVariable, spv::DecorationBinding, binding, lanes};
  if (declared_.contains(key)) return declared_.at(key);
  const Id id = variable(block_of(vector_of(word_type(), lanes), lanes * sizeof(uint32_t), 0, is_written),
                         spv::StorageClassStorageBuffer);
  append(decorations_, spv::OpDecorate, {id, spv::DecorationDescriptorSet, 0});
  append(decorations_, spv::OpDecorate, {id, spv::DecorationBinding, binding});
  return declared_[key] = id;
}

Id Module::built_in(spv::BuiltIn which, uint32_t lanes) {
  const Key key{spv::OpVariable, spv::DecorationBuiltIn, which};
  const Id whole = vector_of(word_type(), lanes);
  if (!declared_.contains(key)) {
    declared_[key] = variable(whole, spv::StorageClassInput);
    append(decorations_, spv::OpDecorate, {declared_.at(key), spv::DecorationBuiltIn, which});
  }
  const Id loaded = pure(spv::OpLoad, whole, {declared_.at(key)});
  return lanes == 1 ? loaded : pure(spv::OpCompositeExtract, word_type(), {loaded, 0});
}

Id Module::push_constant(const ir::Size& size) {
  if (!pushed_.contains(size)) pushed_.push_back(size);
  if (pushed_.size() + 2 > kPushWords) unsupported("it has too many sizes that vary");
  return pushed(1 + pushed_.index_of(size));
}

Id Module::task_number() { return pushed(kPushWords - 1); }

Id Module::atomic_scope() {
  return word(has(kCapabilityCooperativeMatrix) ? spv::ScopeQueueFamily : spv::ScopeDevice);
}

Id Module::pushed(uint32_t index) {
  if (push_block_ == 0)
    push_block_ = variable(block_of(word_type(), sizeof(uint32_t), word(kPushWords), true),
                           spv::StorageClassPushConstant);
  const Id place = pure(spv::OpAccessChain, pointer_to(word_type(), spv::StorageClassPushConstant),
                        {push_block_, word(0), word(index)});
  return pure(spv::OpLoad, word_type(), {place});
}

Id Module::pure(uint32_t op, Id type, const Words& operands) {
  const Key key = key_of({op, type}, operands);
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.known.find(key); found != scope.known.end()) return found->second;
  }
  return scopes_.back().known[key] = impure(op, type, operands);
}

Id Module::impure(uint32_t op, Id type, const Words& operands) {
  const Id id = new_id();
  emit(op, Words{type, id} + operands);
  return id;
}

void Module::keep_exact(Id result) {
  if (exact_.insert(result).second)
    append(decorations_, spv::OpDecorate, {result, spv::DecorationNoContraction});
}

Id Module::glsl(uint32_t function, Id type, Words operands) {
  operands.insert(operands.begin(), {glsl_, function});
  return pure(spv::OpExtInst, type, operands);
}

void Module::emit(uint32_t op, const Words& operands) {
  append(body_, op, operands);
  ++scopes_.back().instructions;
}

void Module::enter() { scopes_.emplace_back(); }

void Module::leave(const ir::Size& trips, bool is_loop) {
  const Scope inner = std::move(scopes_.back());
  scopes_.pop_back();
  Scope& outer = scopes_.back();
  outer.work = outer.work + (inner.work + inner.instructions) * trips;
  // The last test of a loop counts too.
  outer.trips = outer.trips + (is_loop ? (inner.trips + 1) * (trips + 1) : inner.trips);
}

std::string Module::finish(uint32_t local_size) {
  // Cooperative matrices need the Vulkan memory model, and the whole subgroups that SPIR-V 1.6 promises.
  const bool is_recent = has(kCapabilityCooperativeMatrix);
  if (is_recent) require(spv::CapabilityVulkanMemoryModel);
  const Id nothing = type(spv::OpTypeVoid);
  const Id signature = type(spv::OpTypeFunction, {nothing});
  const Id start = new_id();
  Words all{spv::MagicNumber, is_recent ? 0x10600U : 0x10300U, 0, next_id_, 0};
  for (const uint32_t capability : capabilities_) append(all, spv::OpCapability, {capability});
  for (const std::string_view extension : extensions_) append(all, spv::OpExtension, words_of(extension));
  append(all, spv::OpExtInstImport, Words{glsl_} + words_of("GLSL.std.450"));
  append(all, spv::OpMemoryModel,
         {spv::AddressingModelLogical, is_recent ? spv::MemoryModelVulkan : spv::MemoryModelGLSL450});
  Words entry = Words{spv::ExecutionModelGLCompute, main_} + words_of("main");
  for (const auto& [id, storage] : globals_) {
    if (is_recent || storage == spv::StorageClassInput) entry.push_back(id);
  }
  append(all, spv::OpEntryPoint, entry);
  append(all, spv::OpExecutionMode, {main_, spv::ExecutionModeLocalSize, local_size, 1, 1});
  all = std::move(all) + decorations_ + declarations_;
  append(all, spv::OpFunction, {nothing, main_, spv::FunctionControlMaskNone, signature});
  append(all, spv::OpLabel, {start});
  all = std::move(all) + variables_ + body_;
  append(all, spv::OpReturn, {});
  append(all, spv::OpFunctionEnd, {});
  return {reinterpret_cast<const char*>(all.data()), all.size() * sizeof(uint32_t)};
}

}  // namespace rushlight::vulkan
