#pragma once

// As in os/platform.h, where `root` holds `sys` and `proc`.

#include <filesystem>

namespace rushlight::os {

int usable_cores(const std::filesystem::path& root);
int64_t usable_memory(const std::filesystem::path& root);

}  // namespace rushlight::os
