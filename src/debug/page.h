#pragma once

#include "debug/report.h"

namespace rushlight::debug {

/// Writes the page and the drawing that the options ask for, with what these reports found.
void write_pictures(const Program& program, const Options& options,
                    const std::vector<const Report*>& reports);

}  // namespace rushlight::debug
