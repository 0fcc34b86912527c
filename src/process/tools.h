#pragma once

// Vendors' programs, which run as child processes so that their faults are not ours.

#include <filesystem>
#include <string>
#include <vector>

namespace rushlight::process {

/// The name of its program, which depends on the system.
extern const std::string_view kPython;

struct Tool {
  std::string_view name;
  /// The extra of our Python package that installs it, if one does.
  std::string_view extra;
  std::string_view debian_package;

  /// Looks beside this program, which finds a virtual environment that is not active, and then on the `PATH`.
  /// `RUSHLIGHT_TOOLS` names the folders instead. Throws, with the install command, if it is in none.
  std::filesystem::path find() const;
  /// A file of the Python package that installed it, by its path in `site-packages`.
  std::filesystem::path find_in_package(const std::filesystem::path& file) const;
};

/// Replaces this process by the tool, which `RUSHLIGHT_TOOLS` does not hide. No shell sees the arguments.
[[noreturn]] void become(const Tool& tool, const std::vector<std::string>& arguments);

/// The files of a tool's standard input and output. Without the first it has none, and without the
/// second that goes with the errors.
struct Streams {
  std::filesystem::path in;
  std::filesystem::path out;
};

/// A new, private folder for a tool's files, which goes when this does.
class Workspace {
 public:
  Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  struct Outcome {
    int status;  ///< 128 and the signal's number if one ended it.
    std::string output;
  };

  /// Runs the tool in this folder. No shell sees the arguments.
  Outcome run(const Tool& tool, const std::vector<std::string>& arguments, const Streams& streams = {}) const;

 private:
  std::filesystem::path path_;
};

}  // namespace rushlight::process
