#include "process/child.h"

#include <array>
#include <random>

#include "base/paths.h"
#include "os/descriptor.h"
#include "os/windows/win32.h"

namespace rushlight::process {
namespace {

namespace fs = std::filesystem;

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

/// As the C library splits a command line: backslashes are special only before a quotation mark.
std::string quoted(std::string_view argument) {
  std::string text = "\"";
  size_t backslashes = 0;
  for (const char letter : argument) {
    if (letter == '"') text.append(backslashes + 1, '\\');
    text += letter;
    backslashes = letter == '\\' ? backslashes + 1 : 0;
  }
  return text.append(backslashes, '\\') + '"';
}

int run(const fs::path& program, const std::vector<std::string>& arguments, const wchar_t* folder,
        const std::array<HANDLE, 3>& streams) {
  std::string line = '"' + to_utf8(program) + '"';
  for (const std::string_view argument : arguments) line += " " + quoted(argument);
  std::wstring wide = to_path(line).native();
  for (HANDLE stream : streams) SetHandleInformation(stream, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  STARTUPINFOW start{.cb = sizeof start,
                     .dwFlags = STARTF_USESTDHANDLES,
                     .hStdInput = streams[0],
                     .hStdOutput = streams[1],
                     .hStdError = streams[2]};
  PROCESS_INFORMATION child{};
  if (!CreateProcessW(program.c_str(), wide.data(), nullptr, nullptr, TRUE, 0, nullptr, folder, &start,
                      &child))
    os::fail_to("start", program, os::take_error());
  CloseHandle(child.hThread);
  const Handle process(child.hProcess, CloseHandle);
  DWORD status = 0;
  if (WaitForSingleObject(process.get(), INFINITE) != WAIT_OBJECT_0 ||
      !GetExitCodeProcess(process.get(), &status))
    os::fail_to("wait for", program, os::take_error());
  return static_cast<int>(status);
}

Handle open_stream(const fs::path& path, bool writes) {
  HANDLE handle =
      CreateFileW(path.c_str(), writes ? GENERIC_WRITE : GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE,
                  nullptr, writes ? CREATE_ALWAYS : OPEN_EXISTING, 0, nullptr);
  if (handle == INVALID_HANDLE_VALUE) os::fail_to("open", path, os::take_error());
  return {handle, CloseHandle};
}

}  // namespace

constexpr std::string_view kPython = "python";
constexpr std::string_view kPathSeparator = ";";
constexpr std::string_view kProgramEnding = ".exe";

bool is_program(const fs::path& file) { return GetFileAttributesW(file.c_str()) != INVALID_FILE_ATTRIBUTES; }

// Windows has no `exec`. This process waits instead, and leaves Ctrl+C to the child.
void replace_process(const fs::path& program, const std::vector<std::string>& arguments) {
  SetConsoleCtrlHandler([](DWORD /*event*/) { return TRUE; }, TRUE);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the command has one thread here.
  std::exit(run(program, arguments, nullptr, {os::handle_of(0), os::handle_of(1), os::handle_of(2)}));
}

int run_child(const fs::path& program, const std::vector<std::string>& arguments, const fs::path& folder,
              const Streams& streams, const fs::path& log) {
  const Handle in = open_stream(streams.in.empty() ? "NUL" : folder / streams.in, false);
  const Handle errors = open_stream(log, true);
  const Handle out =
      streams.out.empty() ? Handle(nullptr, CloseHandle) : open_stream(folder / streams.out, true);
  return run(program, arguments, folder.c_str(), {in.get(), (out ? out : errors).get(), errors.get()});
}

// Each user has a temporary folder of their own.
fs::path make_private_folder(const fs::path& parent) {
  std::random_device random;
  const fs::path folder = parent / fmt::format("rushlight-{:08x}{:08x}", random(), random());
  if (!CreateDirectoryW(folder.c_str(), nullptr)) os::fail_to("make", "a temporary folder", os::take_error());
  return folder;
}

}  // namespace rushlight::process
