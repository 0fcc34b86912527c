#pragma once

// Runs a program on another machine, by copying `rushlight-runner` and the files there.

#include "io/arrays/array.h"
#include "rushlight/runtime.h"

namespace rushlight::debug {

struct Device {
  /// Such as "ssh:HOST" or "adb:SERIAL".
  std::string name;
  /// By default rushlight-runner-MACHINE on the PATH.
  std::string runner;
  /// The program's `.ptd` files.
  std::vector<std::filesystem::path> data;
  std::string method;
  int threads = 0;
  double seconds = 1;

  io::Arrays run(const Program& program, const io::Arrays& inputs) const;
  /// What the runner reports for `check`, `record`, `bench` or `bench-json`.
  Bytes report(std::string_view action, const Program& program, const io::Arrays& inputs) const;
};

}  // namespace rushlight::debug
