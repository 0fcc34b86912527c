#pragma once

#include "compiler/quantize/rules.h"

namespace rushlight::tosa {

/// The profiles and extensions of TOSA 1.0 that a graph may use.
struct Specification {
  std::string name;  ///< For messages.
  bool has_integers = false;
  bool has_floats = false;
  bool has_int16 = false;
  bool has_int4 = false;
  /// Whether it keeps to what the Ethos-U55 and U65 can do.
  bool is_u55 = false;
  bool has_custom = true;

  /// From a text such as "TOSA-1.0+INT+int16".
  static Specification parse(std::string_view text);

  bool has_wide_tables() const { return has_int16 && !is_u55; }
  compiler::TargetRules quantization() const;
};

}  // namespace rushlight::tosa
