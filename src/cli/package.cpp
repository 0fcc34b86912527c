// Where the rest of this installation is.

#include "base/paths.h"
#include "cli/commands.h"
#include "os/platform.h"
#include "process/tools.h"

namespace rushlight::cli {

void print_cmake_folder() {
  const std::filesystem::path prefix = weakly_canonical(os::program_path()).parent_path().parent_path();
  if (const auto folder = prefix / RUSHLIGHT_CMAKE_FOLDER; exists(folder / "rushlight-config.cmake"))
    return print_result(to_utf8(folder) + "\n");
  // A wheel keeps it in the Python package.
  run_python("import os, rushlight\nprint(os.path.join(*rushlight.__path__, '" RUSHLIGHT_CMAKE_FOLDER "'))",
             {});
}

void run_python(const std::string& code, std::vector<std::string> arguments) {
  // The current folder is taken off the path, so that nothing in it can pass for a package.
  arguments.insert(arguments.begin(), {"-c", "import sys\nsys.path[:] = filter(None, sys.path)\n" + code});
  process::become({.name = process::kPython, .debian_package = "python3"}, arguments);
}

}  // namespace rushlight::cli
