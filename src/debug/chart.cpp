// Charts are plain elements and not SVG, so that their text keeps its size at any width.

#include <cmath>

#include "debug/report.h"

namespace rushlight::debug {
namespace {

using Item = Chart::Item;

double percent_of(double value, double most) {
  return most > 0 ? std::clamp(100 * value / most, 0.0, 100.0) : 0;
}

std::string bars(const std::vector<Item>& items, double most) {
  return R"(<div class="bars">)" +
         join(
             items, "\n",
             [most](const Item& item) {
               return fmt::format(
                   R"(<span class="label">{}</span><span class="track"><span class="bar" style="width:{:.1f}%">)"
                   R"(<span style="width:{:.1f}%"></span></span></span><span class="n">{}</span>)",
                   markup(item.label), percent_of(item.value, most),
                   percent_of(item.part.value_or(item.value), item.value), markup(item.text));
             }) +
         "</div>";
}

/// The next of 1, 2, 3, 4, 6 or 8 times a power of ten, all of which halve well.
double rounded_up(double value) {
  const double power = std::pow(10, std::floor(std::log10(std::max(value, 1e-9))));
  for (const double step : {1, 2, 3, 4, 6, 8}) {
    if (step * power >= value) return step * power;
  }
  return 10 * power;
}

/// Where there are too many, each stands for the worst of its neighbours.
std::string columns(const Chart& chart, double most) {
  constexpr size_t kMostColumns = 240;
  const std::span<const Item> items = chart.items;
  const size_t group = (items.size() + kMostColumns - 1) / kMostColumns;
  const double top = rounded_up(std::max(most, chart.floor.value_or(0)));
  std::string drawn;
  for (size_t first = 0; first < items.size(); first += group) {
    const auto some = items.subspan(first, std::min(group, items.size() - first));
    const Item& item = *std::ranges::max_element(
        some, {}, [&](const Item& each) { return chart.floor ? -each.value : each.value; });
    drawn += fmt::format(R"(<span{} style="height:{:.1f}%" title="{}: {}"></span>)",
                         chart.floor && item.value < *chart.floor ? R"( class="low")" : "",
                         percent_of(item.value, top), markup(item.label), markup(item.text));
  }
  if (chart.floor) drawn += fmt::format(R"(<hr style="bottom:{:.1f}%">)", percent_of(*chart.floor, top));
  return fmt::format(
      R"(<div class="plot"><div class="axis"><span>{:g} {}</span><span>{:g}</span><span>0</span></div>)"
      R"(<div class="columns">{}</div><div class="ends"><span>{}</span><span>{}</span></div></div>)",
      top, chart.unit, top / 2, drawn, markup(items.front().label), markup(items.back().label));
}

}  // namespace

std::string Chart::html() const {
  if (items.empty()) return {};
  const double most = std::ranges::max_element(items, {}, &Item::value)->value;
  return fmt::format("<figure><h3>{}</h3>{}<figcaption>{}</figcaption></figure>\n", markup(title),
                     unit.empty() ? bars(items, most) : columns(*this, most), markup(caption));
}

}  // namespace rushlight::debug
