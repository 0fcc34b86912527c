#pragma once

// The back ends whose payload is a file format of its own. `Program::save` writes those from any program
// that is loaded, with no back end linked, so this list includes nothing.

#include <string_view>

namespace rushlight::backends {

struct PayloadFile {
  std::string_view ending;
  /// How the names of its targets start, and one of them for messages.
  std::string_view family;
  std::string_view example;
};

inline constexpr PayloadFile kPayloadFiles[] = {
    {".tosa", "tosa", "tosa:TOSA-1.0+INT"}, {".vgf", "vgf", "vgf"}, {".bin", "qnn", "qnn:SM8650"}};

}  // namespace rushlight::backends
