#include "debug/sketch.h"
#include "host/report.h"
#include "host/sizes.h"

namespace rushlight::debug {
namespace {

constexpr int kWidth = 1000;
constexpr int kHeight = 300;

struct LiveRange {
  uint32_t first;
  uint32_t last;
};

/// By buffer.
std::map<uint32_t, LiveRange> live_ranges(const plan::Plan& plan) {
  std::map<uint32_t, LiveRange> ranges;
  for (uint32_t step = 0; step < plan.steps()->size(); ++step) {
    const plan::Kernel* kernel = plan.steps()->Get(step)->action_as_Kernel();
    if (kernel == nullptr) continue;
    for (const auto* views : {kernel->inputs(), kernel->outputs()}) {
      for (const int32_t view : *views) {
        if (view >= 0 && format::buffer_of(plan, view).region() == plan::Region::Arena)
          ranges.try_emplace(plan.views()->Get(view)->buffer(), LiveRange{step}).first->second.last = step;
      }
    }
  }
  return ranges;
}

}  // namespace

Chart chart_memory(const plan::Plan& plan) {
  const host::Sizes sizes = host::Sizes::at_most(plan);
  std::vector<double> changes(plan.steps()->size() + 1);
  for (const auto& [index, live] : live_ranges(plan)) {
    const auto bytes = static_cast<double>(sizes[plan.buffers()->Get(index)->bytes()].value_or(0));
    changes[live.first] += bytes;
    changes[live.last + 1] -= bytes;
  }
  const bool is_large = plan.arena_bytes() >= 1'000'000;
  Chart chart{"Memory over the run",
              "The tensors that are alive at each step, without weights and scratch memory.",
              {},
              is_large ? "MB" : "kB"};
  double alive = 0;
  for (uint32_t step = 0; step < plan.steps()->size(); ++step) {
    alive += changes[step];
    if (plan.steps()->Get(step)->action_as_Kernel() != nullptr)
      chart.items.push_back({StepName(plan, step).place(), alive / (is_large ? 1e6 : 1e3),
                             host::bytes_text(static_cast<int64_t>(std::min(alive, 1e18)))});
  }
  if (const auto peak = std::ranges::max_element(chart.items, {}, &Chart::Item::value);
      peak != chart.items.end())
    chart.caption += fmt::format(" The peak is {}, in {}.", peak->text, peak->label);
  return chart;
}

std::string draw_arena(const plan::Plan& plan) {
  if (plan.arena_bytes() == 0) return {};
  const host::Sizes sizes = host::Sizes::at_most(plan);
  const double across = static_cast<double>(kWidth) / plan.steps()->size();
  const double up = kHeight / static_cast<double>(plan.arena_bytes());
  std::string boxes;
  for (const auto& [index, live] : live_ranges(plan)) {
    const plan::Buffer& buffer = *plan.buffers()->Get(index);
    const int64_t bytes = sizes[buffer.bytes()].value_or(0);
    const int origin = plan.steps()->Get(live.first)->origin();
    const double height = static_cast<double>(bytes) * up;
    boxes += fmt::format(
        R"svg(<rect x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}" fill="hsl({} 55% 62%)">)svg"
        "<title>{}, in steps {} to {}\n{}</title></rect>\n",
        live.first * across, kHeight - static_cast<double>(buffer.offset()) * up - height,
        (live.last - live.first + 1) * across, height, live.first * 47 % 360, host::bytes_text(bytes),
        live.first, live.last, origin >= 0 ? markup(describe(*plan.origins()->Get(origin))) : "");
  }
  return fmt::format(
      R"(<svg class="arena" viewBox="-80 -10 {0} {1}"><rect class="ground" width="{2}" height="{3}"/>{4})"
      R"(<g text-anchor="end"><text x="-6" y="8">{5}</text><text x="-6" y="{3}">0</text>)"
      R"(<text x="{2}" y="{6}">step {7}</text></g><text y="{6}">step 0</text></svg>)",
      kWidth + 90, kHeight + 34, kWidth, kHeight, boxes, host::bytes_text(plan.arena_bytes()), kHeight + 16,
      plan.steps()->size() - 1);
}

}  // namespace rushlight::debug
