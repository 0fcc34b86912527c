#pragma once

#include <algorithm>
#include <vector>

#include "base/throw.h"

namespace rushlight::ir {

/// `position` among `count` items, where a negative one counts from the end.
inline int64_t wrap_position(int64_t position, int64_t count) {
  if (position < -count || position >= count)
    malformed("position {} is out of range for {} items", position, count);
  return position < 0 ? position + count : position;
}

/// A vector that indexes as Python does. Positions come from models, so each one is checked.
template <class T>
class List : public std::vector<T> {
  using Base = std::vector<T>;

 public:
  using Base::Base;

  int64_t size() const { return static_cast<int64_t>(Base::size()); }
  T& operator[](int64_t position) { return Base::operator[](wrap_position(position, size())); }
  const T& operator[](int64_t position) const { return Base::operator[](wrap_position(position, size())); }
  bool contains(const T& item) const { return std::find(this->begin(), this->end(), item) != this->end(); }

  /// The position of the first such item, or `size()` if there is none.
  int64_t index_of(const T& item) const {
    return std::find(this->begin(), this->end(), item) - this->begin();
  }

  /// Python's `[:end]` and `[begin:]`.
  List before(int64_t end) const { return List(this->begin(), this->begin() + boundary(end)); }
  List from(int64_t begin) const { return List(this->begin() + boundary(begin), this->end()); }

  List with(int64_t position, T item) const {
    List changed = *this;
    changed[position] = std::move(item);
    return changed;
  }

  /// The list in which `items` stand for the one at `position`.
  List replacing(int64_t position, const List& items) const {
    position = wrap_position(position, size());
    return before(position) + items + from(position + 1);
  }
  List without(int64_t position) const { return replacing(position, {}); }

  /// NumPy's `take`: the items at these positions.
  List take(const std::vector<int64_t>& positions) const {
    List taken;
    for (const int64_t position : positions) taken.push_back((*this)[position]);
    return taken;
  }

  template <class F>
  List filter(F keep) const {
    List kept = *this;
    std::erase_if(kept, [&](const T& item) { return !keep(item); });
    return kept;
  }

  template <class F>
  auto map(F function) const {
    List<std::decay_t<decltype(function(this->front()))>> results;
    results.reserve(size());
    for (const T& item : *this) results.push_back(function(item));
    return results;
  }

  friend List operator+(List a, const List& b) {
    a.insert(a.end(), b.begin(), b.end());
    return a;
  }

 private:
  int64_t boundary(int64_t position) const {
    return std::clamp<int64_t>(position < 0 ? position + size() : position, 0, size());
  }
};

using Ints = List<int64_t>;

inline Ints range(int64_t begin, int64_t end) {
  Ints numbers;
  while (begin < end) numbers.push_back(begin++);
  return numbers;
}

}  // namespace rushlight::ir
