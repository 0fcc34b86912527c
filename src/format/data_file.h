#pragma once

#include "base/status.h"

namespace rushlight::pte {
struct Data;
}

namespace rushlight::format {

/// What a `.ptd` file has at byte 8.
struct DataHeader {
  static constexpr size_t kPosition = 8;
  static constexpr char kIdentifier[] = "FT01";
  static constexpr std::array<char, 4> kMagic = {'F', 'H', '0', '1'};

  std::array<char, 4> magic = kMagic;
  uint32_t length = 40;
  uint64_t table_start = 0;
  uint64_t table_bytes = 0;
  uint64_t segments_start = 0;
  uint64_t segments_bytes = 0;
};

/// A checked view of ExecuTorch's file of named data, whose segments and names are all within it.
class DataFile {
 public:
  /// `file` must be aligned to `kAlignment`, and outlive this view.
  Status open(std::span<const std::byte> file);

  const pte::Data& table() const { return *table_; }
  std::span<const std::byte> segments() const { return segments_; }
  std::span<const std::byte> segment(uint32_t index) const;

 private:
  const pte::Data* table_ = nullptr;
  std::span<const std::byte> segments_;
};

}  // namespace rushlight::format
