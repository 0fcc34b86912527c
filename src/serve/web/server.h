#pragma once

#include "serve/openai/openai.h"

namespace rushlight::serve {

struct Options {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;
  /// If it is empty, the host must be a loopback address.
  std::string key;
  /// How many replies are generated at once, and how many more may wait.
  int parallel = 16;
  int queue = 64;
};

/// Tells `announce` its address, and then serves until the process ends.
[[noreturn]] void run_server(const std::vector<Offer>& offers, const Options& options,
                             const std::function<void(const std::string&)>& announce);

/// Throws if the server would be open to others without a key.
void check_options(const Options& options);

}  // namespace rushlight::serve
