#pragma once

#include "base/function_ref.h"
#include "debug/report.h"

namespace rushlight::debug {

/// A method's graph for drawing: its inputs, the model's own calls, and its outputs.
struct Sketch {
  struct Place {
    std::string name;
    std::string_view colour;
  };

  struct Node {
    std::string name;
    std::string op;
    std::string module;
    std::string source;
    /// Its results, their integers and its weights.
    std::string types;
    /// Why it is on the CPU, or in float.
    std::string reason;
    size_t place = 0;
    /// All are earlier nodes.
    std::vector<size_t> inputs;
    std::optional<double> milliseconds;
    std::optional<double> decibels;
    bool diverges = false;

    /// Its time and its error, if they were measured.
    std::string figures() const;
  };

  /// Nodes that follow each other in one module.
  struct Frame {
    std::string name;
    size_t begin = 0;
    size_t end = 0;
    std::vector<Frame> inner;

    /// Visits what lies directly in it, in order.
    void walk(FunctionRef<void(const Frame&)> on_frame, FunctionRef<void(size_t)> on_node) const;
  };

  /// The plan has an outline. The reports add their figures.
  Sketch(const Program& program, size_t method, std::span<const Report* const> reports);

  std::vector<Place> places;
  std::vector<Node> nodes;
  Frame whole;
  /// How many frames lie within each other at most.
  int depth = 0;
};

std::string as_svg(const Sketch& sketch);
std::string as_dot(const Sketch& sketch);

/// The arena as SVG: steps go across and addresses up, and each buffer is a box. It is empty if there is
/// none.
std::string draw_arena(const plan::Plan& plan);
/// How much of the arena is in use at each step.
Chart chart_memory(const plan::Plan& plan);

}  // namespace rushlight::debug
