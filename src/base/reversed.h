#pragma once

#include <iterator>

namespace rushlight {

/// For a loop from the last item to the first. Clang 14 cannot compile `std::views::reverse` with GCC's
/// library.
template <class Items>
auto reversed(Items& items) {
  struct Range {
    Items& items;

    auto begin() const { return std::make_reverse_iterator(items.end()); }
    auto end() const { return std::make_reverse_iterator(items.begin()); }
  };
  return Range{items};
}

}  // namespace rushlight
