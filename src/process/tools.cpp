#include "process/tools.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/text.h"
#include "os/console.h"
#include "os/descriptor.h"
#include "os/files.h"
#include "os/platform.h"

namespace rushlight::process {
namespace {

namespace fs = std::filesystem;

std::string usual_folders() {
  return os::program_path().parent_path().string() + ":" + os::environment_variable("PATH").value_or("");
}

std::string advice_for(const Tool& tool) {
  if (!tool.extra.empty()) return fmt::format("; run: pip install 'rushlight[{}]'", tool.extra);
  return tool.debian_package.empty() ? ""
                                     : fmt::format("; on Debian, run: apt install {}", tool.debian_package);
}

fs::path find_in(std::string_view folders, const Tool& tool) {
  for (const std::string_view folder : split(folders, ":")) {
    const fs::path file = fs::path(folder) / tool.name;
    if (access(file.c_str(), X_OK) == 0) return fs::absolute(file);
  }
  unsupported("the program '{}' is not installed, or not on the PATH{}", tool.name, advice_for(tool));
}

/// As `exec` takes them. They point into the arguments.
std::vector<char*> words_of(std::string& program, std::vector<std::string>& arguments) {
  std::vector<char*> words{program.data()};
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  return words;
}

}  // namespace

void become(const Tool& tool, std::vector<std::string> arguments) {
  std::string program = find_in(usual_folders(), tool).string();
  os::release_standard_output();
  execv(program.c_str(), words_of(program, arguments).data());
  os::fail_to("start", program, errno);
}

fs::path Tool::find() const {
  return find_in(os::environment_variable("RUSHLIGHT_TOOLS").value_or(usual_folders()), *this);
}

fs::path Tool::find_in_package(const fs::path& file) const {
  std::error_code absent;
  for (const fs::directory_entry& python : fs::directory_iterator(find().parent_path() / "../lib", absent)) {
    for (const char* packages : {"site-packages", "dist-packages"}) {
      if (fs::exists(python.path() / packages / file, absent)) return python.path() / packages / file;
    }
  }
  unsupported("{} is not installed with the program '{}'{}", file.filename().string(), name,
              advice_for(*this));
}

Workspace::Workspace() {
  std::error_code unusable;
  std::string name = (fs::temp_directory_path(unusable) / "rushlight-XXXXXX").string();
  if (unusable || mkdtemp(name.data()) == nullptr)
    os::fail_to("make", "a temporary folder", unusable ? unusable.value() : errno);
  path_ = fs::absolute(name);
}

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Workspace::Outcome Workspace::run(const Tool& tool, std::vector<std::string> arguments,
                                  const Streams& streams) const {
  std::string program = tool.find().string();
  const std::vector<char*> words = words_of(program, arguments);

  const fs::path log = path_ / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addchdir_np(&actions, path_.c_str());
  constexpr int kWrites = O_WRONLY | O_CREAT | O_TRUNC;
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, streams.in.c_str(), O_RDONLY, 0);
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
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          std::string(os::map_file(log).text())};
}

}  // namespace rushlight::process
