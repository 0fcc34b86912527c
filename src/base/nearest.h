#pragma once

// For messages about a mistyped name, in the layers above the core.

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "base/letter_case.h"
#include "base/text.h"

namespace rushlight {

/// The fewest letters to add, drop, replace or swap with a neighbour.
inline size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  std::vector<size_t> last = costs;
  std::vector<size_t> before = costs;
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(last);
    last.swap(costs);
    costs[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      costs[j] = std::min({last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1), last[j] + 1, costs[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        costs[j] = std::min(costs[j], before[j - 2] + 1);
    }
  }
  return costs.back();
}

/// Each name with its distance, the nearest first. Only their starts count, which bounds the work.
template <class Names>
std::set<std::pair<size_t, std::string>> by_distance(std::string_view wanted, const Names& names) {
  constexpr size_t kLongest = 200;
  const std::string start = lower_case(wanted.substr(0, kLongest));
  std::set<std::pair<size_t, std::string>> ranked;
  for (const std::string_view name : std::set<std::string_view>(std::begin(names), std::end(names)))
    ranked.emplace(edit_distance(start, lower_case(name.substr(0, kLongest))), name);
  return ranked;
}

/// Up to three of the names, quoted.
template <class Names>
std::string nearest_names(std::string_view wanted, const Names& names) {
  std::vector<std::string> nearest;
  for (const auto& [distance, name] : by_distance(wanted, names)) {
    if (nearest.size() < 3) nearest.push_back("'" + name + "'");
  }
  return join(nearest);
}

/// A sentence to end a message with, or nothing if no name is near.
template <class Names>
std::string did_you_mean(std::string_view wanted, const Names& names) {
  const auto ranked = by_distance(wanted, names);
  const bool is_near = !ranked.empty() && ranked.begin()->first <= (wanted.size() + 1) / 3;
  return is_near ? ". Did you mean '" + ranked.begin()->second + "'?" : "";
}

/// What `name_of` gives for each item.
template <class Items, class NameOf>
std::vector<std::string> names_in(const Items& items, NameOf name_of) {
  std::vector<std::string> names;
  names.reserve(std::size(items));
  for (const auto& item : items) names.emplace_back(std::invoke(name_of, item));
  return names;
}

/// The message for a `kind` of thing, such as "format", that has none of these names.
inline std::string no_such(std::string_view kind, std::string_view wanted,
                           const std::vector<std::string>& names) {
  constexpr size_t kLongest = 200;
  return "there is no " + std::string(kind) + " '" + std::string(wanted.substr(0, kLongest)) +
         "'; choose from " + join(names) + did_you_mean(wanted, names);
}

}  // namespace rushlight
