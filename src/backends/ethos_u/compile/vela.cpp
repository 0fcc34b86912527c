#include <cmath>

#include "backends/ethos_u/compile/backend.h"
#include "base/text.h"
#include "io/archives/zip.h"
#include "io/arrays/npy.h"
#include "os/files.h"
#include "process/tools.h"

namespace rushlight::ethos_u {
namespace {

using ir::Ints;

constexpr process::Tool kVela{"vela", "ethos-u"};
constexpr int64_t kBlockAlignment = 16;
constexpr int64_t kDimensions = 6;
constexpr int kWrongUsage = 2;

/// The arrays of Vela's raw output.
class Arrays {
 public:
  explicit Arrays(const Bytes& archive) : entries_(io::read_zip(archive)) {}

  std::string_view bytes(const std::string& name) const { return io::elements_of_npy(file(name)); }

  Ints numbers(const std::string& name) const {
    const io::Array array = io::read_npy(name, file(name));
    if (array.tensor.element_count() == 0) return {};
    if (array.tensor.dtype != DType::kInt64) fail(ErrorKind::kFailure, "Vela's '{}' is not int64", name);
    return {array.tensor.as<int64_t>(), array.tensor.as<int64_t>() + array.tensor.element_count()};
  }

 private:
  std::string_view file(const std::string& name) const {
    const auto found = std::ranges::find(entries_, name + ".npy", &io::ZipEntry::name);
    if (found == entries_.end()) fail(ErrorKind::kFailure, "Vela wrote no '{}'; version 5.2 does", name);
    return found->content.text();
  }

  std::vector<io::ZipEntry> entries_;
};

std::string as_int32(const Ints& numbers) {
  const std::vector<int32_t> words(numbers.begin(), numbers.end());
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int32_t)};
}

std::string block(std::string name, std::string_view content) {
  name.resize(kBlockAlignment);
  std::string whole = (name + as_int32({std::ssize(content), 0, 0, 0})).append(content);
  whole.resize(round_up(std::ssize(whole), kBlockAlignment));
  return whole;
}

/// Vela drops an input that it has no use for, which would shift the others, so each is checked against ours.
std::string describe_ports(const Arrays& arrays, const std::string& role, const ir::List<ir::Type>& types) {
  const Ints shapes = arrays.numbers(role + "_shape");
  if (shapes.size() != types.size() * kDimensions)
    unsupported("Vela kept {} of its {} {}s", shapes.size() / kDimensions, types.size(), role);
  const ir::List<Ints> columns{arrays.numbers(role + "_elem_size"), arrays.numbers(role + "_offset"),
                               arrays.numbers(role + "_region")};
  Ints words{types.size()};
  for (int64_t i = 0; i < types.size(); ++i) {
    const Ints shape = shapes.from(i * kDimensions).before(kDimensions);
    if (ir::product(ir::to_shape(shape)) * columns[0][i] != types[i].bytes())
      unsupported("Vela changed the size of its {} {}", role, i);
    words = words + shape + columns.map([&](const Ints& column) { return column[i]; });
  }
  return as_int32(words);
}

/// Vela's summary is a line of names and a line of figures.
std::map<std::string, int64_t> read_estimates(const process::Workspace& workspace,
                                              const compiler::Dump& dump) {
  constexpr std::tuple<std::string_view, std::string_view, double> kWanted[] = {
      {"cycles_total", "cycles", 1},
      {"sram_memory_used", "sram_bytes", 1024},
      {"dram_memory_used", "dram_bytes", 1024},
      {"off_chip_flash_memory_used", "flash_bytes", 1024}};
  std::map<std::string, int64_t> estimates;
  for (const auto& entry : std::filesystem::directory_iterator(workspace / ".")) {
    if (entry.path().extension() != ".csv") continue;
    const Bytes summary = os::map_file(entry.path());
    dump("csv", summary.text());
    const std::vector<std::string_view> lines = split(summary.text(), "\r\n");
    if (lines.size() < 2) continue;
    const std::vector<std::string_view> names = split(lines[0], ",");
    const std::vector<std::string_view> figures = split(lines[1], ",");
    for (const auto& [column, name, unit] : kWanted) {
      // From the end, since a column at the start may be empty.
      const auto from_end = static_cast<size_t>(names.end() - std::ranges::find(names, column));
      if (from_end == 0 || from_end > figures.size()) continue;
      const int64_t figure =
          std::llround(std::strtod(std::string(figures[figures.size() - from_end]).c_str(), nullptr) * unit);
      if (figure != 0) estimates[std::string(name)] = figure;
    }
  }
  return estimates;
}

bool blames_options(std::string_view output) {
  constexpr std::string_view kErrors[] = {
      "CliOptionError:", "ConfigOptionError:", "InputFileError:", "configparser."};
  return std::ranges::any_of(
      kErrors, [&](std::string_view name) { return output.find(name) != std::string_view::npos; });
}

/// What it printed, without the traceback.
std::string reason_in(std::string_view output) {
  ir::List<std::string_view> lines;
  for (const std::string_view line : split(output, "\n")) {
    if (!line.starts_with("  ") && !line.starts_with("Traceback") && !line.starts_with("usage:"))
      lines.push_back(line);
  }
  return join(lines.from(-8), "\n  ");
}

}  // namespace

compiler::Payload run_vela(std::string_view tosa, const ir::Graph& partition,
                           std::vector<std::string> arguments, const compiler::Dump& dump) {
  // `kUnsupported` would start a search for the call to blame, but a missing tool is no call's fault.
  try {
    kVela.find();
  } catch (const Error& missing) {
    throw Error(ErrorKind::kFailure, missing.what());
  }
  const process::Workspace workspace;
  os::write_file(workspace / "graph.tosa", tosa);
  arguments.insert(arguments.end(), {"--output-format=raw", "--output-dir=.", "graph.tosa"});
  const auto [status, output] = workspace.run(kVela, arguments);
  dump("log", output);
  if (status != 0 && (status == kWrongUsage || blames_options(output)))
    fail(ErrorKind::kInput, "Vela refused the target's options:\n  {}", reason_in(output));
  if (status != 0) unsupported("Vela ended with status {}:\n  {}", status, reason_in(output));

  const Arrays arrays(os::map_file(workspace / "graph_vela.npz"));
  std::string blob = block("vela_bin_stream", "");
  blob += block("cmd_data", arrays.bytes("cmd_data"));
  blob += block("weight_data", arrays.bytes("weight_data"));
  blob += block("scratch_size", as_int32({arrays.numbers("scratch_shape")[0]}));
  blob += block("inputs", describe_ports(arrays, "input", partition.input_types));
  const ir::List<ir::Type> results = partition.body.results().map([](ir::Value x) { return x.type(); });
  blob += block("outputs", describe_ports(arrays, "output", results));
  blob += block("vela_end_stream", "");
  dump("bin", blob);
  return {Bytes::holding(std::move(blob)), std::to_string(arrays.numbers("scratch_fast_shape")[0]),
          read_estimates(workspace, dump)};
}

}  // namespace rushlight::ethos_u
