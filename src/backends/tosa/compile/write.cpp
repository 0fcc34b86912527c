#include "backends/tosa/compile/program.h"

#include <flatbuffers/flatbuffers.h>

#include <set>

#include "base/text.h"
#include "compiler/evaluate.h"

namespace rushlight::tosa {
namespace {

using Table = flatbuffers::Offset<flatbuffers::Table>;

// In the order of their numbers, from 1. An operator's attributes have the same number in their union.
constexpr std::string_view kOperators =
    "ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP "
    "ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND "
    "LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS "
    "BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER "
    "GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE "
    "REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF "
    "WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE";

constexpr std::pair<DType, Element> kTypes[] = {
    {DType::kBool, Element::kBool},       {DType::kInt8, Element::kInt8},
    {DType::kInt16, Element::kInt16},     {DType::kInt32, Element::kInt32},
    {DType::kFloat32, Element::kFloat32}, {DType::kFloat16, Element::kFloat16}};

/// Elements of 4 and of 48 bits lie side by side, with no gaps.
std::string data_of(const Operand& operand) {
  const Bytes elements = compiler::evaluate(operand.constant);
  if (operand.type == Element::kInt4) return std::string(compiler::as_nibbles(elements).text());
  if (operand.type != Element::kInt48) return std::string(elements.text());
  std::string packed;
  for (size_t i = 0; i < elements.size(); i += sizeof(int64_t)) packed += elements.text().substr(i, 6);
  return packed;
}

/// Every table is its fields in order, so no schema is needed. Braced lists fix the order of writing.
class Writer {
 public:
  explicit Writer(const Program& program) : program_(program) {}

  Bytes write() {
    std::set<int64_t> used(program_.inputs.begin(), program_.inputs.end());
    List<Table> operators;
    for (const Operator& op : program_.operators) {
      for (const int64_t id : op.inputs + op.outputs) {
        const Operand& operand = program_.operands[id];
        if (used.insert(id).second && operand.constant)
          operators.push_back(
              write_operator({operand.type == Element::kShape ? "CONST_SHAPE" : "CONST", {}, {id}}));
      }
      operators.push_back(write_operator(op));
    }
    List<Table> tensors;
    List<Table> shapes;
    for (const int64_t id : used) {
      const Operand& operand = program_.operands[id];
      const Slot data = operand.constant ? slot(data_of(operand)) : Slot();
      if (operand.type == Element::kShape) {
        shapes.push_back(table({text(operand.name), slot(operand.shape[0]), data}));
      } else {
        tensors.push_back(
            table({text(operand.name), slot(operand.shape), slot(static_cast<int64_t>(operand.type)), data}));
      }
    }
    const Table block = table({text("main"), list(operators), list(tensors), names(program_.inputs),
                               names(program_.outputs), list(shapes)});
    const Table region = table({text("main"), list({block})});
    const Table version = table({int32_t{1}, int32_t{0}, int32_t{0}, slot(false)});
    builder_.Finish(table({version.Union(), list({region})}), "TOSA");
    return Bytes::holding(
        std::string(reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()));
  }

 private:
  using Slot = std::variant<flatbuffers::Offset<void>, int32_t, uint8_t>;

  static Slot slot(int64_t number) { return static_cast<int32_t>(number); }
  static Slot slot(bool flag) { return static_cast<uint8_t>(flag); }
  Slot slot(const Ints& numbers) {
    return builder_.CreateVector(std::vector<int32_t>(numbers.begin(), numbers.end())).Union();
  }
  Slot slot(const std::string& bytes) {
    // The builder counts in 31 bits.
    if (builder_.GetSize() + bytes.size() > INT32_MAX - (int64_t{1} << 26))
      fail(ErrorKind::kInput, "a TOSA graph cannot hold 2 GB of weights; give the target more shards");
    builder_.ForceStringAlignment(bytes.size(), sizeof(int64_t));
    // A string is a vector of bytes with a zero after it, so this serves for both.
    return builder_.CreateString(bytes).Union();
  }

  Slot text(const std::string& text) { return builder_.CreateSharedString(text).Union(); }
  Slot list(const List<Table>& tables) { return builder_.CreateVector(tables).Union(); }
  Slot names(const Ints& ids) {
    return builder_
        .CreateVector(
            ids.map([this](int64_t id) { return builder_.CreateSharedString(program_.operands[id].name); }))
        .Union();
  }

  Table table(const List<Slot>& slots) {
    const flatbuffers::uoffset_t start = builder_.StartTable();
    for (flatbuffers::voffset_t index = 0; const Slot& slot : slots) {
      const flatbuffers::voffset_t field = flatbuffers::FieldIndexToOffset(index++);
      if (const auto* offset = std::get_if<0>(&slot)) builder_.AddOffset(field, *offset);
      if (const auto* number = std::get_if<1>(&slot)) builder_.AddElement(field, *number);
      if (const auto* byte = std::get_if<2>(&slot)) builder_.AddElement(field, *byte);
    }
    return builder_.EndTable(start);
  }

  Table write_operator(const Operator& op) {
    const int64_t number = std::ranges::find(operators_, op.name) - operators_.begin() + 1;
    const Table fields = table(op.fields.map([this](const Field& field) {
      return std::visit([this](const auto& value) { return this->slot(value); }, field);
    }));
    return table(
        {slot(number), static_cast<uint8_t>(number), fields.Union(), names(op.inputs), names(op.outputs)});
  }

  const Program& program_;
  std::vector<std::string_view> operators_ = split(kOperators, " ");
  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

Element type_of(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &std::pair<DType, Element>::first);
  if (found == std::end(kTypes)) unsupported("TOSA has no {}", name_of(dtype));
  return found->second;
}

DType dtype_of(Element type) {
  const auto* found = std::ranges::find(kTypes, type, &std::pair<DType, Element>::second);
  if (found != std::end(kTypes)) return found->first;
  return type == Element::kInt4 ? DType::kInt8 : DType::kInt64;
}

Bytes write_program(const Program& program) { return Writer(program).write(); }

}  // namespace rushlight::tosa
