#pragma once

#include "format/recording.h"
#include "kernels/threads.h"
#include "kernels/tuned.h"

namespace rushlight::measure {

/// It takes about half a second, and a quarter of a gigabyte or an eighth of the machine's memory.
format::MachineLimits measure_limits(const kernels::Tuned& tuned, kernels::Threads& threads);

}  // namespace rushlight::measure
