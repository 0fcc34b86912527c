#include <mpg123.h>

#include <array>

#include "media/codecs/sound_file.h"

namespace rushlight::media {
namespace {

/// In samples of each channel.
constexpr int64_t kShortestFrame = 384;

/// Whether what lies between two frames is sound that was damaged. The decoder would pass over it.
bool is_lost(const SoundFile& file, int64_t start, int64_t end) {
  // Radio streams have their titles there.
  constexpr int64_t kMostHarmless = 2048;
  if (end - start <= kMostHarmless) return false;
  std::array<char, 3> mark{};
  file.read_at(start, std::as_writable_bytes(std::span(mark)));
  const std::string_view kind(mark.data(), mark.size());
  return kind != "ID3" && kind != "TAG" && kind != "APE" && kind != "LYR";
}

}  // namespace

Audio read_mp3(std::shared_ptr<const SoundFile> file, Audio audio) {
  const std::shared_ptr<mpg123_handle> decoder(mpg123_new(nullptr, nullptr), mpg123_delete);
  if (!decoder ||
      mpg123_param(decoder.get(), MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_SKIP_ID3V2, 0) != MPG123_OK ||
      mpg123_param(decoder.get(), MPG123_RESYNC_LIMIT, -1, 0) != MPG123_OK ||
      mpg123_format_none(decoder.get()) != MPG123_OK ||
      mpg123_format(decoder.get(), audio.rate, static_cast<int>(audio.channels), MPG123_ENC_FLOAT_32) !=
          MPG123_OK ||
      mpg123_open_feed(decoder.get()) != MPG123_OK)
    file->fail_after(0, mpg123_strerror(decoder.get()));
  const auto per_second = static_cast<double>(audio.rate * audio.channels);
  audio.read = [file = std::move(file), decoder, per_second, position = int64_t{0}, frame_end = int64_t{0},
                most = kShortestFrame * audio.channels, given = size_t{0}](std::span<float> samples) mutable {
    // So no frame passes unseen.
    samples = samples.first(std::min<size_t>(samples.size(), most));
    while (true) {
      size_t bytes = 0;
      int status = mpg123_read(decoder.get(), samples.data(), samples.size_bytes(), &bytes);
      if (mpg123_frameinfo frame{}; bytes > 0 && mpg123_info(decoder.get(), &frame) == MPG123_OK) {
        const int64_t start = mpg123_framepos(decoder.get());
        // Each of several joined files may start with two frames that give no samples.
        if (frame_end > 0 && is_lost(*file, frame_end, start - 2 * int64_t{frame.framesize}))
          file->fail_after(static_cast<double>(given) / per_second,
                           "a part is lost there, so the times after it would be too early");
        frame_end = start + frame.framesize;
        given += bytes / sizeof(float);
        return bytes / sizeof(float);
      }
      // It is also done at the end of each of several joined files.
      if (status == MPG123_DONE) frame_end = 0;
      if (status == MPG123_NEED_MORE || status == MPG123_DONE) {
        std::array<std::byte, 16384> piece;
        const int64_t count = file->read_at(position, piece);
        if (count == 0) return size_t{0};
        position += count;
        status = mpg123_feed(decoder.get(), reinterpret_cast<const uint8_t*>(piece.data()), count);
      }
      if (status != MPG123_OK && status != MPG123_NEW_FORMAT)
        file->fail_after(static_cast<double>(given) / per_second, mpg123_strerror(decoder.get()));
    }
  };
  return audio;
}

}  // namespace rushlight::media
