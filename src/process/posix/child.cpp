#include "process/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/descriptor.h"

extern char** environ;

namespace rushlight::process {
namespace {

namespace fs = std::filesystem;

/// As `exec` takes them, which writes to none.
std::vector<char*> words_of(const fs::path& program, const std::vector<std::string>& arguments) {
  std::vector<char*> words{const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);
  return words;
}

}  // namespace

constexpr std::string_view kPython = "python3";
constexpr std::string_view kPathSeparator = ":";
constexpr std::string_view kProgramEnding;

bool is_program(const fs::path& file) { return access(file.c_str(), X_OK) == 0; }

void replace_process(const fs::path& program, const std::vector<std::string>& arguments) {
  execv(program.c_str(), words_of(program, arguments).data());
  os::fail_to("start", program);
}

int run_child(const fs::path& program, const std::vector<std::string>& arguments, const fs::path& folder,
              const Streams& streams, const fs::path& log) {
  const std::vector<char*> words = words_of(program, arguments);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  constexpr int kWrites = O_WRONLY | O_CREAT | O_TRUNC;
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO,
                                   streams.in.empty() ? "/dev/null" : streams.in.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), kWrites, 0600);
  if (streams.out.empty()) {
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, streams.out.c_str(), kWrites, 0600);
  }
  pid_t child = 0;
  const int code = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) os::fail_to("start", program, code);

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) os::fail_to("wait for", program, errno);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

fs::path make_private_folder(const fs::path& parent) {
  std::string name = (parent / "rushlight-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) os::fail_to("make", "a temporary folder", errno);
  return name;
}

}  // namespace rushlight::process
