#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/plan.h"
#include "rushlight/tensor.h"

namespace rushlight::host {

/// The values of a plan's sizes, as far as they can be known without a run.
class Sizes {
 public:
  Sizes(const plan::Plan& plan, const std::vector<std::optional<int64_t>>& symbols);
  /// Those for these inputs. With none, only the fixed sizes are known.
  static Sizes for_inputs(const plan::Plan& plan, std::span<const Tensor> inputs);
  static Sizes at_most(const plan::Plan& plan);

  std::optional<int64_t> operator[](uint32_t size) const { return values_[size]; }

  /// It has no data.
  std::optional<Tensor> tensor_of(const plan::View& view) const;
  /// Such as "1x?x64".
  std::string text_of(const plan::View& view) const;

 private:
  std::vector<std::optional<int64_t>> values_;
};

}  // namespace rushlight::host
