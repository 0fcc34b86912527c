// Rules that come before the accuracy guard. From the calibrated ranges, they find the calls that one scale
// for each tensor cannot serve.

#include "compiler/evaluate.h"
#include "compiler/quantize/job.h"
#include "ir/ops.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)

/// With fewer, rounding alone leaves under 30 dB.
constexpr double kFewestLevels = 16;
/// An exponential that calibration saw this high will be several times higher on other inputs.
constexpr double kLongTail = 4;
/// At such a peak, an input that is right to 30 dB gives a result that is under 20.
constexpr double kSteepTail = 30;

/// What is known of the numbers of an operand.
struct Extent {
  double span;
  double smallest;  ///< Of the magnitudes, like `largest`.
  double largest;

  static Extent of(Range range) {
    return {range.span(), std::max({range.least, -range.greatest, 0.0f}),
            std::max(-range.least, range.greatest)};
  }
};

bool is_one_of(std::string_view kind, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, kind) > 0;
}

bool is_exponential(std::string_view kind) { return is_one_of(kind, {"exp", "expm1", "sinh", "cosh"}); }

/// The most that the result changes by for a unit of operand `index`, or 0 for a function that is tame.
double slope_of(const Node& node, int64_t index, const List<Extent>& operands, const Extent& result) {
  const std::string& kind = node.kind();
  const Extent& x = operands[index];
  if (is_one_of(kind, {"add", "sub", "sin", "cos"})) return 1;
  if (is_one_of(kind, {"floor_mod", "trunc_mod"})) return index == 0 ? 1 : 0;
  if (kind == "tan") return 1 + result.largest * result.largest;
  if (is_exponential(kind)) return result.largest;
  if (is_one_of(kind, {"log", "log2", "log10"})) return 1 / x.smallest;
  if (kind == "log1p") return 1;
  if (kind == "div" && index == 0) return 1 / operands[1].smallest;
  const bool is_negative_power = kind == "pow" && literal_of(node.inputs[steps::Binary::kB]).value_or(0) < 0;
  if (kind == "div" || kind == "rsqrt" || is_negative_power) return result.largest / x.smallest;
  // Two activations seldom peak together, but a constant may raise the smallest channels.
  return kind == "mul" && node.inputs[1 - index].node().is_static ? operands[1 - index].largest : 0;
}

class HazardMarker {
 public:
  HazardMarker(Calls& calls, const Statistics& statistics, const Policy& policy)
      : calls_(calls),
        statistics_(statistics),
        most_ratio_(std::ldexp(1, policy.model_format()->activations.bits()) / kFewestLevels),
        mixes_float_(policy.rules().mixes_float) {}

  void run(const Graph& method) {
    const std::unordered_set<const Node*> choices = find_choices(method);
    const std::vector<bool> is_postprocessing = find_postprocessing();
    // For each tensor that no one scale can hold, why.
    std::map<int64_t, std::string> unfit;
    std::set<int64_t> long_tailed;
    for (int64_t index = 0; index < calls_.outline.calls.size(); ++index) {
      CallGraph::Call& call = calls_.outline.calls[index];
      if (call.outputs.empty()) continue;
      const List<const Node*> work = work_of(index);
      std::string reason;
      for (const int64_t tensor : call.inputs) {
        if (unfit.contains(tensor) && keeps_proportions(call, work)) reason = unfit.at(tensor);
      }
      if (joins_unlike_parts(call))
        reason = fmt::format("'{}' joins parts of very different ranges", call.origin->node);
      if (is_postprocessing[index] && work.size() == 1 && scales_channels_apart(*work[0], call))
        reason = fmt::format("'{}' gives an output parts of very different ranges", call.origin->node);
      // The guard judges only what comes before a choice, and an index must stay whole.
      const auto is_choice = [&](const Node* node) {
        return choices.contains(node) &&
               (mixes_float_ ||
                (node->is(kConvert) && category_of(node->inputs[0].dtype()) == Category::kInteger));
      };
      if (is_postprocessing[index] && std::ranges::any_of(work, is_choice))
        reason = "it follows a choice, such as the largest or those over a threshold";
      const bool has_tail = has_tail_beyond(kLongTail, call, work);
      if (has_tail)
        reason = fmt::format("'{}' has a long tail, which a range would cut off", call.origin->node);
      for (const int64_t tensor : call.outputs) {
        if (!reason.empty()) unfit.emplace(tensor, reason);
      }
      const bool meets_tail =
          std::ranges::any_of(call.inputs, [&](int64_t each) { return long_tailed.contains(each); });
      if (has_tail || (meets_tail && passes_tails(call, work)))
        long_tailed.insert(call.outputs.begin(), call.outputs.end());
      call.is_dynamic = meets_tail && call.layer == CallGraph::Call::Layer::kLinear;

      call.magnifies = has_tail || magnification_of(call, work) > most_ratio_;
      if (call.magnifies) call.hazard = "it would magnify the rounding of its input";
      if (meets_tail && call.is_layer() && !call.is_dynamic)
        call.hazard = "its input has a long tail, which a range would cut off";
      if (mixes_float_ && work.size() == 1 && is_one_of(work[0]->kind(), {"sin", "cos"}))
        call.hazard = "a phase beyond its range would come out as any number";
      for (const int64_t tensor : call.inputs + call.outputs) {
        if (unfit.contains(tensor)) call.hazard = unfit.at(tensor);
      }
    }
    keep_peaks_before_tails();
  }

 private:
  /// A high exponential's result is mostly its peaks, where every layer before it adds its error many times.
  void keep_peaks_before_tails() {
    std::map<int64_t, std::string> before_tails;
    for (int64_t index = calls_.outline.calls.size() - 1; index >= 0; --index) {
      CallGraph::Call& call = calls_.outline.calls[index];
      if (call.outputs.empty()) continue;
      const List<const Node*> work = work_of(index);
      std::string reason;
      if (has_tail_beyond(kSteepTail, call, work)) {
        reason = fmt::format("'{}' would magnify its rounding", call.origin->node);
      } else if (before_tails.contains(call.outputs[0]) && passes_tails(call, work)) {
        reason = before_tails.at(call.outputs[0]);
      } else {
        continue;
      }
      if (call.layer == CallGraph::Call::Layer::kLinear) {
        call.hazard = reason;
        call.is_dynamic = false;
      }
      for (const int64_t tensor : call.inputs) before_tails.emplace(tensor, reason);
    }
  }

  List<const Node*> work_of(int64_t call) const {
    List<const Node*> work;
    for (const Node* node : calls_.nodes[call]) {
      if (!node->is_static && node->primitive->role == Role::kCompute) work.push_back(node);
    }
    return work;
  }

  /// For each call, whether it comes after a layer, and before no layer or norm.
  std::vector<bool> find_postprocessing() const {
    const List<CallGraph::Call>& all = calls_.outline.calls;
    const int64_t first_layer = std::ranges::find_if(all, &CallGraph::Call::is_layer) - all.begin();
    std::set<int64_t> before_layers;
    const auto feeds_layer = [&](int64_t tensor) { return before_layers.contains(tensor); };
    std::vector<bool> found(all.size());
    for (int64_t index = all.size() - 1; index > first_layer; --index) {
      found[index] = !all[index].is_layer() && std::ranges::none_of(all[index].outputs, feeds_layer);
      if (!found[index] || all[index].origin->sharing == Sharing::kComposite)
        before_layers.insert(all[index].inputs.begin(), all[index].inputs.end());
    }
    return found;
  }

  /// Whether constants scale its channels very differently, or shift them far beyond their range.
  bool scales_channels_apart(const Node& work, const CallGraph::Call& call) const {
    if (!work.is(kBinary) || work.inputs[0].node().is_static == work.inputs[1].node().is_static) return false;
    const int64_t side = work.inputs[0].node().is_static ? 0 : 1;
    const std::optional<Extent> constant = extent_of(work.inputs[side]), x = extent_of(work.inputs[1 - side]),
                                result = extent_of(call.outputs[0]);
    if (!constant || !x || !result || x->span == 0) return false;
    if (is_one_of(work.kind(), {"add", "sub"})) return result->span > most_ratio_ * x->span;
    return is_one_of(work.kind(), {"mul", "div"}) && constant->smallest > 0 &&
           constant->largest > most_ratio_ * constant->smallest;
  }

  /// Whether it only moves elements, or scales them all alike.
  static bool keeps_proportions(const CallGraph::Call& call, const List<const Node*>& work) {
    using enum Sharing;
    constexpr std::array kMoving{kJoin, kChoice, kRearrange, kPassThrough, kRectifier, kClamp, kBounded};
    return std::ranges::count(kMoving, call.origin->sharing) > 0 ||
           (work.size() == 1 && is_one_of(work[0]->kind(), {"mul", "div"}) &&
            literal_of(work[0]->inputs[steps::Binary::kB]));
  }

  /// Norms, divisions and bounded functions end a tail.
  static bool passes_tails(const CallGraph::Call& call, const List<const Node*>& work) {
    if (call.origin->sharing != Sharing::kCurve) return call.origin->sharing != Sharing::kComposite;
    return keeps_proportions(call, work) ||
           (work.size() == 1 && is_one_of(work[0]->kind(), {"abs", "pow", "leaky_relu", "silu", "hardswish",
                                                            "gelu", "gelu_tanh"}));
  }

  /// Only where floats cost little: leaving an accelerator would cost more than clipping a rare peak.
  bool has_tail_beyond(double height, const CallGraph::Call& call, const List<const Node*>& work) const {
    const std::optional<Extent> result = extent_of(call.outputs[0]);
    return mixes_float_ && work.size() == 1 && is_exponential(work[0]->kind()) && result &&
           result->largest > height;
  }

  std::optional<Extent> extent_of(int64_t tensor) const {
    const auto entry = statistics_.tensors.find(calls_.outline.tensors[tensor].name);
    if (entry == statistics_.tensors.end() || entry->second.ranges.empty()) return std::nullopt;
    return Extent::of(entry->second.ranges.begin()->second);
  }

  std::optional<Extent> extent_of(Value x) const {
    while (!x.node().is_static && !calls_.find(x) && x.node().primitive->role == Role::kView)
      x = x.node().inputs[0];
    x = unexpanded(x);
    if (!x.node().is_static) return calls_.find(x) ? extent_of(*calls_.find(x)) : std::nullopt;
    if (x.dtype() != DType::kFloat32) return std::nullopt;
    const std::optional<double> literal = literal_of(x);
    if (literal) return Extent{0, std::abs(*literal), std::abs(*literal)};
    Extent extent{0, HUGE_VAL, 0};
    const Bytes bytes = evaluate(x);
    for (const float number : elements_of<float>(bytes))
      extent = {0, std::min<double>(extent.smallest, std::abs(number)),
                std::max<double>(extent.largest, std::abs(number))};
    return extent;
  }

  /// How many levels of the result one level of an input may come to.
  double magnification_of(const CallGraph::Call& call, const List<const Node*>& work) const {
    const std::optional<Extent> result = extent_of(call.outputs[0]);
    if (!result || result->span == 0 || call.inputs.empty()) return 0;
    double most = 0;
    if (work.empty()) {
      // A slice may pick the smallest part.
      for (const int64_t tensor : call.outputs) {
        const std::optional<Extent> whole = extent_of(call.inputs[0]), part = extent_of(tensor);
        if (whole && part && part->span > 0) most = std::max(most, whole->span / part->span);
      }
    } else if (work.size() == 1 && (work[0]->is(kUnary) || work[0]->is(kBinary))) {
      List<Extent> operands;
      for (const Value x : work[0]->inputs) {
        const std::optional<Extent> extent = extent_of(x);
        if (!extent) return 0;
        operands.push_back(*extent);
      }
      for (int64_t i = 0; i < operands.size(); ++i) {
        if (operands[i].span > 0)
          most = std::max(most, operands[i].span * slope_of(*work[0], i, operands, *result) / result->span);
      }
    }
    return most;
  }

  bool joins_unlike_parts(const CallGraph::Call& call) const {
    const std::optional<Extent> whole = extent_of(call.outputs[0]);
    if (!whole || (call.origin->sharing != Sharing::kJoin && call.origin->sharing != Sharing::kChoice))
      return false;
    return std::ranges::any_of(call.inputs, [&](int64_t tensor) {
      const std::optional<Extent> part = extent_of(tensor);
      return !calls_.outline.tensors[tensor].is_constant && part && part->span > 0 &&
             whole->span > most_ratio_ * part->span;
    });
  }

  Calls& calls_;
  const Statistics& statistics_;
  double most_ratio_;
  bool mixes_float_;
};

}  // namespace

void mark_hazards(Job& job, const Statistics& statistics, const Policy& policy) {
  const std::optional<Format>& format = policy.model_format();
  if (format && !format->is_dynamic) HazardMarker(job.calls, statistics, policy).run(job.graph);
}

}  // namespace rushlight::compiler
