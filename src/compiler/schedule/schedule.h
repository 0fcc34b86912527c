#pragma once

// A plan while it is being made: steps over views of buffers, with sizes still as expressions.

#include "format/plan_generated.h"
#include "io/arrays/array.h"
#include "ir/graph.h"

namespace rushlight::compiler {

using ir::List;

struct Buffer {
  plan::Region region;
  ir::Size bytes;
  /// Which input, output or heap slot. For a constant or state, its place in `weights` or `state`.
  int64_t index = 0;
  int64_t offset = 0;
  /// The first and last step that needs it.
  int64_t first_step = kInt64Max;
  int64_t last_step = -1;
};

struct View {
  int64_t buffer = -1;  ///< Or -1 for an optional operand that is left out.
  DType dtype = DType::kFloat32;
  ir::Shape shape;
  ir::Shape strides;
  ir::Size offset;

  bool operator==(const View&) const = default;
};

struct Step {
  plan::Action action;
  const steps::Definition* kernel = nullptr;
  List<View> inputs;  ///< For a branch, loop or read, its one number.
  List<View> outputs;
  ir::Attributes attributes;
  std::shared_ptr<const ir::Origin> origin;
  /// For a branch or loop, how many of the following steps are in each of its two parts.
  std::array<int64_t, 2> parts{};
  int64_t partition = -1;
  std::string custom_name;  ///< Of a user's kernel.
};

/// A value that is computed at compile time, with its axes in this order in memory.
struct Weight {
  ir::Value value;
  ir::Ints order;
};

struct Port {
  std::string name;
  View view;
  bool mutated = false;
  Affine affine{.scale = 0};
};

/// A label, and where its value lies after a step.
struct LabelLocation {
  ir::Label label;
  int64_t step;
  View view;
};

/// See `Sample` in format/plan.fbs.
struct Sample {
  io::Arrays inputs;
  io::Arrays outputs;
  List<float> limits;
};

struct Schedule {
  List<ir::Symbol> symbols;
  List<Buffer> buffers;
  List<Step> steps;
  List<Port> inputs;
  List<Port> outputs;
  List<Weight> weights;
  List<const ir::Node*> state;
  int64_t arena_bytes = 0;
  int64_t heap_slots = 0;
  int64_t state_bytes = 0;
  List<plan::InitialState> initial_state;
  std::string structure;
  List<ir::Note> float_calls;
  List<ir::Note> cpu_calls;
  List<ir::Partition> partitions;
  Bytes language;
  Bytes task;
  ir::Outline outline;
  List<LabelLocation> label_locations;
  List<Sample> samples;
};

/// The steps of a method, with its working memory planned. Weights and state have no offsets yet. With
/// `folds_all`, even a static value that bloats the file is a weight.
Schedule schedule_method(const ir::Graph& graph, bool folds_all = false);

/// Steps that compute each weight into an output. `sources` gets the constants that are its inputs.
Schedule schedule_weights(const ir::Graph& graph, const List<Weight>& weights,
                          List<const ir::Node*>& sources);

/// Drops all that names a part of the user's model, apart from its inputs, outputs and sizes.
void strip(Schedule& schedule);

/// Gives each working buffer a place in the arena, or a heap slot if its size has no useful bound.
void plan_memory(Schedule& schedule);

/// The flatbuffer. Its length does not depend on any offset.
Bytes write_plan(const Schedule& schedule);

}  // namespace rushlight::compiler
