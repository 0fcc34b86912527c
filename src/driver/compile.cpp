// The pipeline.

#include <deque>
#include <set>

#include "backends/vulkan/compile/shaders.h"
#include "base/paths.h"
#include "base/text.h"
#include "compiler/language/language.h"
#include "compiler/passes/outline.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/quantize.h"
#include "compiler/selector.h"

#include "driver/checks.h"
#include "driver/custom.h"
#include "driver/samples.h"
#include "driver/sources.h"
#include "driver/spelling.h"
#include "driver/targets.h"
#include "import/language.h"

#include "ir/ops.h"
#include "os/console.h"
#include "os/files.h"
#include "rushlight/compiler.h"
#include "rushlight/text.h"
#include "text/language.h"
#include "text/tokenizer/tokenizer.h"

namespace rushlight {
namespace {

using Abilities = compiler::Runtime::Abilities;

constexpr std::string_view kStages[] = {"imported", "quantized", "partitioned", "simplified", "fused"};
/// That of each graph that an accelerator is shown.
constexpr std::string_view kCutStage = "cut";

void check_request(const std::vector<MethodSource>& methods, const CompileOptions& options,
                   const ir::List<compiler::Accelerator>& accelerators, const Abilities& runtime) {
  if (methods.empty()) fail(ErrorKind::kInput, "there is no method to compile");
  // A mistyped name is refused even where no cache is made.
  if (options.quantize) compiler::cache_type(options.quantize->cache);
  const auto has_halves = [](const compiler::Accelerator& each) {
    return each.backend->computes_in_halves() || each.backend->has_precisions();
  };
  if (compiler::precision_type(options.precision) == DType::kFloat16 &&
      (!runtime.computes_in_halves || !std::ranges::all_of(accelerators, has_halves)))
    unsupported(
        "the precision fp16 is only for the CPU, vulkan and Qualcomm's HTP, in Rushlight's own runtime");
  if (compiler::precision_type(options.precision) == DType::kBfloat16 &&
      (!runtime.computes_in_halves || !accelerators.empty()))
    unsupported("the precision bf16 is only for the CPU, in Rushlight's own runtime");
  if (options.intermediates && options.strip)
    fail(ErrorKind::kInput, "intermediates go by the names that strip removes; choose one of the two");
  if (!options.data.empty() && std::ranges::all_of(methods, driver::is_exported, &MethodSource::path))
    fail(ErrorKind::kInput,
         "data is read only for ExecuTorch's files; to write the weights to a .ptd file, use save(data=) or "
         "--save-data");
  std::set<std::string_view> names;
  for (const MethodSource& method : methods) {
    if (method.name.empty() || !names.insert(method.name).second)
      fail(ErrorKind::kInput, "each method needs a name of its own, and '{}' is not one", method.name);
  }
  for (const experimental::Pass& pass : options.passes) {
    if (std::ranges::count(kStages, pass.stage) == 0 && pass.stage != kCutStage)
      fail(ErrorKind::kInput, "there is no stage '{}'; choose from {}, {}", pass.stage, join(kStages),
           kCutStage);
  }
}

void dump(const ir::Graph& graph, std::string_view ending, std::string_view content,
          const CompileOptions& options) {
  if (options.dump.empty()) return;
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(options.dump, reported_by_the_write);
  std::string name = fmt::format("{}.{}", graph.name, ending);
  std::ranges::replace(name, '/', '_');
  os::write_file(options.dump / to_path(name), content);
}

void run_passes(std::string_view stage, ir::Graph& graph, const CompileOptions& options) {
  for (const experimental::Pass& pass : options.passes) {
    if (pass.stage == stage) pass.run(graph);
  }
}

void finish_stage(std::string_view stage, ir::Graph& graph, const CompileOptions& options) {
  run_passes(stage, graph, options);
  if (!options.dump.empty())
    dump(graph, fmt::format("{}-{}.txt", std::ranges::find(kStages, stage) - kStages + 1, stage),
         text_of(graph), options);
}

/// What other accelerators leave to the CPU stays in float32.
ir::Precision precision_of(const CompileOptions& options, bool has_precisions) {
  const DType dtype = compiler::precision_type(options.precision);
  if (!has_precisions || dtype == DType::kFloat32) return ir::Precision::kFloat32;
  return dtype == DType::kFloat16 ? ir::Precision::kFloat16 : ir::Precision::kBfloat16;
}

void prepare_language_model(ir::Graph& method, const Language& language, bool is_only_for_cpu) {
  if (method.input_types.size() < 2 || method.input_types[0].shape.size() != 2 || method.output_count != 1)
    text::refuse_signature();
  if (is_only_for_cpu) rewrite(method, {compiler::expert_recognition()}, ir::Merge::kWithinCalls);
  if (language.is_recurrent) compiler::scan_recurrent_state(method);
}

std::list<ir::Graph> import_methods(const std::vector<MethodSource>& methods, const CompileOptions& options,
                                    bool is_only_for_cpu, bool has_precisions) {
  const vulkan::Shaders shaders(options.shaders);
  std::list<ir::Graph> graphs;
  for (const MethodSource& source : methods) driver::import_method(source, options, graphs.emplace_back());
  driver::refuse_unused_overrides(graphs, options);
  compiler::find_state(graphs);
  for (ir::Graph& graph : graphs) {
    shaders.bind(graph);
    compiler::label_calls(graph);
    if (options.language && &graph == &graphs.front())
      prepare_language_model(graph, *options.language, is_only_for_cpu);
    finish_stage("imported", graph, options);
    if (has_precisions || options.quantize) compiler::widen_activations(graph, options.quantize.has_value());
  }
  compiler::hold_on_cpu(graphs, options.keep_on_cpu);
  return graphs;
}

void refuse_floats(const std::list<ir::Graph>& graphs, const ir::List<compiler::Accelerator>& accelerators) {
  bool has_floats = false;
  for (const ir::Graph& graph : graphs) {
    for_each_node(graph.body, [&](const ir::Node& node) {
      has_floats |= !node.is_static && !node.outputs.empty() && is_float(node.outputs[0].dtype);
    });
  }
  const auto takes_floats = [](const compiler::Accelerator& each) { return each.backend->has_floats(); };
  if (has_floats && !accelerators.empty() && std::ranges::none_of(accelerators, takes_floats) &&
      std::ranges::none_of(graphs, ir::has_conversions))
    unsupported("{} computes only in integers, and the model is in float; quantize it, for instance to int8",
                accelerators[0].name);
}

bool is_given(const Calibration& calibration) { return !calibration.path.empty() || calibration.run_samples; }

host::Findings quantize(std::list<ir::Graph>& graphs, const std::vector<MethodSource>& methods,
                        const compiler::TargetRules& rules, const CompileOptions& options) {
  const ir::List<compiler::IntegerPorts> ports = compiler::find_ports(graphs, options.quantized_io);
  const bool is_lossy = options.quantize || rules.precision != ir::Precision::kFloat32;
  ir::List<compiler::CalibrationSource> sources;
  for (const ir::Graph& graph : graphs) {
    const MethodSource& method = methods[sources.size()];
    const Calibration& calibration = is_given(method.calibration) ? method.calibration : options.calibration;
    if (is_given(calibration) && !is_lossy)
      fail(ErrorKind::kInput,
           "there is calibration data, but no format to quantize to; name one, such as int8");
    compiler::CalibrationSource& source =
        sources.emplace_back(driver::open_calibration(calibration, method.name));
    source.examples = method.run_examples;
    // Noise is nothing like what fixed ranges are for, and a language model is too large to run in float32.
    if (!source.examples && !source.statistics && !options.language)
      source.examples = compiler::invent_examples(graph);
  }
  host::Findings findings;
  if (is_lossy)
    findings = quantize_methods(graphs, rules, options.quantize.value_or(Quantization{{"float"}}), sources,
                                ports, driver::stand_ins());
  for (int64_t index = 0; ir::Graph & graph : graphs) make_integer(graph, ports[index++]);
  return findings;
}

/// Rewrites that are made before partitioning could carry work across a boundary that the user has set.
bool may_recognise_early(const std::list<ir::Graph>& graphs,
                         const ir::List<compiler::Accelerator>& accelerators, const Abilities& runtime) {
  if (accelerators.empty()) return runtime.has_rope_and_kv_cache;
  const auto has_them = [](const compiler::Accelerator& each) {
    return each.backend->has_rope_and_kv_cache();
  };
  const auto is_free = [](const ir::Origin* origin) { return origin->held_because.empty(); };
  return std::ranges::all_of(accelerators, has_them) &&
         std::ranges::all_of(compiler::origins_of(graphs), is_free);
}

/// Returns the context of a language model that has become batched.
std::optional<int64_t> partition(std::list<ir::Graph>& graphs,
                                 const ir::List<compiler::Accelerator>& accelerators,
                                 const Abilities& runtime, const CompileOptions& options) {
  const auto dump_as = [&](const ir::Graph& graph, std::string_view kind) {
    return [&, kind](std::string_view extension, std::string_view content) {
      dump(graph, fmt::format("{}-{}", kind, extension), content, options);
    };
  };
  const auto sized = std::ranges::find_if(accelerators, [](const auto& each) { return !each.sizes.empty(); });
  for (ir::Graph& graph : graphs) {
    finish_stage("quantized", graph, options);
    compiler::label_integers(graph);
    graph.outline = compiler::outline_of(graph);
    if (options.intermediates) compiler::keep_labelled(graph);
    if (sized != accelerators.end()) compiler::fix_sizes(graph, sized->sizes);
  }
  std::optional<int64_t> context;
  if (may_recognise_early(graphs, accelerators, runtime)) {
    const Language* language = options.language && accelerators.empty() ? &*options.language : nullptr;
    if (language != nullptr) compiler::mark_adaptable(graphs.front());
    compiler::recognise_kv_caches(graphs, options.language.has_value());
    for (ir::Graph& graph : graphs) rewrite(graph, {compiler::rope_recognition()}, ir::Merge::kWithinCalls);
    if (language != nullptr && !language->has_fixed_chunks)
      context = compiler::batch_conversations(graphs.front(),
                                              std::max(language->context, language->longest_context));
  }
  for (ir::Graph& graph : graphs) {
    if (!accelerators.empty()) compiler::partition(graph, accelerators, dump_as(graph, "partition"));
  }
  compiler::link_partitions(graphs, accelerators, dump_as(graphs.front(), "shard"));
  for (ir::Graph& graph : graphs) {
    finish_stage("partitioned", graph, options);
    driver::refuse_unplaced(graph);
  }
  return context;
}

/// It comes first, so that a tokenizer is refused before the long work.
Bytes checked_language(const CompileOptions& options) {
  if (!options.language) return {};
  Bytes bytes = import::convert_language(*options.language);
  const text::Tokenizer checked(*text::open_language(bytes.span).tokenizer());
  return bytes;
}

/// Stands in for a delegate, which the compiling machine need not have.
class IdleDelegate final : public Delegate {
 public:
  explicit IdleDelegate(std::string_view name) : name_(name) {}
  std::string_view name() const override { return name_; }
  Status init(DelegateCall& /*call*/) const override { return {}; }
  Status run(const DelegateCall& /*call*/) const override { return {}; }
  bool has_sizes_and_state() const override { return true; }

 private:
  std::string_view name_;
};

/// Loading binds every step of fixed size, so what a kernel would refuse is refused now.
void try_loading(const Program& program, const CompileOptions& options,
                 const ir::List<compiler::Accelerator>& accelerators) {
  std::deque<IdleDelegate> delegates;
  ModelOptions trial{.threads = 1};
  for (const auto& [op, kernel] : options.custom_ops) trial.kernels[kernel] = [](const KernelCall&) {};
  for (const compiler::Accelerator& accelerator : accelerators)
    trial.delegates.push_back(&delegates.emplace_back(accelerator.backend->delegate()));
  // An imported program brings partitions of its own.
  for (const Delegate* delegate : builtin_delegates())
    trial.delegates.push_back(&delegates.emplace_back(delegate->name()));
  if (options.language) {
    const LanguageModel model(program, trial);
  } else {
    const Model model(program, trial);
  }
}

Program run_pipeline(const std::vector<MethodSource>& methods, const CompileOptions& options) {
  const os::Inputs inputs;
  const std::vector<MethodSource> named = driver::name_methods(methods);
  ir::List<compiler::Accelerator> accelerators = driver::open_targets(options.targets);
  for (compiler::Accelerator& accelerator : accelerators) {
    accelerator.after_cut = [&](ir::Graph& graph) { run_passes(kCutStage, graph, options); };
    if (auto adapted = accelerator.backend->for_options(options)) accelerator.backend = std::move(adapted);
  }
  const std::unique_ptr<compiler::Runtime> runtime = driver::open_runtime(options, accelerators);
  const Abilities abilities = runtime->abilities();
  check_request(named, options, accelerators, abilities);
  Bytes language = checked_language(options);
  const Bytes task = options.task ? import::convert_task(*options.task) : Bytes();
  const bool is_only_for_cpu = accelerators.empty() && abilities.computes_in_halves;
  const bool has_precisions =
      abilities.computes_in_halves &&
      std::ranges::all_of(accelerators, [](const auto& each) { return each.backend->has_precisions(); });
  os::Progress progress;
  progress.show("importing");
  std::list<ir::Graph> graphs = import_methods(named, options, is_only_for_cpu, has_precisions);
  std::optional<driver::CheckMaker> checks;
  if (options.checks) checks.emplace(graphs, options);
  compiler::TargetRules rules = driver::quantization_of(options.targets, accelerators);
  rules.has_block_kernels &= abilities.has_block_kernels;
  rules.precision = precision_of(options, has_precisions);
  host::Findings findings = quantize(graphs, named, rules, options);
  if (!options.quantize) refuse_floats(graphs, accelerators);
  if (checks) checks->set_limits(graphs, accelerators);
  if (!accelerators.empty()) progress.show("compiling for " + accelerators[0].name);
  if (const std::optional<int64_t> context = partition(graphs, accelerators, abilities, options)) {
    Language batched = options.language.value();
    batched.context = *context;
    language = import::convert_language(batched, true);
  }
  progress.show("packing the weights");
  runtime->lower(graphs,
                 [&](std::string_view stage, ir::Graph& graph) { finish_stage(stage, graph, options); });
  ir::List<compiler::Schedule> schedules;
  for (const ir::Graph& graph : graphs) {
    if (!options.dump.empty()) dump(graph, "6-lowered.txt", text_of(graph), options);
    schedules.push_back(runtime->schedule(graph));
    if (options.strip) strip(schedules.back());
  }
  schedules[0].language = language;
  schedules[0].task = task;
  if (checks) checks->store(schedules);
  Program::Contents contents = runtime->write(graphs, schedules);
  contents.findings = std::move(findings);
  contents.inputs = inputs.unchanged();
  Program program(std::make_shared<const Program::Contents>(std::move(contents)));
  if (abilities.is_loadable) try_loading(program, options, accelerators);
  return program;
}

}  // namespace

Program compile(const std::vector<MethodSource>& methods, const CompileOptions& options) {
  return run_pipeline(methods, driver::in_usual_spelling(options));
}

Program compile(const std::filesystem::path& path, const CompileOptions& options) {
  return compile(std::vector<MethodSource>{{"", path}}, options);
}

Program open_program(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data) {
  const Bytes file = os::map_file(path);
  return driver::is_executorchs(file) || driver::names_parts(path)
             ? compile(path, {.data = data})
             : host::open_program(file, to_utf8(path), data);
}

}  // namespace rushlight
