#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

namespace rushlight {

/// Tells contents apart that differ by accident. Files hold these, so the function never changes.
class Fingerprint {
 public:
  void add(uint64_t word) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    hash_ = (hash_ ^ word) * kGoldenRatio;
    hash_ ^= hash_ >> 29;
  }

  void add(std::span<const std::byte> bytes) {
    add(bytes.size());
    uint64_t word = 0;
    for (; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
      std::memcpy(&word, bytes.data(), sizeof word);
      add(word);
    }
    for (const std::byte rest : bytes) add(static_cast<uint64_t>(rest));
  }

  /// Never 0.
  uint64_t value() const { return std::max<uint64_t>(hash_, 1); }

  static uint64_t of(std::span<const std::byte> bytes) {
    Fingerprint print;
    print.add(bytes);
    return print.value();
  }

 private:
  uint64_t hash_ = 0;
};

}  // namespace rushlight
