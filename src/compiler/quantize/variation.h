#pragma once

// An input that is one number, or whose rows each are, shows nothing of the ranges that follow from it. That
// is ordinary for a mask, but not for an image.

#include "compiler/quantize/calls.h"
#include "compiler/quantize/observer.h"
#include "io/arrays/array.h"

namespace rushlight::compiler {

class Variation {
 public:
  /// Each is row-major.
  void observe(const io::Arrays& inputs);

  /// By tensor, why its range cannot be trusted. Throws if that goes for most of the method.
  std::map<int64_t, std::string> obstacles(const ir::Graph& method, const Calls& calls,
                                           const List<Observer>& observers) const;

 private:
  /// For each input, the bytes of its first element, whether it has varied, and how many numbers it has held.
  List<std::string> firsts_;
  Ints varies_;
  Ints counts_;
};

}  // namespace rushlight::compiler
