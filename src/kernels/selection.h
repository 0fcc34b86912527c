#pragma once

// A build for given models links only what those use. `RUSHLIGHT_SELECTED` then has the names of their
// kernels and of the functions in those, each between spaces. It is all decided at compile time, so
// microkernels may include this.

#include <array>
#include <string_view>

namespace rushlight::kernels {

/// Whether to leave out forms that only save time.
#ifdef __OPTIMIZE_SIZE__
inline constexpr bool kIsSmallBuild = true;
#else
inline constexpr bool kIsSmallBuild = false;
#endif

#ifdef RUSHLIGHT_SELECTED
inline constexpr std::string_view kSelected = RUSHLIGHT_SELECTED;
#else
inline constexpr std::string_view kSelected;
#endif

/// For the name of an elementwise function, a kind of pooling or a back end.
constexpr bool is_selected(std::string_view name) {
  for (size_t at = 0; (at = kSelected.find(name, at + 1)) != std::string_view::npos;) {
    if (kSelected[at - 1] == ' ' && kSelected[at + name.size()] == ' ') return true;
  }
  return kSelected.empty();
}

/// Whether any of these steps is.
template <class... Steps>
constexpr bool is_selected() {
  return (is_selected(Steps::kStep.name) || ...);
}

/// The entries of a table whose `name` is selected.
template <const auto& kTable>
constexpr auto selected_from() {
  constexpr size_t kCount = [] {
    size_t count = 0;
    for (const auto& entry : kTable) count += is_selected(entry.name) ? 1 : 0;
    return count;
  }();
  std::array<std::remove_cvref_t<decltype(kTable[0])>, kCount> entries{};
  for (size_t next = 0; const auto& entry : kTable) {
    if (is_selected(entry.name)) entries[next++] = entry;
  }
  return entries;
}

}  // namespace rushlight::kernels
