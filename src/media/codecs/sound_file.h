#pragma once

#include <optional>

#include "media/codecs.h"
#include "os/descriptor.h"

namespace rushlight::media {

/// The bytes of a file, which are read as they are needed: from its descriptor, or else from memory.
struct SoundFile {
  std::string name;
  std::optional<os::Descriptor> descriptor;
  Bytes bytes;
  /// Negative for a pipe.
  int64_t size = -1;

  /// Returns how many there were. It is not for a pipe.
  int64_t read_at(int64_t offset, std::span<std::byte> out) const {
    out = out.first(std::clamp<int64_t>(size - offset, 0, std::ssize(out)));
    if (descriptor) return os::read_at(descriptor->number, offset, out) ? std::ssize(out) : 0;
    if (!out.empty()) std::copy_n(bytes.data() + offset, out.size(), out.begin());
    return std::ssize(out);
  }

  [[noreturn]] void fail_after(double seconds, std::string_view why) const {
    fail(ErrorKind::kInput, "{} is damaged or cut off after {:.1f} seconds: {}", name, seconds, why);
  }
};

/// Reads all of an MP3 file, at the rate and with the channels that `audio` has. libsndfile would stop at the
/// length that it expects, which is a guess, or that of the first of several joined files.
Audio read_mp3(std::shared_ptr<const SoundFile> file, Audio audio);

}  // namespace rushlight::media
