#pragma once

// Elementwise nodes as the stages of `steps::WithStages`.

#include "backends/cpu/rules.h"

namespace rushlight::cpu {

/// What a node would be as a part of a program of stages.
struct StageForm {
  /// The type that the program must compute in. Functions of truths alone take any.
  std::optional<DType> compute;
  /// Whether the program holds its result just as its own type would, so that other stages may read it.
  bool is_exact = false;
  Values operands;     ///< Those that are not literal numbers.
  int64_t stages = 0;  ///< At most.
};

/// Nothing, if it cannot be one.
std::optional<StageForm> stage_form(const Node& node);

class StageBuilder {
 public:
  /// `first` becomes operand 0.
  explicit StageBuilder(Value first) { refer_to(first); }

  /// Each node comes after those that it reads. A `quantize` can only be the last.
  void add(const Node& node);

  const Values& operands() const { return operands_; }
  const Attributes& attributes() const { return attributes_; }

 private:
  /// An operand's number, or for a stage -1 less its number.
  int64_t refer_to(Value x);
  int64_t add_stage(const Ints& arguments, const Attributes& function);
  int64_t add_affine(int64_t argument, double factor, double term);
  int64_t add_binary(const Node& node);

  Values operands_;
  Attributes attributes_;
  ValueMap<int64_t> references_;
  int64_t count_ = 0;
};

}  // namespace rushlight::cpu
