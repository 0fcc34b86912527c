#pragma once

// An input that holds one number in all samples, as a mask often does, shows nothing of the ranges that
// follow from it.

#include "compiler/quantize/calls.h"
#include "compiler/quantize/observer.h"
#include "host/array.h"

namespace rushlight::compiler {

class Variation {
 public:
  /// Each is row-major.
  void observe(const host::Arrays& inputs);

  /// By tensor, why its range cannot be trusted. Throws if that goes for most of the method.
  std::map<int64_t, std::string> obstacles(const ir::Graph& method, const Calls& calls,
                                           const List<Observer>& observers) const;

 private:
  /// For each input, the bytes of its first element, and whether any other differs.
  List<std::string> firsts_;
  Ints varies_;
};

}  // namespace rushlight::compiler
