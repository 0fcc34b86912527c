#pragma once

// Writes ONNX, which is how Qualcomm's plug-in for ONNX Runtime takes a graph.

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "rushlight/bytes.h"
#include "rushlight/tensor.h"

namespace rushlight::qnn::onnx {

/// ONNX's number for a type. Throws if it has none.
int32_t type_of(DType dtype);
inline constexpr int32_t kInt4 = 22;

using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>>;
using Attributes = std::map<std::string, Attribute>;

struct Node {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;  ///< An empty name leaves one out.
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string domain;
};

struct Value {
  std::string name;
  int32_t type;
  std::vector<int64_t> shape;
  Bytes data;  ///< Of a constant.
};

struct Model {
  std::vector<Node> nodes;
  std::vector<Value> constants;
  std::vector<Value> inputs;
  std::vector<Value> outputs;

  std::string write() const;
};

/// The nodes of a model, with their names and their attributes of one integer.
std::vector<Node> read_nodes(std::string_view model);

}  // namespace rushlight::qnn::onnx
