#include "debug/device.h"

#include <random>

#include "base/letter_case.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "host/program.h"
#include "io/arrays/npy.h"
#include "os/files.h"
#include "process/tools.h"

namespace rushlight::debug {
namespace {

namespace fs = std::filesystem;

std::string trimmed(std::string text) { return text.erase(text.find_last_not_of(" \r\n") + 1); }

/// A new folder on the device, which goes when this does.
class RemoteFolder {
 public:
  explicit RemoteFolder(const std::string& device)
      : device_(device), is_adb_(lower_case(device).starts_with("adb:")) {
    address_ = device.substr(device.find(':') + 1);
    if (!(is_adb_ || lower_case(device).starts_with("ssh:")) || address_.empty() || address_.starts_with('-'))
      fail(ErrorKind::kInput, "there is no device '{}'; name one as ssh:HOST or adb:SERIAL", device);
    std::random_device random;
    name_ = fmt::format("rushlight-{:08x}{:08x}", random(), random());
    const std::string line = trimmed(
        shell(fmt::format(R"(cd "${{TMPDIR:-{}}}" >/dev/null && mkdir -m 700 {} && echo "$(uname -m) $PWD")",
                          is_adb_ ? "/data/local/tmp" : "/tmp", name_)));
    machine_ = line.substr(0, line.find(' '));
    folder_ = line.substr(line.find(' ') + 1) + "/" + name_;
  }

  RemoteFolder(const RemoteFolder&) = delete;
  RemoteFolder& operator=(const RemoteFolder&) = delete;

  ~RemoteFolder() {
    try {
      shell("rm -rf " + shell_word(folder_));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a device that has gone keeps it.
    }
  }

  const std::string& machine() const { return machine_; }

  void send(const fs::path& file, const std::string& name) const {
    const std::string there = folder_ + "/" + name;
    if (is_adb_) return call({"push", to_utf8(fs::absolute(file)), there});
    call({"cat > " + shell_word(there)}, {.in = fs::absolute(file)});
  }

  void send_content(const Bytes& content, const std::string& name) const {
    os::write_bytes(here_ / name, content);
    send(here_ / name, name);
  }

  Bytes fetch(const std::string& name) const {
    const std::string there = folder_ + "/" + name;
    if (!is_adb_) return Bytes::holding(shell("cat " + shell_word(there)));
    call({"pull", there, to_utf8(here_ / name)});
    return os::map_file(here_ / name);
  }

  void run_there(const std::string& command) const {
    shell(fmt::format("cd {} && {}", shell_word(folder_), command));
  }

 private:
  /// Returns its standard output. Marks set that apart from what a login or a logout prints.
  std::string shell(const std::string& command) const {
    const process::Streams streams{.out = here_ / "printed"};
    const std::string mark = "@" + name_ + "@";
    std::vector words{fmt::format("printf {0} && {1} && printf {0}", mark, command)};
    if (is_adb_) words.insert(words.begin(), "shell");
    call(words, streams);
    const Bytes printed = os::map_file(streams.out);
    const size_t first = printed.text().find(mark);
    const size_t last = printed.text().rfind(mark);
    if (first == last)
      fail(ErrorKind::kFailure, "on {}: a command did not run to its end; the login must give a POSIX shell",
           device_);
    return std::string(printed.text().substr(0, last).substr(first + mark.size()));
  }

  void call(std::vector<std::string> words, const process::Streams& streams = {}) const {
    words.insert(words.begin(), {is_adb_ ? "-s" : "--", address_});
    const process::Workspace::Outcome outcome = here_.run({is_adb_ ? "adb" : "ssh"}, words, streams);
    if (outcome.status != 0)
      fail(ErrorKind::kFailure, "on {}: {}", device_,
           outcome.output.empty() ? fmt::format("a command ended with status {}", outcome.status)
                                  : trimmed(outcome.output));
  }

  std::string device_;
  bool is_adb_;
  std::string address_;
  std::string name_;
  std::string machine_;
  std::string folder_;
  process::Workspace here_;
};

fs::path find_runner(const Device& device, const std::string& machine) {
  if (!device.runner.empty()) {
    if (!fs::is_regular_file(device.runner)) fail(ErrorKind::kInput, "there is no runner {}", device.runner);
    return device.runner;
  }
  const std::string name = "rushlight-runner-" + to_utf8(fs::path(machine).filename());
  try {
    return process::Tool{name}.find();
  } catch (const Error&) {
    unsupported("there is no {} on the PATH; build it as docs/devices.md says, or name it with --runner",
                name);
  }
}

void start(const RemoteFolder& remote, std::string_view action, const Device& device, const Program& program,
           const io::Arrays& inputs) {
  remote.send(find_runner(device, remote.machine()), "runner");
  remote.send_content(program.bytes(), "model.pte");
  for (size_t i = 0; i < device.data.size(); ++i) remote.send(device.data[i], fmt::format("data{}.ptd", i));
  for (size_t i = 0; i < inputs.size(); ++i)
    remote.send_content(Bytes::holding(io::write_npy(inputs[i].tensor)), fmt::format("input{}.npy", i));
  remote.run_there(fmt::format("chmod 700 runner && ./runner {} {} {} {}", action, shell_word(device.method),
                               device.threads, device.seconds));
}

}  // namespace

io::Arrays Device::run(const Program& program, const io::Arrays& inputs) const {
  const RemoteFolder remote(name);
  start(remote, "run", *this, program, inputs);
  const std::vector<Port>& ports = program.methods()[host::find_method(program, method)].outputs;
  io::Arrays outputs;
  outputs.reserve(ports.size());
  for (const Port& port : ports)
    outputs.push_back(
        io::read_npy(port.name, remote.fetch(fmt::format("output{}.npy", outputs.size())).text()));
  return outputs;
}

Bytes Device::report(std::string_view action, const Program& program, const io::Arrays& inputs) const {
  const RemoteFolder remote(name);
  start(remote, action, *this, program, inputs);
  return remote.fetch("report");
}

}  // namespace rushlight::debug
