#include "backends/qnn/run/onnx.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/throw.h"

namespace rushlight::qnn::onnx {
namespace {

using protozero::pbf_writer;

// The numbers of the fields.
enum ModelField : uint8_t { kIrVersion = 1, kGraph = 7, kOperatorSet = 8 };
enum GraphField : uint8_t {
  kNode = 1,
  kGraphName = 2,
  kInitializer = 5,
  kGraphInput = 11,
  kGraphOutput = 12
};
enum NodeField : uint8_t { kInput = 1, kOutput = 2, kNodeName = 3, kOp = 4, kAttribute = 5, kDomain = 7 };
enum AttributeField : uint8_t { kKey = 1, kReal = 2, kInteger = 3, kText = 4, kIntegers = 8, kKind = 20 };
enum TensorField : uint8_t { kSizes = 1, kType = 2, kTensorName = 8, kRawData = 9 };

void write_attribute(pbf_writer attribute, const std::string& key, const Attribute& value) {
  constexpr int32_t kKinds[] = {2, 1, 3, 7};
  attribute.add_string(kKey, key);
  attribute.add_int32(kKind, kKinds[value.index()]);
  if (const auto* integer = std::get_if<int64_t>(&value)) attribute.add_int64(kInteger, *integer);
  if (const auto* real = std::get_if<float>(&value)) attribute.add_float(kReal, *real);
  if (const auto* text = std::get_if<std::string>(&value)) attribute.add_bytes(kText, *text);
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    for (const int64_t each : *integers) attribute.add_int64(kIntegers, each);
  }
}

void write_node(pbf_writer written, const Node& node) {
  for (const std::string& name : node.inputs) written.add_string(kInput, name);
  for (const std::string& name : node.outputs) written.add_string(kOutput, name);
  written.add_string(kNodeName, node.name);
  written.add_string(kOp, node.op);
  written.add_string(kDomain, node.domain);
  for (const auto& [key, value] : node.attributes) write_attribute({written, kAttribute}, key, value);
}

void write_constant(pbf_writer tensor, const Value& constant) {
  for (const int64_t size : constant.shape) tensor.add_int64(kSizes, size);
  tensor.add_int32(kType, constant.type);
  tensor.add_string(kTensorName, constant.name);
  tensor.add_bytes(kRawData, constant.data.text().data(), constant.data.size());
}

/// A name, and a type that is a tensor's: its elements' type, and a list of axes with a size each.
void write_port(pbf_writer described, const Value& port) {
  described.add_string(1, port.name);
  pbf_writer type(described, 2);
  pbf_writer tensor(type, 1);
  tensor.add_int32(1, port.type);
  pbf_writer shape(tensor, 2);
  if (port.shape.empty()) pbf_writer(shape, 1).add_int64(1, 1);
  for (const int64_t size : port.shape) pbf_writer(shape, 1).add_int64(1, size);
}

void read_attribute(protozero::pbf_reader attribute, Node& node) {
  std::string key;
  while (attribute.next()) {
    if (attribute.tag() == kKey) {
      key = attribute.get_string();
    } else if (attribute.tag() == kInteger) {
      node.attributes[key] = attribute.get_int64();
    } else {
      attribute.skip();
    }
  }
}

}  // namespace

int32_t type_of(DType dtype) {
  using enum DType;
  constexpr std::pair<DType, int32_t> kTypes[] = {{kFloat32, 1}, {kUint8, 2}, {kInt8, 3},
                                                  {kUint16, 4},  {kInt16, 5}, {kInt32, 6},
                                                  {kInt64, 7},   {kBool, 9},  {kFloat16, 10}};
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == dtype) return theirs;
  }
  unsupported("the HTP has no {}", name_of(dtype));
}

std::string Model::write() const {
  size_t total = 0;
  for (const Value& constant : constants) total += constant.data.size();
  if (total > INT32_MAX - (size_t{1} << 26))
    fail(ErrorKind::kInput,
         "a graph for Qualcomm's compiler cannot hold 2 GB of weights; give the target more shards");
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(kIrVersion, 11);
  for (const auto& [domain, version] : {std::pair("", 23), std::pair("com.microsoft", 1)}) {
    pbf_writer set(model, kOperatorSet);
    set.add_string(1, domain);
    set.add_int64(2, version);
  }
  {
    pbf_writer graph(model, kGraph);
    graph.add_string(kGraphName, "graph");
    for (const Node& node : nodes) write_node({graph, kNode}, node);
    for (const Value& constant : constants) write_constant({graph, kInitializer}, constant);
    for (const Value& port : inputs) write_port({graph, kGraphInput}, port);
    for (const Value& port : outputs) write_port({graph, kGraphOutput}, port);
  }
  return bytes;
}

std::vector<Node> read_nodes(std::string_view model) {
  std::vector<Node> nodes;
  for (protozero::pbf_reader outer(model.data(), model.size()); outer.next(kGraph);) {
    for (protozero::pbf_reader graph = outer.get_message(); graph.next(kNode);) {
      Node& node = nodes.emplace_back();
      for (protozero::pbf_reader fields = graph.get_message(); fields.next();) {
        if (fields.tag() == kNodeName) {
          node.name = fields.get_string();
        } else if (fields.tag() == kAttribute) {
          read_attribute(fields.get_message(), node);
        } else {
          fields.skip();
        }
      }
    }
  }
  return nodes;
}

}  // namespace rushlight::qnn::onnx
