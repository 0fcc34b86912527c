#pragma once

// The quantizer's state for one method, and the stages that work on it.

#include <deque>
#include <set>

#include "compiler/quantize/calls.h"
#include "compiler/quantize/feedback.h"
#include "compiler/quantize/quantize.h"
#include "compiler/quantize/results.h"
#include "host/deviation.h"

namespace rushlight::compiler {

using TapSums = std::map<int64_t, std::vector<float>>;

/// What calibration saw of one method. It serves any choice of formats.
struct Observations {
  /// For each tensor, or none if the statistics came from a file.
  List<Observer> observers;
  /// Where there are observers, each tensor has its extremes here.
  Statistics statistics;
  TapSums sums;
  /// The samples that accuracy is measured on.
  List<io::Arrays> samples;
};

struct QuantizedLayer {
  int64_t call;
  std::string format;
  double weight_signal_to_noise;  ///< As a ratio of powers.
  /// What the rest of the model reads of it, after the calls that are fused with it; or null.
  ir::Value result;
};

/// One method on its way through the quantizer.
struct Job {
  Job(ir::Graph& graph, const Policy& policy, const IntegerPorts& ports);

  /// Settles the annotations, now that the ranges are known.
  void decide(const Policy& policy, const Observations& seen);
  /// Leaves only the rounding that the calls of these nodes cause, to measure their sensitivity.
  void keep_only(const std::set<std::string>& nodes, const TargetRules& rules);
  void insert(const Observations& seen);

  /// Before `insert`. Tensors have taps whatever their format, so that what is seen serves every choice.
  Taps float_taps() const;
  /// After `insert`: the judged results, and perhaps those of the layers.
  Taps quantized_taps(bool with_layers) const;
  std::vector<host::LayerFinding> findings(const std::map<int64_t, host::Deviation>& deviations) const;
  /// The tensor that a layer gives, after the calls that are fused with it, if there is one.
  std::optional<int64_t> result_of(int64_t call) const;

  /// Gives the nodes of each call its precision.
  void mark_precisions();

  ir::Graph& graph;
  Calls calls;
  Annotations annotations;
  List<JudgedResult> results;
  Statistics statistics;
  List<QuantizedLayer> layers;
  bool is_calibrated = false;
  bool equalizes;
};

/// Runs the samples through the float method, which is number `index` of the trial and has these taps. Throws
/// unless there is a sample.
Observations calibrate(const Job& job, Trial& trial, int64_t index, const Taps& taps, const Sampler& sampler);

/// Those of the examples that the float method runs on. A failure on the others is no fault of the model's.
List<io::Arrays> take_examples(Trial& trial, int64_t index, const Sampler& examples);

/// Finds calibration inputs that never vary: all their elements are equal, or those of each row. Such an
/// input shows nothing of the ranges that follow from it. That is ordinary for a mask, but not for an image.
class Variation {
 public:
  /// Each is row-major.
  void observe(const io::Arrays& inputs);

  /// By tensor, why its range cannot be trusted. Throws if that goes for most of the method.
  std::map<int64_t, std::string> obstacles(const Job& job, const List<Observer>& observers) const;

 private:
  struct Input {
    std::string first_element;
    bool varies = false;
    int64_t count = 0;  ///< Of the elements in all samples.
  };

  List<Input> inputs_;
};

/// Marks the calls that magnify rounding, and those that meet parts of very different ranges in one tensor.
void mark_hazards(Job& job, const Statistics& statistics, const Policy& policy);

/// For each linear layer that GPTQ can round, the tap of its input's X^T X. The next tap has the count of
/// rows.
using HessianTaps = std::map<const ir::Node*, int64_t>;
/// The taps are numbered by the float layers, so this comes before any is quantized.
HessianTaps hessian_taps(const Job& job);
/// Adds those taps, for calibration to sum.
void add_hessian_taps(const Job& job, Taps& taps);

/// Turns the linear layers and embeddings whose format has block kernels into those kernels' nodes, in place.
/// Without sums, each block is rounded by itself.
void quantize_block_layers(Job& job, const HessianTaps& taps, const TapSums& sums);

/// Adds the `quantize` and `dequantize` nodes, with a scale for each group, and quantizes the other layers.
void insert_qdq(Job& job, const List<Affine>& affines, const HessianTaps& taps, const TapSums& sums);

/// Gives an embedding, or a layer that `has_weights`, integer constants, and the nodes that dequantize them.
/// Given the scale of the layer's input, a constant bias becomes int32.
QuantizedLayer quantize_weights(ir::Node& layer, int64_t call, const Format& format,
                                std::optional<float> input_scale, const ErrorFeedback* feedback = nullptr);

/// Copies of the methods, each with its job.
struct Attempt {
  Attempt(const std::list<ir::Graph>& originals, const Policy& policy, const List<IntegerPorts>& ports);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  std::list<ir::Graph> methods;
  std::deque<Job> jobs;
};

/// Quantizes the prepared methods again and again, from one calibration.
struct Quantizer {
  const std::list<ir::Graph>& methods;
  const TargetRules& rules;
  const Quantization& wanted;
  const List<IntegerPorts>& ports;
  const List<Observations>& seen;

  /// The copies are annotated, but still in float.
  std::unique_ptr<Attempt> decide(const Overrides& overrides) const;
  /// With `only`, nothing else is rounded.
  std::unique_ptr<Attempt> attempt(const Overrides& overrides,
                                   const std::set<std::string>* only = nullptr) const;
};

}  // namespace rushlight::compiler
