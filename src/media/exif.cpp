#include "media/exif.h"

#include <cstdint>

namespace rushlight::media {
namespace {

/// Bytes beyond the end count as zeros.
uint64_t number_at(std::string_view bytes, uint64_t at, uint64_t size, bool is_big_endian = true) {
  uint64_t number = 0;
  for (uint64_t i = 0; i < size; ++i) {
    const uint64_t place = at + (is_big_endian ? i : size - 1 - i);
    number = number << 8 | (place < bytes.size() ? static_cast<uint8_t>(bytes[place]) : 0);
  }
  return number;
}

std::string_view exif_of_jpeg(std::string_view file) {
  constexpr std::string_view kName("Exif\0\0", 6);
  constexpr uint64_t kExifMarker = 0xffe1;
  constexpr uint64_t kScanMarker = 0xffda;
  for (uint64_t at = 2;
       at + 4 < file.size() && file[at] == '\xff' && number_at(file, at, 2) != kScanMarker;) {
    const std::string_view content = file.substr(at + 4, number_at(file, at + 2, 2) - 2);
    if (number_at(file, at, 2) == kExifMarker && content.starts_with(kName))
      return content.substr(kName.size());
    // A marker may follow any number of bytes that only fill.
    at += file[at + 1] == '\xff' ? 1 : 4 + content.size();
  }
  return {};
}

/// A chunk has a length, a name, its content and a checksum.
std::string_view exif_of_png(std::string_view file) {
  for (uint64_t at = 8; at + 8 < file.size(); at += 12 + number_at(file, at, 4)) {
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, number_at(file, at, 4));
  }
  return {};
}

}  // namespace

int orientation_of(std::string_view file) {
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kEntryBytes = 12;
  const std::string_view tiff = is_jpeg(file) ? exif_of_jpeg(file) : exif_of_png(file);
  const auto number = [&](uint64_t at, uint64_t size) {
    return number_at(tiff, at, size, tiff.starts_with("MM"));
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    const uint64_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && 1 <= value && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

}  // namespace rushlight::media
