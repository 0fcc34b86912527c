#include "process/tools.h"

#include "base/paths.h"
#include "base/text.h"
#include "os/console.h"
#include "os/descriptor.h"
#include "os/files.h"
#include "os/platform.h"
#include "process/child.h"

namespace rushlight::process {
namespace {

namespace fs = std::filesystem;

std::string usual_folders() {
  const fs::path own = os::program_path().parent_path();
  std::vector<std::string> folders{to_utf8(own)};
  // auditwheel moves a wheel's programs from the environment's bin to lib/pythonX/site-packages/NAME.scripts.
  if (own.extension() == ".scripts") folders.push_back(to_utf8((own / "../../../../bin").lexically_normal()));
  folders.push_back(os::environment_variable("PATH").value_or(""));
  return join(folders, kPathSeparator);
}

std::string advice_for(const Tool& tool) {
  if (!tool.extra.empty()) return fmt::format("; run: pip install 'rushlight[{}]'", tool.extra);
  return tool.debian_package.empty() ? ""
                                     : fmt::format("; on Debian, run: apt install {}", tool.debian_package);
}

fs::path find_in(std::string_view folders, const Tool& tool) {
  for (const std::string_view folder : split(folders, kPathSeparator)) {
    const fs::path file = to_path(folder) / fmt::format("{}{}", tool.name, kProgramEnding);
    std::error_code absent;
    if (fs::is_regular_file(file, absent) && is_program(file)) return fs::absolute(file);
  }
  unsupported("the program '{}' is not installed, or not on the PATH{}", tool.name, advice_for(tool));
}

}  // namespace

void become(const Tool& tool, const std::vector<std::string>& arguments) {
  const fs::path program = find_in(usual_folders(), tool);
  os::release_standard_output();
  replace_process(program, arguments);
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
  unsupported("{} is not installed with the program '{}'{}", to_utf8(file.filename()), name,
              advice_for(*this));
}

Workspace::Workspace() {
  std::error_code unusable;
  const fs::path parent = fs::temp_directory_path(unusable);
  if (unusable) fail(ErrorKind::kFailure, "cannot make a temporary folder: {}", unusable.message());
  path_ = fs::absolute(make_private_folder(parent));
}

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Workspace::Outcome Workspace::run(const Tool& tool, const std::vector<std::string>& arguments,
                                  const Streams& streams) const {
  const fs::path log = path_ / "log";
  const int status = run_child(tool.find(), arguments, path_, streams, log);
  return {status, std::string(os::map_file(log).text())};
}

}  // namespace rushlight::process
