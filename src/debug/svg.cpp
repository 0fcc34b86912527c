// One box to a row, in the order of the run, so a drawing of any size takes linear time and has no crossing
// boxes. An edge to the next row is straight, and any other goes down a lane on the left. The page's script
// moves the same elements when it folds a module, by the measures in the `data-` attributes.

#include <set>

#include "debug/sketch.h"

namespace rushlight::debug {
namespace {

constexpr int kBoxWidth = 760;
constexpr int kBoxHeight = 36;
constexpr int kGap = 12;
constexpr int kHeading = 20;
constexpr int kInset = 7;
constexpr int kLaneWidth = 7;
constexpr int kMostLanes = 40;
constexpr int kArrowIndent = 16;
constexpr size_t kLetters = 110;

constexpr std::string_view kStyle = R"svg(<style>
.graph text { font: 11px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #16202c; white-space: pre }
.graph .name { font-weight: bold }
.graph .faint { fill: #4d5968 }
.graph .figures { text-anchor: end }
.graph .box { stroke: #8793a3 }
.graph .diverges .box { stroke: #d11a2a; stroke-width: 3 }
.graph .heat { fill: #e8590c }
.graph .frame { fill: none; stroke: #b4bdc9 }
.graph .edge { fill: none; stroke: #5b6b80; marker-end: url(#head) }
.graph .folded { display: none }
</style><marker id="head" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6" orient="auto">
<path d="M0 0L6 3L0 6z" fill="#5b6b80"/></marker>)svg";

/// As markup.
std::string shortened(std::string_view text, size_t letters) {
  const std::string whole = printable(text);
  std::string_view rest = whole;
  for (size_t count = 0; count < letters && !rest.empty(); ++count) take_character(rest);
  return markup(whole.substr(0, whole.size() - rest.size())) + (rest.empty() ? "" : "…");
}

class Painter {
 public:
  explicit Painter(const Sketch& sketch) : sketch_(sketch), tops_(sketch.nodes.size()) {
    choose_lanes();
    left_ = kGap + lane_count_ * kLaneWidth + (sketch.depth + 1) * kInset;
    for (const Sketch::Node& node : sketch.nodes) all_milliseconds_ += node.milliseconds.value_or(0);
  }

  std::string paint() {
    paint_legend();
    const int start = y_;
    text_ += R"(<g class="inside">)";
    paint_inside(sketch_.whole, sketch_.depth);
    text_ += "</g>";
    paint_edges();
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" class="graph" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(data-start="{2}" data-left="{3}" data-box="{4}" data-gap="{5}" data-heading="{6}" data-indent="{7}">)"
        R"({8}<rect width="100%" height="100%" fill="white"/>{9}</svg>)"
        "\n",
        left_ + kBoxWidth + sketch_.depth * kInset + kGap, y_, start, left_, kBoxHeight, kGap, kHeading,
        kArrowIndent, kStyle, text_);
  }

 private:
  /// All edges from one node share a lane, which is free again after the last.
  void choose_lanes() {
    std::vector<size_t> last_use(sketch_.nodes.size());
    for (size_t index = 0; index < sketch_.nodes.size(); ++index) {
      for (const size_t input : sketch_.nodes[index].inputs) last_use[input] = index;
    }
    std::array<size_t, kMostLanes> busy_until{};
    for (size_t index = 0; index < last_use.size(); ++index) {
      auto* lane = std::ranges::find_if(busy_until, [&](size_t until) { return until <= index; });
      if (lane == busy_until.end()) lane = std::ranges::min_element(busy_until);
      lanes_.push_back(static_cast<int>(lane - busy_until.begin()));
      if (last_use[index] <= index + 1) continue;
      *lane = std::max(*lane, last_use[index]);
      lane_count_ = std::max(lane_count_, lanes_.back() + 1);
    }
  }

  void paint_legend() {
    constexpr size_t kMostShown = 12;
    std::set<size_t> used;
    for (const Sketch::Node& node : sketch_.nodes) used.insert(node.place);
    used.erase(used.upper_bound(kMostShown), used.end());
    for (int column = 0; const size_t place : used) {
      if (column > 0 && column % 3 == 0) y_ += kHeading;
      text_ +=
          fmt::format(R"svg(<g transform="translate({} {})"><rect class="box" width="12" height="12" )svg"
                      R"(fill="{}"/><text x="17" y="10">{}</text></g>)",
                      left_ + column++ % 3 * kBoxWidth / 3, y_, sketch_.places[place].colour,
                      shortened(sketch_.places[place].name, kLetters / 3 - 2));
    }
    y_ += kHeading + kGap;
  }

  void paint_box(std::string_view kind, const Sketch::Node& node) {
    const Sketch::Place& place = sketch_.places[node.place];
    const std::string figures = node.figures();
    const std::string name = shortened(node.name, kLetters / 2);
    const size_t room = kLetters - 2 - std::min(node.name.size(), kLetters / 2) - figures.size();
    const double share = all_milliseconds_ > 0 ? node.milliseconds.value_or(0) / all_milliseconds_ : 0;
    std::vector<std::string> lines{node.name,  node.op,    node.module, node.source,
                                   node.types, place.name, node.reason};
    std::erase(lines, "");
    text_ += fmt::format(
        R"svg(<g class="{}{}" transform="translate({} {})"><title>{}</title>)svg"
        R"(<rect class="box" width="{}" height="{}" rx="5" fill="{}"/>)"
        R"(<text x="8" y="15"><tspan class="name">{}</tspan> {}</text><text class="faint" x="8" y="29">{}</text>)",
        kind, node.diverges ? " diverges" : "", left_, y_, markup(join(lines, "\n")), kBoxWidth, kBoxHeight,
        place.colour, name, shortened(node.op + (node.module.empty() ? "" : " in " + node.module), room),
        shortened(node.types + (node.reason.empty() ? "" : "; " + node.reason), kLetters));
    if (!figures.empty())
      text_ += fmt::format(R"(<text class="figures" x="{}" y="15">{}</text>)"
                           R"(<rect class="heat" x="4" y="{}" width="{:.1f}" height="3"/>)",
                           kBoxWidth - 8, figures, kBoxHeight - 4, share * (kBoxWidth - 8));
    text_ += "</g>\n";
  }

  /// What stands for a module when it is folded.
  Sketch::Node folded(const Sketch::Frame& frame) const {
    Sketch::Node all{.name = "+ " + frame.name,
                     .op = fmt::format("{} calls", frame.end - frame.begin),
                     .place = sketch_.nodes[frame.begin].place};
    for (const Sketch::Node& node : std::span(sketch_.nodes).subspan(frame.begin, frame.end - frame.begin)) {
      if (node.milliseconds) all.milliseconds = all.milliseconds.value_or(0) + *node.milliseconds;
      if (node.decibels) all.decibels = std::min(all.decibels.value_or(*node.decibels), *node.decibels);
      all.diverges |= node.diverges;
      all.types = node.types.substr(0, node.types.find("; weights"));
      if (all.reason.empty() && !node.reason.empty()) {
        all.reason = node.name + " is " + node.reason;
        all.place = node.place;
      }
    }
    return all;
  }

  void paint_module(const Sketch::Frame& frame, int margin) {
    const int top = y_;
    text_ += fmt::format(R"(<g class="module" data-count="{}">)", frame.end - frame.begin);
    paint_box("folded", folded(frame));
    text_ += R"(<g class="inside">)";
    y_ += kHeading;
    paint_inside(frame, margin - 1);
    text_ += fmt::format(
        R"svg(</g><g class="border" transform="translate({} {})"><rect class="frame" x="{}" width="{}" )svg"
        R"(height="{}" rx="7"/><text class="faint" x="{}" y="14">{}</text></g></g>)",
        left_, top, -margin * kInset, kBoxWidth + 2 * margin * kInset, y_ - top - kGap / 2, 2 * kArrowIndent,
        shortened(frame.name, kLetters - 5));
    y_ += kGap / 2;
  }

  void paint_inside(const Sketch::Frame& frame, int margin) {
    frame.walk([&](const Sketch::Frame& inner) { paint_module(inner, margin); },
               [&](size_t index) {
                 tops_[index] = y_;
                 paint_box("call", sketch_.nodes[index]);
                 y_ += kBoxHeight + kGap;
               });
  }

  void paint_edges() {
    for (size_t to = 0; to < sketch_.nodes.size(); ++to) {
      for (const size_t from : sketch_.nodes[to].inputs) {
        const int lane = kGap + (lane_count_ - 1 - lanes_[from]) * kLaneWidth;
        const std::string path =
            to == from + 1
                ? fmt::format("M{} {}V{}", left_ + kArrowIndent, tops_[from] + kBoxHeight, tops_[to])
                : fmt::format("M{0} {1}H{2}V{3}H{0}", left_, tops_[from] + kBoxHeight - kGap, lane,
                              tops_[to] + kGap);
        text_ += fmt::format(R"(<path class="edge" data-way="{} {} {}" d="{}"/>)", from, to, lane, path);
      }
    }
  }

  const Sketch& sketch_;
  std::vector<int> tops_;
  std::vector<int> lanes_;
  int lane_count_ = 0;
  int left_ = 0;
  int y_ = kGap;
  double all_milliseconds_ = 0;
  std::string text_;
};

}  // namespace

std::string as_svg(const Sketch& sketch) { return Painter(sketch).paint(); }

}  // namespace rushlight::debug
