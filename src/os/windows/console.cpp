#include "os/console.h"

#include <io.h>

#include "os/descriptor.h"
#include "os/windows/win32.h"

namespace rushlight::os {
namespace {

constexpr int kOutput = 1;
constexpr int kError = 2;
int output = kOutput;

/// The console is the shell's too, so it gets its code pages back.
struct Utf8Console {
  UINT input = GetConsoleCP();
  UINT output = GetConsoleOutputCP();

  Utf8Console() {
    SetConsoleCP(CP_UTF8);
    SetConsoleOutputCP(CP_UTF8);
    if (DWORD mode = 0; GetConsoleMode(handle_of(kError), &mode))
      SetConsoleMode(handle_of(kError), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  ~Utf8Console() {
    SetConsoleCP(input);
    SetConsoleOutputCP(output);
  }
};

}  // namespace

bool is_terminal(Stream stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream == Stream::kOutput ? output : static_cast<int>(stream)), &mode) != 0;
}

void reserve_standard_output() {
  static const Utf8Console kConsole;
  output = duplicate(kOutput);
  _dup2(kError, kOutput);
}

void release_standard_output() {
  _dup2(output, kOutput);
  output = kOutput;
}

void print(std::string_view text) {
  if (write_all(output, text)) return;
  const int code = errno;
  fail_to("write to", "the standard output", code);
}

// Such writes only fail here.
void survive_file_size_limit() {}
void survive_closed_pipe() {}

}  // namespace rushlight::os
