// The options of each command, and where in a request they go.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.h"

namespace rushlight::cli {

/// `app` has its commands already.
void add_options(CLI::App& app, Request& request);
/// A shell leaves the `~` in `--dump=~/graphs` as it is.
void expand_home(Request& request);

}  // namespace rushlight::cli
