#include "os/console.h"

#include <unistd.h>

#include <csignal>

#include "os/descriptor.h"

namespace rushlight::os {
namespace {

int output = STDOUT_FILENO;

}  // namespace

bool is_terminal(Stream stream) {
  return isatty(stream == Stream::kOutput ? output : static_cast<int>(stream)) != 0;
}

void reserve_standard_output() {
  output = duplicate(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

void release_standard_output() {
  dup2(output, STDOUT_FILENO);
  output = STDOUT_FILENO;
}

void print(std::string_view text) {
  if (write_all(output, text)) return;
  const int code = errno;
  fail_to("write to", "the standard output", code);
}

void survive_file_size_limit() { std::ignore = std::signal(SIGXFSZ, SIG_IGN); }
void survive_closed_pipe() { std::ignore = std::signal(SIGPIPE, SIG_IGN); }

}  // namespace rushlight::os
