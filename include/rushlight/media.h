#pragma once

// Sound and pictures, for `rushlight/tasks.h`. Reading files and resampling need a build with
// RUSHLIGHT_CODECS.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "rushlight/bytes.h"

namespace rushlight {

/// Sound that is read a piece at a time, so it may have any length or still be on its way.
struct Audio {
  /// Fills the start of the span with samples from -1 to 1, for each channel in turn, and returns how many.
  /// That is a multiple of `channels`, and 0 only at the end.
  std::function<size_t(std::span<float>)> read;
  /// Per second. 0 means the model's own.
  int64_t rate = 0;
  int64_t channels = 1;
  /// The samples of one channel, or 0 if that is not known.
  int64_t length = 0;

  /// A WAV, FLAC, Ogg or MP3 file, or its content.
  static Audio open(const std::filesystem::path& path);
  static Audio decode(Bytes file);
  static Audio of(std::vector<float> samples, int64_t rate = 0, int64_t channels = 1);
};

/// Rows of red, green and blue bytes. What is transparent lies on white.
class Image {
 public:
  static constexpr int64_t kMostPixels = 1 << 26;

  /// The channels are grey, grey and alpha, RGB or RGBA.
  Image(std::vector<uint8_t> pixels, int64_t height, int64_t width, int64_t channels = 3);

  /// A PNG or JPEG file, or its content. It is turned upright as its EXIF says.
  static Image open(const std::filesystem::path& path);
  static Image decode(std::string_view file);

  int64_t height() const { return height_; }
  int64_t width() const { return width_; }
  const std::vector<uint8_t>& pixels() const { return pixels_; }

 private:
  std::vector<uint8_t> pixels_;
  int64_t height_;
  int64_t width_;
};

}  // namespace rushlight
