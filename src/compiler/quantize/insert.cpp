#include "compiler/passes/embeddings.h"
#include "compiler/quantize/equalize.h"
#include "compiler/quantize/job.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

constexpr int64_t kNoCall = -1;

/// A tensor is quantized once for each group that it is in, and dequantized once for each call that reads it.
class Inserter {
 public:
  Inserter(Job& job, const List<Affine>& affines, const HessianTaps& hessians, const TapSums& sums)
      : job_(job),
        calls_(job.calls),
        annotations_(job.annotations),
        affines_(affines),
        sums_(sums),
        hessians_(hessians) {}

  void run() {
    for (const CallGraph::Call& call : calls_.outline.calls) tied_layers_.insert(call.tied_layer);
    if (job_.equalizes) choose_gains();
    visit(job_.graph.body);
    std::ranges::stable_sort(job_.layers, {}, &QuantizedLayer::call);
    for (QuantizedLayer& layer : job_.layers) {
      if (const std::optional<int64_t> tensor = job_.result_of(layer.call))
        layer.result =
            annotations_.tensor_groups[*tensor] == kNoGroup ? calls_.values[*tensor] : as_made_.at(*tensor);
    }
  }

 private:
  struct Gains {
    List<float> numbers;
    int64_t axis;
  };

  /// The axis along which a call can take the gains of a tensor.
  std::optional<int64_t> axis_for(int64_t call, int64_t tensor) const {
    const std::optional<Format>& format = annotations_.calls[call].format;
    if (!format || !suits_gains(*format) || !calls_.outline.calls[call].is_layer() ||
        tied_layers_.contains(call))
      return std::nullopt;
    const Value x = calls_.values[tensor];
    const List<Node*> readers =
        calls_.nodes[call].filter([&](const Node* node) { return node->inputs.contains(x); });
    return readers.size() == 1 && std::ranges::count(readers[0]->inputs, x) == 1
               ? equalized_axis(*readers[0], x)
               : std::nullopt;
  }

  void choose_gains() {
    std::map<int64_t, Ints> readers;
    for (int64_t call = 0; call < calls_.nodes.size(); ++call) {
      for (const int64_t tensor : calls_.outline.calls[call].inputs) readers[tensor].push_back(call);
    }
    for (const auto& [tensor, all] : readers) choose_gains(tensor, all);
  }

  void choose_gains(int64_t tensor, const Ints& readers) {
    const CallGraph::Tensor& described = calls_.outline.tensors[tensor];
    const List<float> numbers = job_.statistics.gains_of(described.name);
    if (numbers.empty()) return;
    const Ints able = readers.filter([&](int64_t call) { return axis_for(call, tensor).has_value(); });
    if (able.empty()) return;
    const int64_t axis = axis_for(able[0], tensor).value_or(0);
    if (std::ranges::any_of(able, [&](int64_t call) { return axis_for(call, tensor) != axis; })) return;
    const Value x = calls_.values[tensor];
    if (x.size(axis) != numbers.size())
      fail(ErrorKind::kInput, "the statistics have {} gains for '{}', which has {} channels", numbers.size(),
           described.name, x.size(axis).text());
    const int64_t group = annotations_.tensor_groups[tensor];
    const auto reads_as_made = [&](int64_t call) {
      return annotations_.calls[call].input_groups.contains(group);
    };
    if (group != kNoGroup &&
        !(able == readers && annotations_.groups[group].tensors.size() == 1 && !described.is_output &&
          takes_gains(x, axis) && std::ranges::all_of(readers, reads_as_made)))
      return;
    gains_[tensor] = {numbers, axis};
    for (const int64_t call : able) equalized_[call] = tensor;
  }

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
      if (call != kNoCall && annotations_.calls[call].format && calls_.outline.calls[call].is_embedding &&
          is_embedding(node))
        quantize_table(node, call);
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
    const Gains* gains = gains_.contains(*tensor) ? &gains_.at(*tensor) : nullptr;
    if (gains != nullptr) result = with_gains(result, gains->axis, gains->numbers, true);
    const Value integers = integers_[{*tensor, group, nullptr}] = to_integers(result, group);
    Value& made = as_made_[*tensor] = to_floats(integers, group);
    if (gains != nullptr)
      made = with_gains(made, gains->axis, gains->numbers.map([](float gain) { return 1 / gain; }), false);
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
    if (equalized_.contains(call) && equalized_.at(call) == *tensor && made == kNoGroup) {
      const Gains& gains = gains_.at(*tensor);
      Value& boosted = boosted_[{*tensor, wanted, &Cursor::current().block}];
      if (!boosted) {
        boosted = with_gains(x, gains.axis, gains.numbers, false);
        if (wanted != kNoGroup) boosted = to_integers(boosted, wanted);
      }
      return wanted != kNoGroup ? to_floats(boosted, wanted) : boosted;
    }
    if (wanted == kNoGroup) return x;
    Value& read = read_[{*tensor, call}];
    if (read) return read;
    Value& integers = integers_[{*tensor, wanted, wanted == made ? nullptr : &Cursor::current().block}];
    if (!integers) integers = to_integers(made == kNoGroup ? x : as_made_.at(*tensor), wanted);
    return read = to_floats(integers, wanted);
  }

  /// A tied one is rounded as its layer is, which gives the same bytes.
  void quantize_table(Node& embedding, int64_t call) {
    Format format = *annotations_.calls[call].format;
    if (calls_.outline.calls[call].tied_layer < 0) {
      const WeightEncoding& given = format.weights;
      format.weights = {given.bits() < 8 ? Levels{DType::kInt8, -INT8_MAX, INT8_MAX} : given.levels,
                        given.least_scale};
    }
    job_.layers.push_back(quantize_weights(embedding, call, format, std::nullopt));
  }

  void quantize_layer(Node& layer, int64_t call) {
    const Format& format = *annotations_.calls[call].format;
    Value& x = layer.inputs[steps::Layer::kX];
    if (equalized_.contains(call))
      layer.inputs[steps::Layer::kWeight] = weights_for_gains(layer, gains_.at(equalized_.at(call)).numbers);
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
    const std::optional<ErrorFeedback> feedback = feedback_for(layer, call);
    job_.layers.push_back(
        quantize_weights(layer, call, format, input_scale, feedback ? &*feedback : nullptr));
  }

  std::optional<ErrorFeedback> feedback_for(const Node& layer, int64_t call) const {
    const auto tap = hessians_.find(&layer);
    if (tap == hessians_.end() || !sums_.contains(tap->second) || tied_layers_.contains(call))
      return std::nullopt;
    std::vector<float> hessian = sums_.at(tap->second);
    const int64_t segment =
        ErrorFeedback::segment_for(layer.inputs[steps::Layer::kWeight].size(0).constant());
    if (equalized_.contains(call)) {
      const List<float>& gains = gains_.at(equalized_.at(call)).numbers;
      for (int64_t k = 0; k < gains.size(); ++k) {
        for (int64_t j = 0; j < segment; ++j)
          hessian[k * segment + j] *= gains[k] * gains[k - k % segment + j];
      }
    }
    return ErrorFeedback(hessian, segment, sums_.at(tap->second + 1)[0]);
  }

  Job& job_;
  const Calls& calls_;
  const Annotations& annotations_;
  const List<Affine>& affines_;
  const TapSums& sums_;
  const HessianTaps& hessians_;
  /// By tensor, group, and the block that may use it if that is not the tensor's own.
  std::map<std::tuple<int64_t, int64_t, const Block*>, Value> integers_;
  /// The same for tensors that are made in float, and then get their gains.
  std::map<std::tuple<int64_t, int64_t, const Block*>, Value> boosted_;
  std::set<int64_t> tied_layers_;
  std::map<int64_t, Gains> gains_;        ///< By tensor.
  std::map<int64_t, int64_t> equalized_;  ///< For a layer's call, the tensor whose gains it takes.
  std::map<int64_t, Value> as_made_;
  std::map<std::pair<int64_t, int64_t>, Value> read_;
};

}  // namespace

void insert_qdq(Job& job, const List<Affine>& affines, const HessianTaps& taps, const TapSums& sums) {
  Inserter(job, affines, taps, sums).run();
}

}  // namespace rushlight::compiler
