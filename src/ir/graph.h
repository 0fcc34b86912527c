#pragma once

// The one graph. Nodes are pure, but for `random`. They stand in an order in which they can run, and may use
// any earlier value of their own block or of the blocks around it.

#include <list>
#include <map>
#include <optional>
#include <unordered_map>

#include "base/affine.h"
#include "base/dtype.h"
#include "ir/attributes.h"
#include "ir/sharing.h"
#include "rushlight/bytes.h"

namespace rushlight::ir {

struct Node;

struct Type {
  DType dtype = DType::kFloat32;
  Shape shape;

  bool operator==(const Type&) const = default;
  Size bytes() const { return product(shape) * size_of(dtype); }
};

/// How a CPU may store a call's weights, and multiply by them.
enum class Precision : uint8_t {
  kFloat32,
  kFloat16Weights,  ///< The arithmetic is float32.
  kFloat16,
  kBfloat16,
};

/// The call in the user's model that a node comes from. The nodes of one call share one origin.
struct Origin {
  std::string node;
  std::string op;
  std::string module_path;
  std::string module_type;
  std::string source;
  List<std::string> outer_module_types;  ///< Of the modules around the innermost.
  Sharing sharing = Sharing::kNone;
  Precision precision = Precision::kFloat32;
  /// If not empty, why no delegate may take it.
  std::string held_because;
};

/// Equal for all the origins of one call, of which it has several once it is opened or held.
inline auto identity_of(const Origin& origin) {
  return std::tuple(origin.node, origin.op, origin.module_path, origin.source);
}

/// A copy that no delegate may take.
std::shared_ptr<Origin> held_on_cpu(const Origin& origin, std::string reason);

/// A copy with another precision.
std::shared_ptr<Origin> in_precision(const Origin& origin, Precision precision);

/// Something to tell the user about a call.
struct Note {
  std::shared_ptr<const Origin> origin;
  std::string text;
};

/// Says that a result of a node is that of one of the user's calls. It follows the value through rewrites.
struct Label {
  std::string name;
  std::shared_ptr<const Origin> origin;
  int result = 0;
  /// If the scale is not 0, the result is integers that stand for the call's.
  Affine affine{.scale = 0};
};

/// One result of a node, or nothing.
///
/// A number converts to a value, as a new constant. Such a value is weak: like a Python number in PyTorch, it
/// takes the type of the tensors that it meets.
class Value {
 public:
  Value() = default;
  Value(Node& node, int64_t index) : node_(&node), index_(static_cast<int>(index)) {}
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral T>
  Value(T number) : Value(std::is_same_v<T, bool> ? of_bool(number) : Value(Size(number))) {}
  template <std::floating_point T>
  Value(T number) : Value(of_real(number)) {}
  Value(const Size& size);
  // NOLINTEND(google-explicit-constructor)

  explicit operator bool() const { return node_ != nullptr; }
  Node& node() const;
  int index() const { return index_; }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return shape().size(); }
  const Size& size(int64_t axis) const { return shape()[axis]; }
  Size count() const { return product(shape()); }
  /// The axis as a number from 0.
  int64_t axis(int64_t axis) const { return wrap_position(axis, rank()); }

  bool is_weak() const { return weak_; }
  Value weak(bool weak = true) const {
    Value changed = *this;
    changed.weak_ = weak;
    return changed;
  }

  /// Whether the two are the same result of the same node. To compare elements, see `equal`.
  bool operator==(const Value& other) const { return node_ == other.node_ && index_ == other.index_; }
  template <class T>
  requires std::is_arithmetic_v<T>
  bool operator==(T) const = delete;

 private:
  static Value of_bool(bool truth);
  static Value of_real(double number);

  Node* node_ = nullptr;
  int index_ = 0;
  bool weak_ = false;
};

using Values = List<Value>;

struct ValueHash {
  size_t operator()(Value x) const { return std::hash<const Node*>()(&x.node()) + x.index(); }
};

template <class T>
using ValueMap = std::unordered_map<Value, T, ValueHash>;

enum class Role : uint8_t {
  kSource,   ///< Has no inputs, and costs nothing.
  kView,     ///< Shows the elements of its input in another arrangement.
  kCompute,  ///< Makes new elements.
  kEffect,   ///< Stays even if nothing uses it.
};

/// A kind of node.
struct Primitive {
  std::string_view name;
  Role role = Role::kCompute;
  /// The step that computes it, with the same inputs and attributes, if there is one.
  const steps::Definition* step = nullptr;
  /// Builds the same results from other primitives, or gives none if its step can take the node as it is.
  Values (*decompose)(const Node&) = nullptr;

  bool is_elementwise() const { return step != nullptr && step->is_elementwise; }
  steps::Order order() const { return step != nullptr ? step->order : steps::Order::kLikeInputs; }
};

/// The primitive that is just this step.
template <class Step>
inline constexpr Primitive kPrimitive{Step::kStep.name, Role::kCompute, &Step::kStep};

/// Its last node is a `yield` of its results.
struct Block {
  std::list<Node> nodes;

  const Values& results() const;
};

struct Node {
  const Primitive* primitive;
  Values inputs;  ///< An optional one that is left out is null.
  List<Type> outputs;
  Attributes attributes;
  std::list<Block> blocks;
  Bytes data;  ///< Of a constant, or the first value of state.
  std::shared_ptr<const Origin> origin;
  Block* parent;
  /// Whether it could be computed at compile time.
  bool is_static = false;
  /// For back ends: it stands between `dequantize` and `quantize` nodes, or is one of the latter, and is
  /// meant to run on their integers. Any other node runs in its own types.
  bool is_in_integers = false;
  List<Label> labels;

  // These belong to the rewrite driver.
  int64_t uses = 0;
  Values replacements;
  bool is_dead = false;
  uint64_t counted_in = 0;  ///< Which count `uses` is from.

  bool is(const Primitive& other) const { return primitive == &other; }
  Value optional(int64_t input) const { return input < inputs.size() ? inputs[input] : Value(); }
  Values results();

  bool has(const auto& key) const { return attributes.has(key); }
  decltype(auto) get(const auto& key) const { return attributes.get(key); }
  Size size(steps::Integer key) const { return attributes.size(key); }
  const Shape& sizes(steps::Integers key) const { return attributes.sizes(key); }
  const std::string& kind() const { return get(steps::WithKind::kKind); }
  int64_t axis() const { return get(steps::AlongAxis::kAxis); }
};

/// What the user is told of a part of a method that a delegate runs.
struct Partition {
  struct Link {
    std::string name;
    int64_t position = -1;  ///< Of the method's input or output that it is, apart from a conversion.
    Affine affine{.scale = 0};
  };
  std::string target;
  List<Link> inputs;
  List<Link> outputs;
  List<std::shared_ptr<const Origin>> calls;
  std::map<std::string, int64_t> estimates;
  /// Its number among the pieces that one run of calls was cut into, or -1 if it came compiled.
  int64_t shard = -1;
};

/// What the user is told of a method's calls. See `Call` in format/plan.fbs.
struct Outline {
  struct Call {
    std::shared_ptr<const Origin> origin;
    Ints inputs;
    std::string results;
    std::string quantization;
    std::string weights;
  };
  List<Call> calls;
  Ints outputs;
};

/// One method. Its body yields the outputs, and then for each input or piece of state that it changes, that
/// source and its new value.
struct Graph {
  std::string name;
  Block body;
  List<std::string> input_names;
  List<Type> input_types;
  int64_t output_count = 0;
  /// Whether it is known to come from a module in eval mode, so that dropout in it is meant to stay on.
  bool is_in_eval_mode = false;
  List<std::string> output_names;  ///< Only of a graph that is cut out for a back end.
  List<Symbol> symbols;
  /// How the module's own arguments and results map to the inputs and outputs, as JSON.
  std::string structure;
  /// By position, what the integers of a quantized input or output stand for.
  std::map<int64_t, Affine> input_affines;
  std::map<int64_t, Affine> output_affines;
  /// In a quantized method, the calls that compute in float, and why.
  List<Note> float_calls;
  /// In a method for an accelerator, the calls that no delegate took, and why.
  List<Note> cpu_calls;
  List<Partition> partitions;
  Outline outline;

  /// Whether this input of a node only says where a new value goes.
  bool is_destination(const Node& node, int64_t input) const {
    return &node == &body.nodes.back() && input >= output_count && (input - output_count) % 2 == 0;
  }
};

/// While it lives, nodes made on this thread go into `block` before `position`, and have its origin.
class Cursor {
 public:
  Cursor(Graph& graph, Block& block, std::list<Node>::iterator position,
         std::shared_ptr<const Origin> origin);
  /// At the end of a block inside the current one.
  explicit Cursor(Block& block);
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor();

  static Cursor& current();

  Graph& graph;
  Block& block;
  std::list<Node>::iterator position;
  std::shared_ptr<const Origin> origin;

 private:
  Cursor* outer_;
};

/// Adds a node at the cursor. The functions of `ops.h` also check their arguments and work out the types.
Node& add_node(const Primitive& primitive, Values inputs, List<Type> outputs, Attributes attributes = {});
Value emit(const Primitive& primitive, Values inputs, Type output, Attributes attributes = {});

/// Gives the labels of one value to another, which is equal to it, or which holds the integers of `affine`.
void move_labels(Value from, Value to, std::optional<Affine> affine = std::nullopt);

/// Works out `is_static` again, from that of the inputs.
void refresh_static(Node& node);

/// Calls `visit` for each node in order, and then for the nodes inside it.
template <class B, class Visit>
void for_each_node(B& block, const Visit& visit) {
  for (auto& node : block.nodes) {
    visit(node);
    for (auto& inner : node.blocks) for_each_node(inner, visit);
  }
}

inline std::string output_name(int64_t index) { return "output" + std::to_string(index); }

/// Such as "node 'relu' in module 'layer1.0' at model.py:12".
std::string place_of(const Origin& origin);
std::string text_of(const Type& type);
std::string text_of(const Graph& graph);

}  // namespace rushlight::ir
