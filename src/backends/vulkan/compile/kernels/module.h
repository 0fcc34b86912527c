#pragma once

// Kernels are C++ functions that write SPIR-V as they run. So a C++ loop unrolls, a C++ condition
// specializes, and neither compiling nor running a model needs a shader compiler.

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>

#include "ir/size.h"

namespace rushlight::vulkan {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

/// One compute shader that is being written. While it lives, this thread's `Scalar`s go into it.
class Module {
 public:
  Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  static Module& current();

  void require(uint32_t capability, std::string_view extension = {});
  bool has(uint32_t capability) const { return capabilities_.contains(capability); }

  // Equal declarations give one result.
  Id type(uint32_t op, const Words& operands = {});
  Id constant(Id type, uint32_t op, const Words& operands = {});
  Id word_type() { return type(spv::OpTypeInt, {32, 0}); }
  Id word(uint32_t number) { return constant(word_type(), spv::OpConstant, {number}); }
  Id vector_of(Id element, uint32_t count) {
    return count == 1 ? element : type(spv::OpTypeVector, {element, count});
  }
  Id pointer_to(Id pointee, spv::StorageClass storage) {
    return type(spv::OpTypePointer, {storage, pointee});
  }

  Id variable(Id pointee, spv::StorageClass storage);
  /// A binding, as an array of so many words each.
  Id buffer(uint32_t binding, uint32_t lanes, bool is_written);
  /// One word of the built-in variable, which has so many.
  Id built_in(spv::BuiltIn which, uint32_t lanes);
  /// These three are words that the host gives.
  Id push_constant(const ir::Size& size);
  Id first_group() { return pushed(0); }
  Id task_number();
  /// That of a queue is enough, where the memory model has one.
  Id atomic_scope();
  const ir::Shape& push_constants() const { return pushed_; }

  /// An instruction whose result depends only on its operands. An equal one that has run already is reused.
  Id pure(uint32_t op, Id type, const Words& operands);
  Id impure(uint32_t op, Id type, const Words& operands);
  /// Stops the driver from rewriting the instruction as if all numbers were real and finite.
  void keep_exact(Id result);
  Id glsl(uint32_t function, Id type, Words operands);
  void emit(uint32_t op, const Words& operands);
  Id new_id() { return next_id_++; }

  /// Between these two is code that may not run, or that runs up to `trips` times.
  void enter();
  void leave(const ir::Size& trips, bool is_loop);

  /// For one invocation, at most: the instructions, and the trips of all its loops.
  ir::Size work() const { return scopes_[0].work + scopes_[0].instructions; }
  ir::Size trips() const { return scopes_[0].trips; }

  std::string finish(uint32_t local_size);

 private:
  /// A kernel has thousands of these. With an allocation for each, most of compiling would go to the heap.
  using Key = boost::container::small_vector<uint32_t, 8>;
  using Known = boost::unordered_flat_map<Key, Id>;

  struct Scope {
    Known known;
    int64_t instructions = 0;
    ir::Size work;
    ir::Size trips;
  };

  static Key key_of(Key start, const Words& operands);
  Id block_of(Id element, uint32_t stride, Id length, bool is_written);
  Id pushed(uint32_t index);

  Id next_id_ = 1;
  Id main_ = new_id();
  Id glsl_ = new_id();
  Id push_block_ = 0;
  std::set<uint32_t> capabilities_{spv::CapabilityShader};
  std::set<std::string_view> extensions_;
  Known declared_;
  std::map<Id, spv::StorageClass> globals_;
  std::set<Id> exact_;
  Words decorations_;
  Words declarations_;
  Words variables_;
  Words body_;
  ir::List<Scope> scopes_{Scope()};
  ir::Shape pushed_;
};

}  // namespace rushlight::vulkan
