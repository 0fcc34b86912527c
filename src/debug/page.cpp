#include "base/letter_case.h"
#include "base/paths.h"
#include "base/throw.h"
#include "debug/inspect.h"
#include "debug/page_generated.h"
#include "debug/sketch.h"
#include "os/files.h"

namespace rushlight::debug {
namespace {

bool is_stripped(const plan::Plan& plan) { return plan.origins()->size() == 0 && plan.steps()->size() > 0; }

std::string html_of(const Report& report) {
  return fmt::format("<pre>{}</pre>{}", markup(report.summary),
                     join(report.tables, "", [](const Table& table) { return table.html(); }));
}

std::string page_of(const Program& program, size_t method, const std::string& name,
                    const std::vector<const Report*>& reports) {
  const plan::Plan& plan = program.contents().container.plan(method);
  std::string links;
  std::string sections;
  const auto add = [&](std::string_view title, const std::string& content) {
    links += fmt::format(R"(<a href="#{0}">{0}</a>)", title);
    sections += fmt::format("<section id=\"{0}\"><h2>{0}</h2>\n{1}</section>\n", title, content);
  };
  add("Summary", html_of(summarize(program)));
  for (const Report* report : reports) add(report->title, html_of(*report));
  add("Graph", is_stripped(plan)
                   ? "<p>The file was stripped of its graph.</p>"
                   : fmt::format(R"(<div id="tools"></div><div id="view" tabindex="0">{}</div>)",
                                 as_svg(Sketch(program, method, reports))));
  const std::string arena = draw_arena(plan);
  add("Memory", arena.empty() ? "<p>The method needs no arena.</p>"
                              : "<p>Each box is a buffer in the arena, from the step that first writes it to "
                                "the last that reads it.</p>" +
                                    arena);
  const std::string title = markup(fmt::format("{}: {}", name, program.methods()[method].name));
  return fmt::format(
      R"(<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{0}</title>)"
      R"(<meta name="viewport" content="width=device-width">)"
      R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; )"
      R"(script-src 'unsafe-inline'"><style>{1}</style></head>)"
      "\n<body><header><h1>{0}</h1><nav>{2}</nav></header>\n{3}<script>{4}</script></body></html>\n",
      title, kPageStyle, links, sections, kPageScript);
}

}  // namespace

void write_pictures(const Program& program, const Options& options,
                    const std::vector<const Report*>& reports) {
  if (options.graph.empty() && options.html.empty()) return;
  const size_t method = host::find_method(program, options.method);
  if (!options.graph.empty()) {
    const bool is_dot = ending_of(options.graph) == ".dot";
    if (!is_dot && ending_of(options.graph) != ".svg")
      fail(ErrorKind::kInput, "a graph goes to a .svg or .dot file, and {} is neither",
           to_utf8(options.graph));
    if (is_stripped(program.contents().container.plan(method)))
      fail(ErrorKind::kInput, "the file was stripped of its graph; compile it again without stripping");
    const Sketch sketch(program, method, reports);
    os::write_file(options.graph, is_dot ? as_dot(sketch) : as_svg(sketch));
  }
  if (!options.html.empty()) os::write_file(options.html, page_of(program, method, options.name, reports));
}

}  // namespace rushlight::debug
