#include "os/console.h"

#include <fcntl.h>

#include <csignal>
#include <cstdio>

#include "base/text.h"
#include "os/descriptor.h"

namespace rushlight::os {
namespace {

int output = STDOUT_FILENO;

}  // namespace

bool is_terminal(Stream stream) {
  return isatty(stream == Stream::kOutput ? output : static_cast<int>(stream)) != 0;
}

void reserve_standard_output() {
  output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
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

Progress::~Progress() {
  if (is_shown_) std::fputs("\r\033[K", stderr);
}

void Progress::show(const std::string& text) {
  throw_if_interrupted();
  is_shown_ = is_terminal(Stream::kError) && std::fprintf(stderr, "\r%s\033[K", printable(text).c_str()) > 0;
}

void Progress::show_bar(const std::string& text, double share) {
  constexpr int kWidth = 30;
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, ' ');
  show(text + " [" + bar + "] " + std::to_string(static_cast<int>(share * 100)) + "%");
}

}  // namespace rushlight::os
