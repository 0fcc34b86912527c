#pragma once

#include "format/recording.h"
#include "kernels/microkernel_table.h"
#include "kernels/threads.h"

namespace rushlight::measure {

/// It takes about half a second, and a quarter of a gigabyte or an eighth of the machine's memory. An empty
/// table gives zeros.
format::MachineLimits measure_limits(const kernels::MicrokernelTable& table, kernels::Threads& threads);

}  // namespace rushlight::measure
