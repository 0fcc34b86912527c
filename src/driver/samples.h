#pragma once

#include "compiler/quantize/quantize.h"
#include "rushlight/compiler.h"

namespace rushlight::driver {

/// Statistics are read at once, and files of samples one at a time as they are run.
compiler::CalibrationSource open_calibration(const Calibration& calibration, const std::string& method);

/// A folder with a file for each sample or batch, or files that together have an array for each input.
compiler::Sampler open_samples(const std::vector<std::filesystem::path>& paths);

/// The paths, with the files of samples in each that is a folder in its place. Throws if it holds others that
/// could be samples.
std::vector<std::filesystem::path> files_at(const std::vector<std::filesystem::path>& paths);

}  // namespace rushlight::driver
