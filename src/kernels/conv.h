#pragma once

#include "kernels/conv_common.h"
#include "kernels/gemm.h"
#include "kernels/loop.h"
#include "kernels/planar_conv.h"
#include "kernels/winograd.h"

namespace rushlight::kernels {

class Conv : public steps::Conv {
 public:
  enum class Method : uint8_t { kGeneric, kDepthwise, kGemm, kNarrowGroups, kWinograd, kPlanar };

  /// A step that runs it piece by piece wants no method but the GEMM or the depthwise one.
  Status bind(Binding& binding, bool is_by_pieces = false);
  void run(const Call& call) const;

  // For a step that runs it piece by piece.

  Method method() const { return method_; }
  const Window& window() const { return window_; }
  const Activation& activation() const { return activation_; }
  FunctionOf<micro::kDepthwise> depthwise() const { return depthwise_; }
  bool has_stages() const { return stages_.is_used(); }
  int64_t groups() const { return groups_; }
  int64_t out_stride() const { return shape_.out_stride; }
  /// The input as a volume, in the form that the method reads.
  Tensor prepare(const Call& call) const;
  /// Fills the table of a task of the matrix product.
  void locate(const Call& call, const Tensor& prepared, const GemmTask& task) const;
  /// Runs a task whose table is filled for the first group, and writes its results to `out`.
  void multiply(const Call& call, const GemmTask& task, float* out, int64_t out_stride) const;

 private:
  Status bind_weight(Binding& binding);
  Status choose_method(Binding& binding, bool is_by_pieces);
  Method cheapest_method(const Binding& binding);
  bool is_narrow_depthwise(const Binding& binding);
  bool stages_pairs(const Binding& binding) const;
  Status bind_gemm(Binding& binding, Gemm::Rows rows);
  Epilogue epilogue(const Call& call) const;
  void finish(const Call& call, const GemmTask& task) const;
  GemmOperands operands_of(const Call& call, int64_t group) const;
  void apply_gate(const Call& call, const GemmTask& task) const;
  GemmShape groups_as_columns() const;
  void run_narrow_groups(const Call& call, const Tensor& x) const;
  void run_winograd(const Call& call, const Tensor& x) const;
  void run_depthwise(const Call& call, const Tensor& x) const;
  template <class T>
  void run_generic(const Call& call) const;
  template <class T>
  T window_sum(const Call& call, const Tensor& x, OutputRow row, int64_t column, int64_t o) const;

  Window window_;
  int64_t groups_;
  int64_t depth_;    ///< Input channels per group.
  int64_t columns_;  ///< Output channels per group.
  int64_t group_stride_;
  WeightLayout layout_;
  FloatWeights weights_;
  Loop taps_;
  Method method_ = Method::kGeneric;
  FunctionOf<micro::kDepthwise> depthwise_;
  Normalization normalization_;
  bool has_wide_taps_ = false;
  WideTaps wide_taps_;
  bool staged_;
  StagedInput staging_;
  Scratch scratch_;
  Scratch gated_;
  RowOp multiply_;
  Activation activation_;
  LayerStages stages_;
  GemmShape shape_;
  Gemm gemm_;
  GemmTasks group_tasks_;
  Winograd winograd_;
  PlanarConv planar_;
};

}  // namespace rushlight::kernels
