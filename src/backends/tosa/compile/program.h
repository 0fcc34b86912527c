#pragma once

// A TOSA graph, as it is written.

#include <variant>

#include "backends/tosa/compile/specification.h"

namespace rushlight::tosa {

using ir::Ints;
using ir::List;

/// Numbered as in TOSA's schema.
enum class Element : uint8_t {
  kBool = 1,
  kInt4,
  kInt8,
  kInt16,
  kInt32,
  kInt48,
  kFloat32,
  kFloat16,
  kShape = 10
};

inline bool is_floating(Element type) { return type == Element::kFloat32 || type == Element::kFloat16; }
inline bool is_narrow(Element type) { return type == Element::kInt8 || type == Element::kInt16; }

inline int64_t count_of(const Ints& shape) { return ir::product(ir::to_shape(shape)).constant(); }

/// Throws where TOSA has no such type.
Element type_of(DType dtype);
/// What holds its elements in our graph.
DType dtype_of(Element type);

/// One field of an operator's attributes: a number or an enumerator, a flag, a list, or bytes or text.
using Field = std::variant<int64_t, bool, Ints, std::string>;

struct Operand {
  std::string name;
  Element type;
  Ints shape;
  ir::Value constant;  ///< Static or null. It is computed only when the file is written.
};

struct Operator {
  std::string_view name;
  /// Positions among the operands.
  Ints inputs;
  Ints outputs;
  List<Field> fields;  ///< In the order of the file's table.

  const Ints& list(int64_t field) const { return std::get<Ints>(fields[field]); }
  int64_t number(int64_t field) const { return std::get<int64_t>(fields[field]); }
};

struct Program {
  List<Operand> operands;
  List<Operator> operators;
  Ints inputs;
  Ints outputs;
};

/// Throws `ErrorKind::kUnsupported`, with the reason, if the program goes beyond the specification.
void check_limits(const Program& program, const Specification& specification);

/// The flatbuffer.
Bytes write_program(const Program& program);

}  // namespace rushlight::tosa
