#pragma once

// What the files of the native module share.

#include <nanobind/nanobind.h>

#include "rushlight/compiler.h"

namespace rushlight::python {

/// Makes our errors Python's, and lets Ctrl-C stop long work.
void bind_errors();
void bind_compiler(nanobind::module_& module);
void bind_debugging(nanobind::module_& module);
void bind_text(nanobind::module_& module);
void bind_tasks(nanobind::module_& module);
/// Adds what `rushlight.experimental` shows of the graph.
void bind_graph(nanobind::module_& module);
/// Adds `annotate`, which applies our rules to a graph of PyTorch's.
void bind_annotation(nanobind::module_& module);

/// Each is the text of a target, and a dict of more options.
std::vector<Target> read_targets(const nanobind::list& targets);

/// From a list of tuples: the method's name, its file, its state's names, and two samplers.
std::vector<MethodSource> read_sources(const nanobind::list& files);
/// From a `_compile.Options`.
CompileOptions read_options(nanobind::handle given);

/// From a `rushlight.Quantization`.
Quantization read_quantization(nanobind::handle quantization);

/// From None, a path, or a function that takes the float method. The object must outlive the result.
Calibration read_calibration(nanobind::handle calibration);

/// From a `rushlight.llm._language.Language`.
Language read_language(nanobind::handle given);

/// The pass for a `rushlight.experimental.Rewrite`, which must outlive it.
experimental::Pass make_pass(nanobind::handle rewrite);

inline ModelOptions model_options(int threads, int64_t loop_budget, int64_t memory_limit,
                                  const std::string& gpu, std::optional<uint64_t> seed = {}) {
  return {.threads = threads,
          .loop_budget = loop_budget,
          .delegates = builtin_delegates(),
          .memory_limit = memory_limit,
          .seed = seed,
          .gpu = gpu};
}

/// The caller includes nanobind's header for the type.
template <class T>
void read(nanobind::handle object, const char* name, T& field) {
  field = nanobind::cast<T>(object.attr(name));
}

}  // namespace rushlight::python
