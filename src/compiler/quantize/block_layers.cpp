#include "compiler/quantize/block_layers.h"

#include <bit>
#include <utility>

#include "compiler/evaluate.h"
#include "compiler/passes/embeddings.h"
#include "compiler/quantize/block_rounder.h"
#include "ir/ops.h"
#include "os/files.h"
#include "os/heap.h"
#include "os/progress.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using steps::kBlockDepth;
using steps::kBlockPanel;

/// How many weights are held in float32 at a time.
constexpr int64_t kStreamedWeights = 4 << 20;
/// An embedding's errors reach every layer, so it gets more bits than they do. A small one gets all eight.
constexpr int kLeastTableBits = 6;
constexpr int64_t kSmallTable = 1 << 20;
/// Smoothing takes a step of its own, which is lost in the time of a layer with this many outputs for each
/// input, such as a vocabulary's.
constexpr int64_t kSmoothedWidth = 8;

/// As [columns, depth].
Value columns_of(const Node& node) { return node.is(kGather) ? node.inputs[0] : transpose(node.inputs[1]); }

Cursor cursor_at(Graph& graph, const Node& node) {
  const auto position =
      std::ranges::find_if(node.parent->nodes, [&](const Node& each) { return &each == &node; });
  return {graph, *node.parent, position, node.origin};
}

/// What the samples show of one input.
struct Calibrated {
  int64_t tap;
  /// A factor for each input channel's weights, or none.
  List<float> smoothing;
  ErrorFeedback feedback;
};

Calibrated calibrate(Value columns, const TapSums& sums, int64_t tap) {
  const int64_t depth = columns.size(1).constant();
  const int64_t segment = ErrorFeedback::segment_for(depth);
  std::vector<float> moments = sums.at(tap);
  const bool is_wide = columns.size(0).constant() >= kSmoothedWidth * depth;
  List<float> smoothing = is_wide ? ErrorFeedback::smooth(moments, segment) : List<float>();
  return {tap, std::move(smoothing), ErrorFeedback(moments, segment, sums.at(tap + 1)[0])};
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

  Rounded round(Value stored, int bits, const Calibrated* calibrated, const Origin& origin) {
    const ErrorFeedback* feedback = calibrated != nullptr ? &calibrated->feedback : nullptr;
    const List<float> smoothing = calibrated != nullptr ? calibrated->smoothing : List<float>();
    const BlockRounder rounder(bits);
    const int64_t count = stored.size(0).constant();
    const int64_t depth = stored.size(1).constant();
    const int64_t panel_bytes = depth / kBlockDepth * rounder.block_bytes();
    List<BlockRounder::Powers> powers(ceil_div(count, kBlockPanel));
    const os::Allocation memory(powers.size() * panel_bytes);
    const int64_t step = round_up(ceil_div(kStreamedWeights, depth), kBlockPanel);
    for (int64_t first = 0; first < count; first += step) {
      progress_.show_bar("quantizing", done_ / total_);
      const Value part = convert(slice(stored, 0, first, std::min(step, count - first)), DType::kFloat32);
      const Bytes bytes = evaluate(smoothing.empty() ? part : part * vector_of(smoothing));
      const std::span<const float> weights = elements_of<float>(bytes);
      if (!std::ranges::all_of(weights, [](float weight) { return std::abs(weight) < 0x1p100f; }))
        fail(ErrorKind::kInput, "the weights of {} hold NaN or infinity; mend them, or leave it in float",
             place_of(origin));
      pool_.run(ceil_div(std::ssize(weights), kBlockPanel * depth), [&](int64_t task, int /*thread*/) {
        const std::span<const float> rest = weights.subspan(task * kBlockPanel * depth);
        const int64_t panel = first / kBlockPanel + task;
        powers[panel] =
            rounder.round_panel(rest.first(std::min(std::ssize(rest), kBlockPanel * depth)), depth, feedback,
                                reinterpret_cast<uint8_t*>(memory.data()) + panel * panel_bytes);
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
                     {steps::Layer::kPanelWidth, kBlockPanel}};
  if (!rounder.table().empty()) node.attributes.set({steps::InBlocks::kLevels, rounder.table()});
  if (node.is(kGather)) {
    node.attributes.set({steps::BlockRows::kCount, shape[0]});
    node.inputs = {weights, rows_looked_up(node)};
    node.primitive = &kBlockRows;
  } else {
    node.inputs[1] = weights;
    node.primitive = &kBlockMatmul;
  }
  if (rounded.smoothing.empty()) return;
  const Value undoing = vector_of(rounded.smoothing.map([](float factor) { return 1 / factor; }));
  if (node.is(kBlockMatmul)) {
    node.inputs[0] = node.inputs[0] * undoing;
  } else {
    node.inputs = {emit(kBlockRows, node.inputs, node.outputs[0], std::exchange(node.attributes, {})) *
                   undoing};
    node.primitive = &kIdentity;
  }
}

}  // namespace

BlockLayers::BlockLayers(Graph& graph, const Calls& calls, const Annotations& annotations) : graph_(graph) {
  for (int64_t call = 0; call < calls.nodes.size(); ++call) {
    // The numbers do not depend on the formats, so that one calibration serves any choice of those.
    for (const Node* node : calls.nodes[call]) {
      if (node->is(kMatmul)) taps_.emplace(node->inputs[0], kSummed + 2 * std::ssize(taps_));
    }
    const std::optional<Format>& format = annotations.calls[call].format;
    for (Node* node : format && format->has_block_kernels ? calls.nodes[call] : List<Node*>()) {
      if (is_embedding(*node) ||
          (has_weights(*node) && node->is(kMatmul) && node->inputs[1].size(0).constant() % kBlockDepth == 0))
        layers_.push_back({node, call, *format});
    }
  }
  // A layer that is tied to an embedding takes the embedding's weights.
  std::stable_partition(layers_.begin(), layers_.end(),
                        [](const Layer& layer) { return layer.node->is(kGather); });
}

void BlockLayers::add_taps(Taps& taps) {
  for (const Layer& layer : layers_) {
    const Value x = layer.node->inputs[0];
    if (!layer.node->is(kMatmul) || !layer.format.weights.is_balanced || taps.contains(taps_.at(x))) continue;
    const int64_t number = taps_.at(x);
    const Cursor cursor = cursor_at(graph_, *layer.node);
    const int64_t segment = ErrorFeedback::segment_for(x.size(-1).constant());
    const Size rows = product(x.shape().before(-1));
    const Value parts = transpose(reshape(x, {rows, floor_div(x.size(-1), segment), segment}), 0, 1);
    taps[number] = matmul(transpose(parts), parts);
    taps[number + 1] = convert(rows, DType::kFloat32);
  }
}

List<InsertedLayer> BlockLayers::quantize(const TapSums& sums) {
  if (layers_.empty()) return {};
  double total = 0;
  for (const Layer& layer : layers_)
    total += static_cast<double>(layer.node->inputs[layer.node->is(kGather) ? 0 : 1].count().constant());
  Streamer streamer(total);
  std::map<StoredMatrix::Key, Rounded> tables;
  // The inputs that each matrix is rounded to suit. An embedding has those of the layer that is tied to it,
  // since the logits feel its errors far more than the first layer does.
  std::map<StoredMatrix::Key, int64_t> tied_taps;
  const auto tap_of = [&](const Layer& layer) -> std::optional<int64_t> {
    const auto tap = taps_.find(layer.node->inputs[0]);
    if (!layer.format.weights.is_balanced || tap == taps_.end() || !sums.contains(tap->second)) return {};
    return tap->second;
  };
  for (const Layer& layer : layers_) {
    const Cursor cursor = cursor_at(graph_, *layer.node);
    if (const std::optional<int64_t> tap = tap_of(layer))
      tied_taps.emplace(StoredMatrix(columns_of(*layer.node)).key(), *tap);
  }
  std::optional<Calibrated> calibrated;
  return layers_.map([&](const Layer& layer) {
    Node& node = *layer.node;
    const Cursor cursor = cursor_at(graph_, node);
    const Value columns = columns_of(node);
    const StoredMatrix stored(columns);
    int bits = std::bit_width(static_cast<uint64_t>(layer.format.weights.levels.high)) + 1;
    std::optional<int64_t> tap = tap_of(layer);
    if (node.is(kGather)) {
      bits = columns.count().constant() < kSmallTable ? 8 : std::max(bits, kLeastTableBits);
      if (const auto found = tied_taps.find(stored.key()); found != tied_taps.end()) tap = found->second;
    }
    const auto tied = tables.find(stored.key());
    const bool is_tied = tied != tables.end() && tied->second.bits >= bits;
    const bool compensates = !is_tied && tap;
    if (compensates && (!calibrated || calibrated->tap != *tap)) calibrated = calibrate(columns, sums, *tap);
    const Rounded rounded =
        is_tied ? tied->second
                : streamer.round(stored.value(), bits, compensates ? &*calibrated : nullptr, *node.origin);
    os::release_pages(stored.storage().data);
    if (node.is(kGather)) tables.emplace(stored.key(), rounded);
    use_weights(node, columns.shape(), rounded);
    return InsertedLayer{layer.call, fmt::format("da8w{} in blocks of {}", rounded.bits, kBlockDepth),
                         rounded.signal_to_noise};
  });
}

}  // namespace rushlight::compiler
