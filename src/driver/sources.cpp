#include "driver/sources.h"

#include "base/letter_case.h"
#include "base/paths.h"
#include "base/text.h"
#include "driver/custom.h"
#include "format/identify.h"
#include "import/pt2/import.h"
#include "import/pte/import.h"
#include "io/archives/zip.h"
#include "ir/ops.h"
#include "os/files.h"
#include "os/heap.h"

namespace rushlight::driver {
namespace {

void import_executorchs(const Bytes& bytes, const CompileOptions& options, ir::Graph& graph) {
  std::vector<Bytes> data(options.data.size());
  std::ranges::transform(options.data, data.begin(),
                         [](const auto& path) { return os::aligned(os::map_file(path)); });
  const import::pte::File file(os::aligned(bytes), data);
  if (file.is_ours())
    malformed("it is a compiled .pte program; run it with `rushlight run` or rushlight.load");
  const ir::List<std::string> names = file.method_names();
  const int64_t method = names.size() == 1 ? 0 : std::ranges::find(names, graph.name) - names.begin();
  if (method == names.size())
    fail(ErrorKind::kInput, "the file has no method '{}'; it has {}", graph.name,
         names.empty() ? "none" : join(names));
  import::pte::import_method(file, method, graph);
}

/// Of a file that ExecuTorch wrote. Any other, or a damaged one, has none; whoever opens it says why.
ir::List<std::string> methods_in(const Bytes& bytes) try {
  if (format::identify(bytes.text()).kind != format::FileKind::kPte) return {};
  const import::pte::File file(os::aligned(bytes), {});
  return file.is_ours() ? ir::List<std::string>() : file.method_names();
} catch (const Error&) {
  return {};
}

}  // namespace

bool is_executorchs(const Bytes& file) { return !methods_in(file).empty(); }

bool is_exported(const std::filesystem::path& path) {
  return is_regular_file(path) && format::identify(os::map_file(path).text()).kind == format::FileKind::kPt2;
}

std::vector<MethodSource> name_methods(const std::vector<MethodSource>& sources) {
  std::vector<MethodSource> named;
  for (const MethodSource& source : sources) {
    // A pipe can be read only once.
    const bool may_have_several = source.name.empty() && std::filesystem::is_regular_file(source.path);
    ir::List<std::string> names =
        may_have_several ? methods_in(os::map_file(source.path)) : ir::List<std::string>();
    if (names.empty()) names.push_back(source.name.empty() ? "forward" : source.name);
    for (const std::string& name : names) named.emplace_back(source).name = name;
  }
  return named;
}

void import_method(const MethodSource& source, const CompileOptions& options, ir::Graph& graph) {
  graph.name = source.name;
  if (names_parts(source.path)) return import_parts(source.path, options, graph);
  const Bytes file = os::map_file(source.path);
  const format::Identity identity = format::identify(file.text());
  try {
    if (identity.kind == format::FileKind::kOther)
      malformed("it is no .pt2 file; it is {}{}", identity.description,
                ending_of(source.path) == ".bin"
                    ? "; a context binary needs a .bin.json file of its ports beside it"
                    : "");
    if (identity.kind == format::FileKind::kPte) return import_executorchs(file, options, graph);
    io::verify_zip(file, [](const Bytes& entry) { os::release_pages(entry); });
    import::pt2::import_program(file, kernel_names(options), graph);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kFormat && identity.kind != format::FileKind::kPte) throw;
    fail(error.kind(), "cannot compile {}: {}", to_utf8(source.path), error.what());
  }
  for (ir::Node& node : graph.body.nodes) {
    const auto renamed = node.is(ir::kConstant) ? source.state_names.find(node.get(ir::Source::kName))
                                                : source.state_names.end();
    if (renamed != source.state_names.end()) node.attributes.set({ir::Source::kName, renamed->second});
  }
}

}  // namespace rushlight::driver
