#pragma once

#include "backends/qnn/compile/socs.h"
#include "backends/qnn/run/libraries.h"

namespace rushlight::qnn {

/// The user's options for Qualcomm's plug-in, with those that describe the SoC. Throws on a name or a value
/// that the plug-in would pass over in silence.
Settings settings_for(const Soc& soc, Settings given);

}  // namespace rushlight::qnn
