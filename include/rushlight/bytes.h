#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace rushlight {

/// Read-only bytes, and whatever keeps them alive: a mapped file, an allocation or nothing.
struct Bytes {
  std::span<const std::byte> span;
  std::shared_ptr<const void> owner;

  const std::byte* data() const { return span.data(); }
  size_t size() const { return span.size(); }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
  Bytes slice(size_t offset, size_t size) const { return {span.subspan(offset, size), owner}; }

  /// Takes over a vector or string.
  template <class Container>
  static Bytes holding(Container container) {
    auto owner = std::make_shared<const Container>(std::move(container));
    return {std::as_bytes(std::span(*owner)), owner};
  }
};

}  // namespace rushlight
