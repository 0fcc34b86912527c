#include "compiler/quantize/job.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int64_t kNoCall = -1;

/// A tensor is quantized once for each group that it is in, and dequantized once for each call that reads it.
class Inserter {
 public:
  Inserter(Job& job, const List<Affine>& affines)
      : job_(job), calls_(job.calls), annotations_(job.annotations), affines_(affines) {}

  void run() {
    visit(job_.graph.body);
    std::ranges::stable_sort(job_.layers, {}, &QuantizedLayer::call);
    for (QuantizedLayer& layer : job_.layers) {
      if (const std::optional<int64_t> tensor = job_.result_of(layer.call))
        layer.result =
            annotations_.tensor_groups[*tensor] == kNoGroup ? calls_.values[*tensor] : as_made_.at(*tensor);
    }
  }

 private:
  void visit(Block& block) {
    for (auto position = block.nodes.begin(); position != block.nodes.end();) {
      Node& node = *position;
      const int64_t call = calls_.call_of.contains(&node) ? calls_.call_of.at(&node) : kNoCall;
      Cursor cursor(job_.graph, block, position, node.origin);
      for (int64_t i = 0; i < node.inputs.size(); ++i) {
        if (!job_.graph.is_destination(node, i) && (call != kNoCall || node.is(kYield)))
          node.inputs[i] = as_read(node.inputs[i], call);
      }
      if (call != kNoCall && calls_.outline.calls[call].is_layer() && annotations_.calls[call].format &&
          has_weights(node))
        quantize_layer(node, call);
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

  void quantize_layer(Node& layer, int64_t call) {
    const Format& format = *annotations_.calls[call].format;
    Value& x = layer.inputs[steps::Layer::kX];
    std::optional<float> input_scale;
    if (format.is_dynamic) {
      const Encoding& encoding = format.activations;
      const Values chosen = choose_scale(x, encoding.levels, encoding.symmetric, encoding.least_scale);
      x = dequantize(quantize(x, chosen[0], chosen[1], encoding.levels), chosen[0], chosen[1],
                     encoding.levels);
    } else {
      const Node* source = &x.node();
      while (source->primitive->role == Role::kView) source = &source->inputs[0].node();
      if (source->is(kDequantize)) input_scale = affine_of(*source)->scale;
    }
    job_.layers.push_back(quantize_weights(layer, call, format, input_scale));
  }

  Job& job_;
  const Calls& calls_;
  const Annotations& annotations_;
  const List<Affine>& affines_;
  /// By tensor, group, and the block that may use it if that is not the tensor's own.
  std::map<std::tuple<int64_t, int64_t, const Block*>, Value> integers_;
  std::map<int64_t, Value> as_made_;
  std::map<std::pair<int64_t, int64_t>, Value> read_;
};

}  // namespace

void insert_qdq(Job& job, const List<Affine>& affines) { Inserter(job, affines).run(); }

}  // namespace rushlight::compiler
