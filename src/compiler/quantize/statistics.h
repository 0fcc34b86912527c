#pragma once

#include <map>

#include "compiler/quantize/observer.h"

namespace rushlight::compiler {

/// Names of parts of a model, each with the name of a format.
using Overrides = std::vector<std::pair<std::string, std::string>>;

/// What calibration learned of one method's tensors, by their names.
class Statistics {
 public:
  struct Entry {
    /// By the bits of the encoding, the range that was chosen for it.
    std::map<int, Range> ranges;
    /// If not empty, why the tensor has no range.
    std::string obstacle;
    /// For each channel, or none. See equalize.h.
    ir::List<float> gains;
  };

  std::map<std::string, Entry> tensors;
  /// The `fingerprint_of` the method, or empty if it is not known.
  std::string weights;
  /// If not empty, the format and target for which the accuracy guard chose `overrides`.
  std::string guarded_for;
  Overrides overrides;

  ir::List<float> gains_of(const std::string& name) const {
    return tensors.contains(name) ? tensors.at(name).gains : ir::List<float>();
  }

  /// A range that holds the chosen ranges of all these tensors. Throws if one was never observed.
  Range range_of(const ir::List<std::string>& names, int bits) const;
};

using StatisticsByMethod = std::map<std::string, Statistics>;

/// Tells models apart by their weights, whatever their names and the sizes of their inputs.
std::string fingerprint_of(const ir::Graph& method);

std::string write_statistics(const StatisticsByMethod& methods);
StatisticsByMethod read_statistics(std::string_view json);

}  // namespace rushlight::compiler
