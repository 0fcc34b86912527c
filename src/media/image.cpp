#include <algorithm>

#include "base/paths.h"
#include "base/throw.h"
#include "media/codecs.h"
#include "media/exif.h"
#include "os/files.h"

namespace rushlight {
namespace {

Image upright(Image stored, int orientation) {
  if (orientation == 1) return stored;
  const bool swaps_axes = orientation >= 5;
  const bool flips_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const int64_t height = swaps_axes ? stored.width() : stored.height();
  const int64_t width = swaps_axes ? stored.height() : stored.width();
  std::vector<uint8_t> pixels(stored.pixels().size());
  const uint8_t* from = stored.pixels().data();
  for (int64_t row = 0; row < stored.height(); ++row) {
    const int64_t y = flips_y ? stored.height() - 1 - row : row;
    for (int64_t column = 0; column < stored.width(); ++column, from += 3) {
      const int64_t x = flips_x ? stored.width() - 1 - column : column;
      std::copy_n(from, 3, &pixels[3 * (swaps_axes ? x * width + y : y * width + x)]);
    }
  }
  return {std::move(pixels), height, width};
}

}  // namespace

void media::check_image_size(int64_t height, int64_t width) {
  constexpr int64_t kLongestSide = 1 << 16;
  if (std::min(height, width) < 1 || std::max(height, width) > kLongestSide ||
      height * width > Image::kMostPixels)
    fail(ErrorKind::kInput,
         "the image is {} by {} pixels, and must have from 1 to {} in all, and at most {} on a side", width,
         height, Image::kMostPixels, kLongestSide);
}

Image::Image(std::vector<uint8_t> pixels, int64_t height, int64_t width, int64_t channels)
    : height_(height), width_(width) {
  media::check_image_size(height, width);
  if (channels < 1 || channels > 4)
    fail(ErrorKind::kInput, "an image has from 1 to 4 channels, and not {}", channels);
  if (std::ssize(pixels) != height * width * channels)
    fail(ErrorKind::kInput, "an image of {} by {} pixels and {} channels has {} bytes, and not {}", width,
         height, channels, height * width * channels, pixels.size());
  if (channels == 3) {
    pixels_ = std::move(pixels);
    return;
  }
  pixels_.resize(3 * height * width);
  const uint8_t* from = pixels.data();
  for (size_t i = 0; i < pixels_.size(); i += 3, from += channels) {
    const int alpha = channels % 2 == 0 ? from[channels - 1] : 255;
    for (size_t k = 0; k < 3; ++k)
      pixels_[i + k] = (from[channels > 2 ? k : 0] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
}

Image Image::decode(std::string_view file) {
  if (!media::is_jpeg(file) && !media::is_png(file))
    fail(ErrorKind::kInput, "the image is {}",
         file.empty() ? "empty" : "neither PNG nor JPEG; convert it to one of those");
  return upright(media::is_jpeg(file) ? media::decode_jpeg(file) : media::decode_png(file),
                 media::orientation_of(file));
}

Image Image::open(const std::filesystem::path& path) {
  const Bytes file = os::map_file(path);
  try {
    return decode(file.text());
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", to_utf8(path), error.what());
  }
}

}  // namespace rushlight
