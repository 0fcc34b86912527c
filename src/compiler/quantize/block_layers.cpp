// Block-wise quantization of linear layers and embeddings, whose weights stream from the mapped file.

#include <utility>

#include "compiler/evaluate.h"
#include "compiler/passes/embeddings.h"
#include "compiler/quantize/block_rounder.h"
#include "compiler/quantize/job.h"
#include "ir/ops.h"
#include "os/console.h"
#include "os/files.h"
#include "os/heap.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using steps::kBlockDepth;
using steps::kBlockPanel;
using steps::Layer;

/// How many weights are held in float32 at a time.
constexpr int64_t kStreamedWeights = 4 << 20;
/// An embedding's errors reach every layer, so it gets more bits than they do. A small one gets all eight.
constexpr int kLeastTableBits = 6;
constexpr int64_t kSmallTable = 1 << 20;
/// SmoothQuant's scaling takes a step of its own. That costs little beside a layer with this many outputs for
/// each input, such as the one that gives the logits.
constexpr int64_t kSmoothedWidth = 8;

struct BlockLayer {
  Node* node;
  int64_t call;
  int bits;
  /// With error feedback, the tap of its input's Hessian. The next tap has the count of rows.
  std::optional<int64_t> tap;
};

/// The embeddings come first, since a layer that is tied to one takes its weights.
List<BlockLayer> find_block_layers(const Job& job, const HessianTaps& taps) {
  List<BlockLayer> layers;
  for (int64_t call = 0; call < job.calls.nodes.size(); ++call) {
    const std::optional<Format>& format = job.annotations.calls[call].format;
    for (Node* node : job.calls.nodes[call]) {
      if (!format || !format->has_block_kernels) continue;
      if (is_embedding(*node) && node->outputs[0].shape[1].constant() % kBlockDepth == 0)
        layers.push_back({node, call, format->weights.bits()});
      if (node->is(kExperts) && node->inputs[Layer::kWeight].size(1).constant() % kBlockPanel == 0 &&
          node->inputs[Layer::kWeight].size(2).constant() % kBlockDepth == 0)
        layers.push_back({node, call, format->weights.bits()});
      if (!node->is(kMatmul) || !has_weights(*node) ||
          node->inputs[Layer::kWeight].size(0).constant() % kBlockDepth != 0)
        continue;
      layers.push_back({node, call, format->weights.bits()});
      if (taps.contains(node)) layers.back().tap = taps.at(node);
    }
  }
  std::stable_partition(layers.begin(), layers.end(),
                        [](const BlockLayer& layer) { return layer.node->is(kGather); });
  return layers;
}

Value weights_of(const Node& node) {
  return node.is(kGather) ? node.inputs[steps::Gather::kX] : node.inputs[Layer::kWeight];
}

/// The weights as [columns, depth]. The columns of experts follow each other.
Value columns_of(const Node& node) {
  if (node.is(kExperts)) return flatten(weights_of(node), 0, 1);
  return node.is(kGather) ? weights_of(node) : transpose(weights_of(node));
}

Cursor cursor_at(Graph& graph, const Node& node) {
  const auto position =
      std::ranges::find_if(node.parent->nodes, [&](const Node& each) { return &each == &node; });
  return {graph, *node.parent, position, node.origin};
}

/// What calibration shows of one layer's input.
struct Calibrated {
  int64_t tap;
  /// SmoothQuant's factor for each input channel's weights, or none.
  List<float> smoothing;
  ErrorFeedback feedback;
};

Calibrated analyse_input(Value columns, const TapSums& sums, int64_t tap) {
  const int64_t depth = columns.size(1).constant();
  const int64_t segment = ErrorFeedback::segment_for(depth);
  std::vector<float> hessian = sums.at(tap);
  const bool is_wide = columns.size(0).constant() >= kSmoothedWidth * depth;
  List<float> smoothing = is_wide ? ErrorFeedback::smooth(hessian, segment) : List<float>();
  return {tap, std::move(smoothing), ErrorFeedback(hessian, segment, sums.at(tap + 1)[0])};
}

Value vector_of(const List<float>& numbers) { return constant(numbers, DType::kFloat32, {numbers.size()}); }

struct Rounded {
  Bytes data;
  int bits;
  double signal_to_noise;
  List<float> smoothing;
};

class Streamer {
 public:
  explicit Streamer(double total) : total_(total) {}

  /// `stored` is [columns, depth], or a stack of such matrices, which is read one at a time.
  Rounded round(Value stored, int bits, const Calibrated* calibrated, const Origin& origin) {
    const ErrorFeedback* feedback = calibrated != nullptr ? &calibrated->feedback : nullptr;
    const List<float> smoothing = calibrated != nullptr ? calibrated->smoothing : List<float>();
    const BlockRounder rounder(bits);
    const int64_t count = product(stored.shape().before(-1)).constant();
    const int64_t depth = stored.size(-1).constant();
    const int64_t panel_bytes = depth / kBlockDepth * rounder.block_bytes();
    List<BlockRounder::Powers> powers(ceil_div(count, kBlockPanel));
    const os::Allocation memory(powers.size() * panel_bytes);
    const bool is_stack = stored.rank() > 2;
    const int64_t step =
        is_stack ? stored.size(1).constant() : round_up(ceil_div(kStreamedWeights, depth), kBlockPanel);
    for (int64_t first = 0; first < count; first += step) {
      progress_.show_bar("quantizing", done_ / total_);
      const Value part = convert(
          is_stack ? pick(stored, 0, first / step) : slice(stored, 0, first, std::min(step, count - first)),
          DType::kFloat32);
      const Bytes bytes = evaluate(smoothing.empty() ? part : part * vector_of(smoothing));
      const std::span<const float> weights = elements_of<float>(bytes);
      if (!std::ranges::all_of(weights, [](float weight) { return std::abs(weight) < 0x1p100f; }))
        fail(ErrorKind::kInput, "the weights of {} hold NaN or infinity; mend them, or leave it in float",
             place_of(origin));
      pool_.run(ceil_div(std::ssize(weights), kBlockPanel * depth), [&](int64_t task, int /*thread*/) {
        const std::span<const float> rest = weights.subspan(task * kBlockPanel * depth);
        const int64_t panel = first / kBlockPanel + task;
        powers[panel] =
            rounder.round_panel(rest.first(std::min<int64_t>(std::ssize(rest), kBlockPanel * depth)), depth,
                                feedback, reinterpret_cast<uint8_t*>(memory.data()) + panel * panel_bytes);
      });
      done_ += static_cast<double>(weights.size());
    }
    BlockRounder::Powers all;
    for (const BlockRounder::Powers& each : powers) all = {all.signal + each.signal, all.noise + each.noise};
    return {memory.first(powers.size() * panel_bytes), bits,
            all.noise > 0 ? all.signal / all.noise : HUGE_VAL, smoothing};
  }

 private:
  double total_;
  double done_ = 0;
  os::Progress progress_;
  host::ThreadPool pool_{host::ThreadPool::default_count()};
};

void use_weights(Node& node, const Shape& shape, const Rounded& rounded) {
  const BlockRounder rounder(rounded.bits);
  const Value weights =
      constant(rounded.data,
               {DType::kUint8,
                {ceil_div(shape[0], kBlockPanel), floor_div(shape[1], kBlockDepth), rounder.block_bytes()}});
  node.attributes = {{steps::InBlocks::kBits, rounded.bits},
                     {steps::InBlocks::kBlock, kBlockDepth},
                     {Layer::kPanelWidth, kBlockPanel}};
  if (!rounder.table().empty()) node.attributes.set({steps::InBlocks::kLevels, rounder.table()});
  if (node.is(kGather)) {
    node.attributes.set({steps::BlockRows::kCount, shape[0]});
    node.inputs = {weights, rows_looked_up(node)};
    node.primitive = &kBlockRows;
  } else if (node.is(kExperts)) {
    const Size experts = weights_of(node).size(0);
    node.inputs[Layer::kWeight] =
        reshape(weights, weights.shape().replacing(0, {experts, floor_div(weights.size(0), experts)}));
  } else {
    node.inputs[Layer::kWeight] = weights;
    node.primitive = &kBlockMatmul;
  }
  if (rounded.smoothing.empty()) return;
  const Value inverse_smoothing = vector_of(rounded.smoothing.map([](float factor) { return 1 / factor; }));
  if (node.is(kBlockMatmul)) {
    node.inputs[Layer::kX] = node.inputs[Layer::kX] * inverse_smoothing;
  } else {
    node.inputs = {emit(kBlockRows, node.inputs, node.outputs[0], std::exchange(node.attributes, {})) *
                   inverse_smoothing};
    node.primitive = &kIdentity;
  }
}

}  // namespace

HessianTaps hessian_taps(const Job& job) {
  HessianTaps found;
  ValueMap<int64_t> taps;
  for (int64_t call = 0; call < job.calls.nodes.size(); ++call) {
    const std::optional<Format>& format = job.annotations.calls[call].format;
    for (const Node* node : job.calls.nodes[call]) {
      if (!node->is(kMatmul)) continue;
      // The numbers do not depend on the formats, so that one calibration serves any choice of those.
      const int64_t tap = taps.emplace(node->inputs[Layer::kX], kSummed + 2 * std::ssize(taps)).first->second;
      if (!format || !format->is_dynamic || !format->weights.is_balanced || !has_weights(*node) ||
          node->inputs[Layer::kWeight].size(0).constant() % kBlockDepth != 0)
        continue;
      const WeightEncoding& weights = format->weights;
      if (format->has_block_kernels ||
          (weights.bits() == 8 && weights.per_channel && weights.block_size == 0))
        found[node] = tap;
    }
  }
  return found;
}

void add_hessian_taps(const Job& job, Taps& taps) {
  const HessianTaps wanted = hessian_taps(job);
  std::vector<const Node*> layers;
  for_each_node(job.graph.body, [&](const Node& node) {
    if (wanted.contains(&node)) layers.push_back(&node);
  });
  for (const Node* layer : layers) {
    const int64_t tap = wanted.at(layer);
    if (taps.contains(tap)) continue;
    const Value x = layer->inputs[Layer::kX];
    const Cursor cursor = cursor_at(job.graph, *layer);
    const int64_t segment = ErrorFeedback::segment_for(x.size(-1).constant());
    const Size rows = product(x.shape().before(-1));
    const Value parts = transpose(reshape(x, {rows, floor_div(x.size(-1), segment), segment}), 0, 1);
    taps[tap] = matmul(transpose(parts), parts);
    taps[tap + 1] = convert(rows, DType::kFloat32);
  }
}

void quantize_block_layers(Job& job, const HessianTaps& taps, const TapSums& sums) {
  List<BlockLayer> layers = find_block_layers(job, taps);
  if (layers.empty()) return;
  double total = 0;
  // The inputs that each matrix is rounded to suit. An embedding has those of the layer that is tied to it,
  // since the logits feel its errors far more than the first layer does.
  std::map<StoredMatrix::Key, int64_t> tied_taps;
  for (BlockLayer& layer : layers) {
    total += static_cast<double>(weights_of(*layer.node).count().constant());
    if (layer.tap && !sums.contains(*layer.tap)) layer.tap.reset();
    const Cursor cursor = cursor_at(job.graph, *layer.node);
    if (layer.tap) tied_taps.emplace(StoredMatrix(columns_of(*layer.node)).key(), *layer.tap);
  }
  Streamer streamer(total);
  std::map<StoredMatrix::Key, Rounded> tables;
  std::optional<Calibrated> calibrated;
  for (auto [layer, call, bits, tap] : layers) {
    Node& node = *layer;
    const Cursor cursor = cursor_at(job.graph, node);
    const Value columns = columns_of(node);
    const StoredMatrix stored(node.is(kExperts) ? weights_of(node) : columns);
    if (node.is(kGather)) {
      bits = columns.count().constant() < kSmallTable ? 8 : std::max(bits, kLeastTableBits);
      if (const auto found = tied_taps.find(stored.key()); found != tied_taps.end()) tap = found->second;
    }
    const auto tied = tables.find(stored.key());
    const bool is_tied = tied != tables.end() && tied->second.bits >= bits;
    const bool has_feedback = !is_tied && tap;
    if (has_feedback && (!calibrated || calibrated->tap != *tap))
      calibrated = analyse_input(columns, sums, *tap);
    const Rounded rounded =
        is_tied ? tied->second
                : streamer.round(stored.value(), bits, has_feedback ? &*calibrated : nullptr, *node.origin);
    os::release_pages(stored.storage().data);
    if (node.is(kGather)) tables.emplace(stored.key(), rounded);
    use_weights(node, columns.shape(), rounded);
    job.layers.push_back(
        {call, fmt::format("da8w{} in blocks of {}", rounded.bits, kBlockDepth), rounded.signal_to_noise});
  }
}

}  // namespace rushlight::compiler
