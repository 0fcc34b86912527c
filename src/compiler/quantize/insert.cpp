#include "compiler/quantize/insert.h"

#include "compiler/quantize/weights.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int64_t kNoCall = -1;

/// A tensor is quantized once for each group that it is in, and dequantized once for each call that reads it.
class Inserter {
 public:
  Inserter(Graph& graph, const Calls& calls, const Annotations& annotations, const List<Affine>& affines)
      : graph_(graph), calls_(calls), annotations_(annotations), affines_(affines) {
    for (int64_t call = 0; call < calls.nodes.size(); ++call) {
      for (const Node* node : calls.nodes[call]) call_of_[node] = call;
    }
  }

  List<InsertedLayer> run(List<InsertedLayer> done) {
    layers_ = std::move(done);
    visit(graph_.body);
    std::ranges::stable_sort(layers_, {}, &InsertedLayer::call);
    for (InsertedLayer& layer : layers_) {
      const Ints& outputs = calls_.outline.calls[annotations_.calls[layer.call].unit_end].outputs;
      if (outputs.empty()) continue;
      layer.result = annotations_.tensor_groups[outputs[0]] == kNoGroup ? calls_.values[outputs[0]]
                                                                        : as_made_.at(outputs[0]);
    }
    return std::move(layers_);
  }

 private:
  void visit(Block& block) {
    for (auto position = block.nodes.begin(); position != block.nodes.end();) {
      Node& node = *position;
      const auto found = call_of_.find(&node);
      const int64_t call = found != call_of_.end() ? found->second : kNoCall;
      Cursor cursor(graph_, block, position, node.origin);
      for (int64_t i = 0; i < node.inputs.size(); ++i) {
        if (!graph_.is_destination(node, i) && (call != kNoCall || node.is(kYield)))
          node.inputs[i] = as_read(node.inputs[i], call);
      }
      if (call != kNoCall && annotations_.calls[call].format && has_weights(node))
        quantize_weights(node, call);
      for (Block& inner : node.blocks) visit(inner);
      cursor.position = ++position;
      for (const Value result : node.results()) quantize_result(result);
    }
  }

  Value to_integers(Value x, int64_t group) const {
    return quantize(x, affines_[group], annotations_.groups[group].encoding.levels);
  }
  Value to_floats(Value x, int64_t group) const {
    return dequantize(x, affines_[group], annotations_.groups[group].encoding.levels);
  }

  void quantize_result(Value result) {
    const std::optional<int64_t> tensor = calls_.find(result);
    const int64_t group = tensor ? annotations_.tensor_groups[*tensor] : kNoGroup;
    if (group == kNoGroup) return;
    const Value integers = integers_[{*tensor, group, nullptr}] = to_integers(result, group);
    as_made_[*tensor] = to_floats(integers, group);
  }

  Value as_read(Value x, int64_t call) {
    const std::optional<int64_t> tensor = calls_.find(x);
    if (!tensor) return x;
    int64_t wanted = kNoGroup;
    if (call != kNoCall) {
      const Ints& inputs = calls_.outline.calls[call].inputs;
      if (!inputs.contains(*tensor)) return x;
      wanted = annotations_.calls[call].input_groups[std::ranges::find(inputs, *tensor) - inputs.begin()];
    }
    const int64_t made = annotations_.tensor_groups[*tensor];
    if (wanted == kNoGroup) wanted = made;
    if (wanted == kNoGroup) return x;
    Value& read = read_[{*tensor, call}];
    if (read) return read;
    Value& integers = integers_[{*tensor, wanted, wanted == made ? nullptr : &Cursor::current().block}];
    if (!integers) integers = to_integers(made == kNoGroup ? x : as_made_.at(*tensor), wanted);
    return read = to_floats(integers, wanted);
  }

  void quantize_weights(Node& layer, int64_t call) {
    const Format& format = *annotations_.calls[call].format;
    if (calls_.outline.calls[call].layer == CallGraph::Call::Layer::kNone) return;
    std::optional<float> input_scale;
    if (format.is_dynamic) {
      const Encoding& encoding = format.activations;
      const Values chosen =
          choose_scale(layer.inputs[0], encoding.levels, encoding.symmetric, encoding.least_scale);
      layer.inputs[0] = dequantize(quantize(layer.inputs[0], chosen[0], chosen[1], encoding.levels),
                                   chosen[0], chosen[1], encoding.levels);
    } else {
      Value x = layer.inputs[0];
      while (x.node().primitive->role == Role::kView) x = x.node().inputs[0];
      if (x.node().is(kDequantize)) input_scale = affine_of(x.node())->scale;
    }
    const QuantizedLayer quantized = quantize_layer(layer, format.weights, input_scale);
    layer.inputs[steps::Layer::kWeight] = quantized.weight;
    if (quantized.bias) layer.inputs[steps::Layer::kBias] = quantized.bias;
    const std::string blocks =
        quantized.block_size > 0 ? fmt::format(" in blocks of {}", quantized.block_size) : "";
    layers_.push_back({call, std::string(format.name) + blocks, quantized.signal_to_noise});
  }

  Graph& graph_;
  const Calls& calls_;
  const Annotations& annotations_;
  const List<Affine>& affines_;
  std::unordered_map<const Node*, int64_t> call_of_;
  /// By tensor, group, and the block that may use it if that is not the tensor's own.
  std::map<std::tuple<int64_t, int64_t, const Block*>, Value> integers_;
  std::map<int64_t, Value> as_made_;
  std::map<std::pair<int64_t, int64_t>, Value> read_;
  List<InsertedLayer> layers_;
};

}  // namespace

List<InsertedLayer> insert_conversions(Graph& graph, const Calls& calls, const Annotations& annotations,
                                       const List<Affine>& affines, List<InsertedLayer> done) {
  return Inserter(graph, calls, annotations, affines).run(std::move(done));
}

}  // namespace rushlight::compiler
