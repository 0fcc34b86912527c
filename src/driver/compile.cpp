// The pipeline.

#include <set>

#include "base/text.h"
#include "compiler/passes.h"
#include "compiler/write_file.h"
#include "format/identify.h"
#include "host/files.h"
#include "import/pt2/import.h"
#include "ir/ops.h"
#include "rushlight/compiler.h"

namespace rushlight {
namespace {

constexpr std::string_view kStages[] = {"imported", "simplified", "fused"};

void check_request(const std::vector<MethodSource>& methods, const CompileOptions& options) {
  if (options.target != "cpu")
    unsupported("there is no target '{}'; this release has only 'cpu'", options.target);
  if (methods.empty()) fail(ErrorKind::kInput, "there is no method to compile");
  std::set<std::string_view> names;
  for (const MethodSource& method : methods) {
    if (method.name.empty() || !names.insert(method.name).second)
      fail(ErrorKind::kInput, "each method needs a name of its own, and '{}' is not one", method.name);
  }
  for (const experimental::Pass& pass : options.passes) {
    if (std::ranges::count(kStages, pass.stage) == 0)
      fail(ErrorKind::kInput, "there is no stage '{}'; choose from {}", pass.stage, join(kStages));
  }
}

void import_method(const MethodSource& source, const CompileOptions& options, ir::Graph& graph) {
  const Bytes file = host::map_file(source.path);
  const format::Identity identity = format::identify(file.text());
  try {
    if (identity.kind != format::FileKind::kPt2)
      malformed("it is no .pt2 file; it is {}", identity.description);
    graph.name = source.name;
    import::pt2::import_program(file, options.custom_ops, graph);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kFormat) throw;
    malformed("cannot compile {}: {}", source.path.string(), error.what());
  }
  for (ir::Node& node : graph.body.nodes) {
    const auto renamed =
        node.is(ir::kConstant) ? source.state_names.find(node.text("name")) : source.state_names.end();
    if (renamed != source.state_names.end()) node.attributes["name"] = renamed->second;
  }
}

void finish_stage(int number, ir::Graph& graph, const CompileOptions& options) {
  for (const experimental::Pass& pass : options.passes) {
    if (pass.stage == kStages[number]) pass.run(graph);
  }
  if (options.dump.empty()) return;
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(options.dump, reported_by_the_write);
  std::string name = fmt::format("{}.{}-{}.txt", graph.name, number + 1, kStages[number]);
  std::ranges::replace(name, '/', '_');
  host::write_file(options.dump / name, text_of(graph));
}

void lower_for_cpu(ir::Graph& graph, const CompileOptions& options) {
  const ir::List<ir::Rule> decompose{compiler::decomposition()};
  finish_stage(0, graph, options);
  rewrite(graph, compiler::simplifications());
  finish_stage(1, graph, options);
  rewrite(graph, compiler::simplifications() + decompose);
  rewrite(graph, compiler::cpu_fusions());
  finish_stage(2, graph, options);
  rewrite(graph, compiler::cpu_packing() + decompose);
}

/// Loading binds every step of fixed size, so what a kernel would refuse is refused now.
void try_loading(const Program& program, const CompileOptions& options) {
  ModelOptions trial{.threads = 1};
  for (const auto& [op, kernel] : options.custom_ops) trial.kernels[kernel] = [](const KernelCall&) {};
  const Model model(program, trial);
}

}  // namespace

Program compile(const std::vector<MethodSource>& methods, const CompileOptions& options) {
  check_request(methods, options);
  std::list<ir::Graph> graphs;
  for (const MethodSource& source : methods) import_method(source, options, graphs.emplace_back());
  compiler::find_state(graphs);
  for (ir::Graph& graph : graphs) lower_for_cpu(graph, options);
  Program program(compiler::write_file(graphs));
  try_loading(program, options);
  return program;
}

Program compile(const std::filesystem::path& path, const CompileOptions& options) {
  return compile(std::vector<MethodSource>{{"forward", path}}, options);
}

}  // namespace rushlight
