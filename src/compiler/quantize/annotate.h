#pragma once

// The annotator decides what is quantized, and which tensors share a scale. It sees a model only as calls and
// the float tensors between them, so it serves our graph and torchao's alike.

#include "compiler/quantize/rules.h"
#include "compiler/selector.h"

namespace rushlight::compiler {

using ir::Ints;
using ir::List;

struct CallGraph {
  struct Tensor {
    std::string name;
    std::string shape;
    bool is_constant = false;
    bool is_output = false;
    /// An input or output that the caller wants as integers.
    bool is_integer_port = false;
    /// If not empty, why no call that touches it can be quantized.
    std::string obstacle;
  };

  struct Call {
    std::shared_ptr<const ir::Origin> origin;
    /// Positions in `tensors`.
    Ints inputs;
    Ints outputs;
    enum class Layer : uint8_t { kNone, kConvolution, kLinear } layer = Layer::kNone;
    bool clamps_from_zero = false;
    bool casts_to_integers = false;
    bool is_embedding = false;
    bool has_experts = false;
    /// Of an embedding, the call of the layer that has the same weights, or -1.
    int64_t tied_layer = -1;
    /// It multiplies floats, or looks them up, so 16 bits would make it faster or smaller.
    bool has_precision = false;
    /// It is arithmetic on a path from state back to the same state, with no layer on that path.
    bool accumulates = false;
    /// If not empty, why one scale cannot serve it.
    std::string hazard;
    /// It would magnify any rounding of its inputs.
    bool magnifies = false;
    /// Its input has a long tail, so a layer does better with a scale that is chosen at run time.
    bool is_dynamic = false;

    bool is_layer() const { return layer != Layer::kNone; }
    /// Whether it quantizes a constant as it does an activation. If not, constants are left out of `inputs`.
    bool takes_constants() const;
  };

  List<Tensor> tensors;
  List<Call> calls;  ///< In an order in which they can run.
};

/// The formats that the user asked for, checked against a target and a model.
class Policy {
 public:
  struct Choice {
    std::optional<Format> format;
    int64_t strength = 0;  ///< Of the override that chose it, if any.
    std::string_view override;
    bool is_for_cpu = false;
  };

  Policy(TargetRules rules, const Quantization& wanted, const Origins& origins);

  const TargetRules& rules() const { return rules_; }
  Choice choose(const ir::Origin& origin) const;
  /// Whether a batch norm is folded into the layer before it, as it is unless an override sets it apart.
  bool folds(const ir::Origin& norm, const ir::Origin& layer) const;
  const std::optional<Format>& model_format() const { return model_format_; }
  /// The dynamic format with the model's weights, if the target has one, and else the model's.
  const std::optional<Format>& dynamic_format() const { return dynamic_format_; }

 private:
  struct Override {
    std::string name;
    Selector selector;
    std::optional<Format> format;
    bool is_for_cpu;
  };

  TargetRules rules_;
  std::optional<Format> model_format_;
  std::optional<Format> dynamic_format_;
  List<Override> overrides_;
};

inline constexpr int64_t kNoGroup = -1;

struct Annotations {
  /// Tensors with one scale, in the order of the graph.
  struct Group {
    Encoding encoding;
    Ints tensors;
    /// The call that alone reads it, if that is a curve which becomes a table. Else -1.
    int64_t curve = -1;
  };

  struct Call {
    std::optional<Format> format;
    std::string why_float;
    /// For each input, the group in which this call reads it. Fused calls have none between them.
    Ints input_groups;
    /// The last of the calls that it is fused with, such as a convolution's activation, or else itself.
    int64_t last_fused = 0;
    ir::Precision precision = ir::Precision::kFloat32;  ///< If it has no format.

    bool is_lossy() const { return format || precision != ir::Precision::kFloat32; }
  };

  List<Group> groups;
  List<Call> calls;
  /// For each tensor, the group in which it is made.
  Ints tensor_groups;
};

Annotations annotate(const CallGraph& graph, const Policy& policy);

}  // namespace rushlight::compiler
