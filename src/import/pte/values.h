#pragma once

#include <optional>

#include "import/aten/table.h"
#include "import/pte/file.h"

namespace rushlight::import::pte {

using aten::Argument;
using ir::Value;

/// What a method's values hold at one point of its instructions.
///
/// A view of fixed shape is no instruction, but a second value with the same memory. So tensors go by
/// address.
class Values {
 public:
  /// An arena and an offset in it, or 0 and the position of a value that has no place in one.
  using Address = std::pair<int64_t, int64_t>;

  struct Cell {
    Argument content;
    int64_t writer;
  };

  using Memory = std::map<Address, Cell>;

  /// Makes a node for each constant at once, so that every branch can see it.
  Values(const File& file, const schema::Method& method);

  const schema::Value& entry(int64_t index) const { return *item(method_.values(), index); }
  /// Its sizes are upper bounds unless it `is_static`.
  ir::Type type(int64_t index) const;
  bool is_static(int64_t index) const { return tensor(index).dynamism() == schema::Dynamism::Static; }
  ir::Ints order(int64_t index) const;
  Address address(int64_t index) const;
  /// Whether it is a tensor that has been given no elements so far.
  bool is_unset(int64_t index) const { return !constants_.contains(index) && !shapes_.contains(index); }

  Argument read(int64_t index);
  void write(int64_t index, Argument content);
  /// Checks it against the value's type.
  void write_tensor(int64_t index, Value x);

  /// The bytes that one of the method's delegates keeps from call to call, to read and to replace.
  Value& state_of_delegate(int64_t delegate, const Bytes& first);
  /// Each piece of state that has changed, and its new value.
  ir::Values changed_state();

  Memory memory;

 private:
  struct State {
    int64_t index;
    Value original;
  };

  const schema::Tensor& tensor(int64_t index) const { return present(entry(index).content_as_Tensor()); }
  Value from_data(int64_t index, const Bytes& data) const;
  Argument read_tensor(int64_t index);
  void add_state(int64_t index);

  const File& file_;
  const schema::Method& method_;
  ir::Block& body_;
  std::map<int64_t, Value> constants_;
  /// As each tensor was last written.
  std::map<int64_t, ir::Shape> shapes_;
  std::map<Address, State> state_;
  /// As it starts, and as it is now.
  std::map<int64_t, std::pair<Value, Value>> delegates_state_;
};

/// A constant. One float becomes a number, which rules can read.
Value constant_from(const Bytes& data, const ir::Type& type);

}  // namespace rushlight::import::pte
