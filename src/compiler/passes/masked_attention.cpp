#include "compiler/passes/masked_attention.h"

#include <utility>

#include "compiler/evaluate.h"
#include "ir/ops.h"
#include "ir/rewrite.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Bound = MaskedAttention::Bound;

/// Whether `x` varies only along this axis, counted from the end.
bool lies_along(int64_t axis, Value x) { return x.count() == (-axis <= x.rank() ? x.size(axis) : 1); }

/// `x` without the views that only repeat it or add axes in front.
Value plain(Value x) {
  const Node& node = x.node();
  const bool only_adds_axes = node.is(kReshape) && x.shape().from(-2) == node.inputs[0].shape().from(-2);
  return node.is(kExpand) || only_adds_axes ? plain(node.inputs[0]) : x;
}

/// The first element, if `x` is a constant that counts up along the keys.
std::optional<int64_t> first_position(Value x, const Size& keys) {
  if (!x.node().is_static || x.dtype() != DType::kInt64 || !lies_along(-1, x) || x.count() != keys) return {};
  const Bytes bytes = evaluate(x);
  const std::span<const int64_t> positions = elements_of<int64_t>(bytes);
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    if (std::abs(positions[0] / 2) > INT32_MAX || positions[i] != positions[0] + i) return {};
  }
  return positions[0];
}

/// Queries that see the keys of their own chunk.
bool find_chunk(const Node& same, const Size& keys, List<Bound>& bounds) {
  for (const int64_t side : {0, 1}) {
    const Node* chunk = of_kind(kBinary, "floor_div", plain(same.inputs[side]));
    const Value query = plain(same.inputs[1 - side]);
    const double length = chunk != nullptr ? literal_of(chunk->inputs[1]).value_or(0) : 0;
    if (length < 1 || length > INT32_MAX || !lies_along(-2, query) ||
        first_position(plain(chunk->inputs[0]), keys) != 0)
      continue;
    const auto factor = static_cast<int64_t>(length);
    bounds = bounds + List<Bound>{{query, 0, false, factor}, {query, factor, true, factor}};
    return true;
  }
  return false;
}

bool find_bounds(Value is_seen, const Size& keys, List<Bound>& bounds) {
  is_seen = plain(is_seen);
  if (is_seen.node().is_static) return holds_everywhere(is_seen);
  if (const Node* both = of_kind(kBinary, "and", is_seen))
    return find_bounds(both->inputs[0], keys, bounds) && find_bounds(both->inputs[1], keys, bounds);
  if (const Node* same = of_kind(kBinary, "equal", is_seen)) return find_chunk(*same, keys, bounds);
  const bool is_strict = of_kind(kBinary, "less", is_seen) != nullptr;
  if (!is_strict && of_kind(kBinary, "less_equal", is_seen) == nullptr) return false;
  for (const int64_t side : {0, 1}) {
    const Value query = plain(is_seen.node().inputs[1 - side]);
    const std::optional<int64_t> first =
        lies_along(-2, query) ? first_position(plain(is_seen.node().inputs[side]), keys) : std::nullopt;
    if (!first) continue;
    bounds.push_back({query, (is_strict == (side == 1) ? 1 : 0) - *first, side == 0});
    return true;
  }
  return false;
}

/// The condition of which this is the opposite, or null. Some models go by way of a mask of numbers.
Value opposite_of(Value condition) {
  const Node& test = plain(condition).node();
  const std::optional<double> limit = test.is(kBinary) ? literal_of(test.inputs[1]) : std::optional(0.0);
  if (!limit || !(test.is(kBinary) || test.is(kConvert))) return {};
  const std::string kind = test.is(kBinary) ? test.kind() : "not_equal";
  const Value x = plain(test.inputs[0]);
  if (x.dtype() == DType::kBool) return kind == "equal" && *limit == 0 ? x : Value();
  const Node* choice = made_by(kSelect, x);
  if (choice == nullptr || (kind != "less" && kind != "not_equal")) return {};
  const auto holds = [&](int64_t input) -> std::optional<bool> {
    const std::optional<double> number = literal_of(choice->inputs[input]);
    if (!number) return std::nullopt;
    return kind == "less" ? *number < *limit : *number != *limit;
  };
  return holds(steps::Select::kA) == false && holds(steps::Select::kB) == true ? choice->inputs[0] : Value();
}

/// Walks back from the scores to the product that they come from.
class ScoreReader {
 public:
  ScoreReader(MaskedAttention& found, Size keys, bool sees_a_key)
      : found_(found), keys_(std::move(keys)), sees_a_key_(sees_a_key) {}

  /// For a term that is added to the scores.
  bool read_term(Value x) {
    x = plain(x);
    if (const Value shown = unmasked(x)) return read_term(shown);
    if (literal_of(x) == 0) return true;
    if (const Node* sum = x.node().is_static ? nullptr : of_kind(kBinary, "add", x)) {
      const int64_t mask = made_by(kSelect, plain(sum->inputs[0])) != nullptr ? 0 : 1;
      return read_term(sum->inputs[mask]) && read_term(sum->inputs[1 - mask]);
    }
    if (!sees_a_key_ || x.rank() < 2) return false;
    // What varies may be a mask in a form that we do not know, unless another has been found.
    if ((!x.node().is_static || x.size(-2) != 1) && found_.bounds.empty()) return false;
    found_.biases.push_back({x, found_.scale});
    return true;
  }

  bool read_scores(Value x) {
    const Node& node = x.node();
    if (node.uses != 1) return false;
    if (node.is(kMatmul)) {
      found_.scoring = &node;
      return node.inputs.size() == 2 && node.inputs[1].rank() == x.rank();
    }
    if (regroups(node)) return read_scores(node.inputs[0]);
    const std::optional<double> number = node.is(kBinary) ? literal_of(node.inputs[1]) : std::nullopt;
    if (number && *number > 0 && std::isnormal(*number) && (node.kind() == "mul" || node.kind() == "div")) {
      found_.scale *= node.kind() == "mul" ? *number : 1 / *number;
      return read_scores(node.inputs[0]);
    }
    // Only a factor may stand inside a cap.
    if (found_.cap != 0) return false;
    if (of_kind(kUnary, "tanh", x) != nullptr) {
      found_.cap = std::exchange(found_.scale, 1);
      return read_scores(node.inputs[0]);
    }
    if (const Value shown = unmasked(x)) return read_scores(shown);
    if (of_kind(kBinary, "add", x) == nullptr) return false;
    const int64_t side = node.inputs[0].node().is(kExpand) || node.inputs[0].node().is_static ? 0 : 1;
    return read_term(node.inputs[side]) && read_scores(node.inputs[1 - side]);
  }

  /// For what the values are multiplied by.
  bool read_weights(Value x) {
    while (regroups(x.node()) && x.node().uses == 1) x = x.node().inputs[0];
    const bool has_sink =
        start_along(-1, x) == Size(0) && x.node().uses == 1 && x.node().inputs[0].size(-1) == keys_ + 1;
    const Node* softmax = made_by(kSoftmax, has_sink ? x.node().inputs[0] : x);
    if (softmax == nullptr || softmax->uses != 1 || softmax->get(steps::Softmax::kLog)) return false;
    x = softmax->inputs[0];
    int64_t uses = 1;
    if (const Node* shifted = of_kind(kBinary, "sub", x)) {
      const Node* top = of_kind(kReduce, "max", unexpanded(shifted->inputs[1]));
      if (top == nullptr || top->inputs[0] != shifted->inputs[0] || top->outputs[0].shape[-1] != 1)
        return false;
      x = shifted->inputs[0];
      uses = 2;
    }
    if (!has_sink) return uses == 1 && read_scores(x);
    const Node* joined = made_by(kConcat, x);
    if (joined == nullptr || joined->uses != uses || joined->inputs.size() != 2 ||
        joined->inputs[0].size(-1) != keys_)
      return false;
    found_.sink = plain(joined->inputs[1]);
    return found_.sink.node().is_static && found_.sink.rank() >= 2 && found_.sink.size(-2) == 1 &&
           read_scores(joined->inputs[0]) && found_.biases.empty();
  }

 private:
  /// It only splits or joins the axes of the heads.
  static bool regroups(const Node& node) {
    return node.is(kReshape) && node.outputs[0].shape.from(-2) == node.inputs[0].shape().from(-2);
  }

  /// If `x` is a choice between something and what hides a score, this notes the bounds and gives the former.
  Value unmasked(Value x) {
    const Node* choice = made_by(kSelect, x);
    const auto hides = [&](int64_t input) {
      constexpr double kLowEnough = -1e30;
      const double number = literal_of(choice->inputs[input]).value_or(0);
      return number == -kInfinity || (sees_a_key_ && number * found_.scale < kLowEnough);
    };
    if (choice == nullptr || hides(steps::Select::kA) == hides(steps::Select::kB)) return {};
    const bool is_inverted = hides(steps::Select::kA);
    const Value is_seen = is_inverted ? opposite_of(choice->inputs[0]) : choice->inputs[0];
    List<Bound> bounds;
    if (!is_seen || !find_bounds(is_seen, keys_, bounds)) return {};
    found_.bounds = found_.bounds + bounds;
    return choice->inputs[is_inverted ? steps::Select::kB : steps::Select::kA];
  }

  MaskedAttention& found_;
  Size keys_;
  bool sees_a_key_;
};

}  // namespace

std::optional<MaskedAttention> read_attention(const Node& node, bool sees_a_key) {
  MaskedAttention found{&node, &node};
  if (node.is(kMatmul)) {
    const bool is_read = sees_a_key && node.inputs.size() == 2 &&
                         ScoreReader(found, node.inputs[0].size(-1), sees_a_key).read_weights(node.inputs[0]);
    return is_read ? std::optional(found) : std::nullopt;
  }
  const Value mask = node.optional(steps::Attention::kMask);
  if (node.get(steps::Attention::kCausal) ||
      (mask && !ScoreReader(found, found.keys().size(-2), sees_a_key).read_term(mask)))
    return std::nullopt;
  found.scale = node.get(steps::Attention::kScale);
  return found;
}

}  // namespace rushlight::compiler
