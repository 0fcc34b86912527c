#pragma once

// What the libraries for sound and pictures do for us. `codecs/` has it, and `no_codecs/` refuses all of it.
// Both also define `Audio::open` and `Audio::decode`.

#include "rushlight/media.h"

namespace rushlight::media {

/// For one channel.
Audio resampled(Audio audio, int64_t rate);

/// Throws if it is empty or too large.
void check_image_size(int64_t height, int64_t width);

/// As they are stored.
Image decode_jpeg(std::string_view file);
Image decode_png(std::string_view file);

}  // namespace rushlight::media
