#include <mpg123.h>

#include <array>

#include "media/codecs/sound_file.h"

namespace rushlight::media {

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
  audio.read = [file = std::move(file), decoder, per_second, position = int64_t{0},
                given = size_t{0}](std::span<float> samples) mutable {
    while (true) {
      size_t bytes = 0;
      int status = mpg123_read(decoder.get(), samples.data(), samples.size_bytes(), &bytes);
      given += bytes / sizeof(float);
      if (bytes > 0) return bytes / sizeof(float);
      // It is also done at the end of each of several joined files.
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
