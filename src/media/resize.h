#pragma once

#include "rushlight/media.h"

namespace rushlight::media {

enum class Filter : uint8_t { kBilinear, kBicubic, kLanczos };

/// An axis is resized to `whole` pixels, of which `kept` are wanted from `first` on.
struct Extent {
  int64_t whole;
  int64_t first = 0;
  int64_t kept = whole;
};

/// It rounds as PyTorch does, when that resizes bytes with antialiasing.
Image resized(const Image& image, Extent rows, Extent columns, Filter filter);

}  // namespace rushlight::media
