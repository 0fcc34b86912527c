#include "debug/sketch.h"

namespace rushlight::debug {
namespace {

/// Graphviz reads entities and backslashes even in quotes, and takes no very long string.
std::string quoted(std::initializer_list<std::string> lines) {
  constexpr size_t kLongest = 300;
  const auto escape = [](char32_t letter) -> std::string {
    if (letter == '"' || letter == '\\') return {'\\', static_cast<char>(letter)};
    return letter == '&' ? "&amp;" : "";
  };
  std::vector<std::string> kept;
  for (const std::string& line : lines) {
    if (!line.empty()) kept.push_back(escaped(printable(line.substr(0, kLongest)), escape));
  }
  return '"' + join(kept, "\\n") + '"';
}

void write_frame(const Sketch& sketch, const Sketch::Frame& frame, std::string& text) {
  const auto write_inner = [&](const Sketch::Frame& inner) {
    text +=
        fmt::format("subgraph cluster_{}_{} {{\nlabel={};\n", inner.begin, inner.end, quoted({inner.name}));
    write_frame(sketch, inner, text);
    text += "}\n";
  };
  frame.walk(write_inner, [&](size_t index) {
    const Sketch::Node& node = sketch.nodes[index];
    const Sketch::Place& place = sketch.places[node.place];
    text += fmt::format("n{} [label={}, tooltip={}, fillcolor=\"{}\"{}];\n", index,
                        quoted({node.name + ": " + node.op, node.module != frame.name ? node.module : "",
                                node.types, node.reason, node.figures()}),
                        quoted({place.name, node.source}), place.colour, node.diverges ? ", color=red" : "");
  });
}

}  // namespace

std::string as_dot(const Sketch& sketch) {
  std::string text =
      "digraph model {\n"
      "graph [fontname=\"sans-serif\", labeljust=l, style=rounded, color=gray];\n"
      "node [fontname=\"sans-serif\", fontsize=10, shape=box, style=\"rounded,filled\"];\n";
  write_frame(sketch, sketch.whole, text);
  for (size_t index = 0; index < sketch.nodes.size(); ++index) {
    for (const size_t input : sketch.nodes[index].inputs) text += fmt::format("n{} -> n{};\n", input, index);
  }
  return text + "}\n";
}

}  // namespace rushlight::debug
