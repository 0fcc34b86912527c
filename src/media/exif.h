#pragma once

#include <string_view>

namespace rushlight::media {

inline bool is_jpeg(std::string_view file) { return file.starts_with("\xff\xd8"); }
inline bool is_png(std::string_view file) { return file.starts_with("\x89PNG"); }

/// EXIF's number from 1 to 8 for how a JPEG or a PNG is stored. It is 1, upright, unless the file says
/// otherwise.
int orientation_of(std::string_view file);

}  // namespace rushlight::media
