#include "debug/report.h"

namespace rushlight::debug {

std::string markup(std::string_view text) {
  return escaped(printable(text, true), [](char32_t letter) {
    const bool is_special = std::u32string_view(U"<>&\"'").find(letter) != std::string_view::npos;
    return is_special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string();
  });
}

std::string Table::text() const {
  constexpr size_t kWidest = 60;
  if (rows.empty()) return {};
  std::vector<std::vector<std::string>> lines{headings};
  lines.insert(lines.end(), rows.begin(),
               rows.begin() + static_cast<int64_t>(std::min(rows.size(), most_rows)));
  std::vector<size_t> widths(headings.size());
  for (std::vector<std::string>& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      line[i] = printable(line[i]);
      widths[i] = std::max(widths[i], std::min(line[i].size(), kWidest));
    }
  }
  std::string text = "\n" + title + "\n";
  for (const std::vector<std::string>& line : lines) {
    for (size_t i = 0; i < line.size(); ++i)
      text += fmt::format(fmt::runtime(i < number_count ? "  {:>{}}" : "  {:<{}}"), line[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  if (rows.size() > most_rows)
    text += fmt::format("  and {} more, which JSON and HTML have\n", rows.size() - most_rows);
  return text;
}

std::string Table::html() const {
  if (rows.empty()) return {};
  const auto line = [this](const std::vector<std::string>& cells, std::string_view tag) {
    std::string html = "<tr>";
    for (size_t i = 0; i < cells.size(); ++i)
      html +=
          fmt::format("<{0}{1}>{2}</{0}>", tag, i < number_count ? R"( class="n")" : "", markup(cells[i]));
    return html + "</tr>\n";
  };
  return fmt::format(
      R"(<h3>{}</h3><div class="table"><table><thead>{}</thead><tbody>{}</tbody></table></div>)",
      markup(title), line(headings, "th"), join(rows, "", [&](const auto& row) { return line(row, "td"); }));
}

}  // namespace rushlight::debug
