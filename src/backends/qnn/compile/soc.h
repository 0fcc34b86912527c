#pragma once

// The SoCs, and the options that describe one to Qualcomm's plug-in and to ExecuTorch.

#include "backends/qnn/run/libraries.h"
#include "compiler/backend.h"

namespace rushlight::qnn {

struct Soc {
  std::string_view name;
  int32_t model;  ///< Qualcomm's number for it.
  int32_t architecture;
  int32_t vtcm_megabytes;
};

inline constexpr Soc kSocs[] = {
    {"QCM6490", 93, 68, 2},  {"QCS9100", 77, 73, 8}, {"SA8255", 52, 73, 8},   {"SA8295", 39, 68, 8},
    {"SA8540", 62, 68, 8},   {"SA8797", 72, 81, 16}, {"SAR2230P", 95, 81, 4}, {"SC8380XP", 60, 73, 8},
    {"SC8480XP", 88, 81, 8}, {"SM7675", 70, 73, 4},  {"SM8350", 30, 68, 4},   {"SM8450", 36, 69, 8},
    {"SM8475", 42, 69, 8},   {"SM8550", 43, 73, 8},  {"SM8635", 68, 73, 4},   {"SM8650", 57, 75, 8},
    {"SM8750", 69, 79, 8},   {"SM8845", 97, 81, 8},  {"SM8850", 87, 81, 8},   {"SSG2115P", 46, 73, 2},
    {"SSG2125P", 58, 73, 2}, {"SW6100", 96, 81, 4},  {"SXR1230P", 45, 73, 2}, {"SXR2230P", 53, 69, 8},
    {"SXR2330P", 75, 79, 8}};

/// The user's options for Qualcomm's plug-in, with those that describe the SoC. Throws on a name or a value
/// that the plug-in would silently ignore.
Settings settings_for(const Soc& soc, Settings given);

/// As ExecuTorch's `QnnBackend` takes it: behind a header, with its graph named after the method.
compiler::Payload for_executorch(const Bytes& context, const std::string& graph, const std::string& method,
                                 const Soc& soc);

}  // namespace rushlight::qnn
