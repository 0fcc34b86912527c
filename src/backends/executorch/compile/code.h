#pragma once

#include <map>

#include "format/pte_generated.h"
#include "ir/size.h"

namespace rushlight::executorch {

using flatbuffers::Offset;
/// Positions among the values of a method.
using Indices = ir::List<int32_t>;

/// The values and instructions of one method, while they are written. A value is known by its position.
class Code {
 public:
  explicit Code(flatbuffers::FlatBufferBuilder& builder) : builder(builder) {}

  template <class T>
  int32_t add(pte::Content kind, Offset<T> content) {
    values_.push_back(pte::CreateValue(builder, kind, content.Union()));
    return static_cast<int32_t>(values_.size() - 1);
  }
  int32_t none() { return add(pte::Content::Null, pte::CreateOpaque(builder)); }
  int32_t real(double number) { return add(pte::Content::Real, pte::CreateReal(builder, number)); }
  int32_t text(const char* text) { return add(pte::Content::Text, pte::CreateTextDirect(builder, text)); }
  int32_t truth(bool truth) { return add(pte::Content::Truth, pte::CreateTruth(builder, truth)); }
  /// A new one each time, so that an instruction may overwrite it.
  int32_t variable(int64_t number = 0) {
    return add(pte::Content::Integer, pte::CreateInteger(builder, number));
  }
  int32_t integers(const Indices& members);

  /// Adds the instructions that compute the size, unless they have run on every path to here.
  int32_t number(const ir::Size& size);
  int32_t numbers(const ir::Shape& shape);
  /// Says which value holds a symbol.
  void define(const std::string& symbol, int32_t value) { symbols_[symbol] = value; }
  int32_t symbol(const std::string& name);

  void call(std::string_view op, const Indices& arguments);
  void call_delegate(int32_t delegate, const Indices& arguments);
  /// A call of an operator of `executorch_prim`, into a new value.
  int32_t compute(std::string_view op, const Indices& arguments);

  /// Fails the run unless the condition holds. `probe` is a tensor of one element, and `sink` one of rank 0.
  void require(const ir::Size& condition);
  int32_t probe = 0;
  int32_t sink = 0;

  int32_t position() const { return static_cast<int32_t>(instructions_.size()); }
  /// Holds a place for `jump`.
  int32_t reserve();
  void jump(int32_t from, int32_t unless, int32_t to);

  /// What has been worked out on every path to here, by a name. Set it back when a branch or loop ends.
  std::map<std::string, int32_t> known;

  Offset<pte::Method> finish(const std::string& name, const Indices& inputs, const Indices& outputs,
                             const ir::List<Offset<pte::Delegate>>& delegates, const ir::Ints& arena_bytes);

  flatbuffers::FlatBufferBuilder& builder;

 private:
  int32_t atom(const ir::Size::Atom& atom);
  int32_t polynomial(const ir::Size& size);

  ir::List<Offset<pte::Value>> values_;
  ir::List<Offset<pte::Instruction>> instructions_;
  ir::List<std::string> operators_;
  std::map<std::string, int32_t> symbols_;
};

// ExecuTorch's inputs and outputs are all leaves of a method's `structure`, even those that export fixed.
// `ports` are the values of ours.
Indices all_inputs(const std::string& structure, const Indices& ports, Code& code);
Indices all_outputs(const std::string& structure, const Indices& ports, Code& code);

}  // namespace rushlight::executorch
