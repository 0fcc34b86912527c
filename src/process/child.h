#pragma once

// What each system's folder implements. No shell sees any arguments.

#include "process/tools.h"

namespace rushlight::process {

/// What stands between the folders of the `PATH`, and what the name of a program ends in.
extern const std::string_view kPathSeparator;
extern const std::string_view kProgramEnding;

bool is_program(const std::filesystem::path& file);

[[noreturn]] void replace_process(const std::filesystem::path& program,
                                  const std::vector<std::string>& arguments);

/// Runs it in the folder, with its errors going to `log`, and returns its status.
int run_child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
              const std::filesystem::path& folder, const Streams& streams, const std::filesystem::path& log);

/// A new folder in this one, which only its owner may read.
std::filesystem::path make_private_folder(const std::filesystem::path& parent);

}  // namespace rushlight::process
