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
  return fmt::format("{}<details><summary>All the figures</summary><pre>{}</pre>{}</details>",
                     join(report.charts, "", [](const Chart& chart) { return chart.html(); }),
                     markup(report.summary),
                     join(report.tables, "", [](const Table& table) { return table.html(); }));
}

/// Markup, in which what stands between backticks is code.
std::string with_code(const std::string& text) {
  std::string html;
  bool is_code = false;
  for (const char letter : markup(text)) {
    is_code ^= letter == '`';
    html += letter != '`' ? std::string(1, letter) : is_code ? "<code>" : "</code>";
  }
  return html + (is_code ? "</code>" : "");
}

/// The reports come in the order of their urgency.
std::string verdict_of(const std::vector<const Report*>& reports) {
  std::string figures;
  std::vector<std::string> findings;
  for (const Report* report : reports) {
    for (const auto& [name, value] : report->figures)
      figures += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", markup(name), markup(value));
    for (const Finding& each : report->findings)
      findings.push_back(fmt::format("<li><b>{}</b><p>{}</p><p class=\"advice\">{}</p></li>\n",
                                     markup(each.cost), markup(each.cause), with_code(each.advice)));
  }
  findings.resize(std::min(findings.size(), kMostFindings));
  return fmt::format("<dl>{}</dl>\n", figures) +
         (findings.empty() ? "<p>Nothing stands out.</p>" : "<ol>" + join(findings, "") + "</ol>");
}

std::string page_of(const Program& program, size_t method, const std::string& name,
                    std::vector<const Report*> reports) {
  const plan::Plan& plan = program.contents().container.plan(method);
  std::string links;
  std::string sections;
  const auto add = [&](std::string_view title, const std::string& content) {
    links += fmt::format(R"(<a href="#{0}">{0}</a>)", title);
    sections += fmt::format("<section id=\"{0}\"><h2>{0}</h2>\n{1}</section>\n", title, content);
  };
  const Report summary = summarize(program);
  reports.push_back(&summary);
  add("Verdict", verdict_of(reports));
  for (const Report* report : reports) add(report->title, html_of(*report));
  const std::string arena = draw_arena(plan);
  add("Memory", arena.empty()
                    ? "<p>The method needs no arena.</p>"
                    : chart_memory(plan).html() +
                          "<details><summary>Each buffer</summary><p>Each box is a buffer in the arena, from "
                          "the step that first writes it to the last that reads it.</p>" +
                          arena + "</details>");
  add("Graph", is_stripped(plan)
                   ? "<p>The file was stripped of its graph.</p>"
                   : fmt::format(R"(<div id="tools"></div><div id="view" tabindex="0">{}</div>)",
                                 as_svg(Sketch(program, method, reports))));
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
