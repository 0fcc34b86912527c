#include <sndfile.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "media/codecs/sound_file.h"

namespace rushlight {
namespace {

using media::SoundFile;

/// libsndfile, on what a file has from `start` to `end`.
class Reader {
 public:
  /// With `raw`, those bytes are bare samples of that format.
  Reader(std::shared_ptr<const SoundFile> file, int64_t start, int64_t end, SF_INFO raw = {})
      : file_(std::move(file)), start_(start), end_(end), facts_(raw) {
    // The library has one place for all errors of opening.
    static std::mutex opening;
    const std::lock_guard lock(opening);
    SF_VIRTUAL_IO access{[](void* own) { return self(own).size(); }, seek, read_bytes, nullptr,
                         [](void* own) { return self(own).position_; }};
    handle_.reset(
        is_pipe() ? sf_open_fd(os::duplicate(file_->descriptor.value().number), SFM_READ, &facts_, SF_TRUE)
                  : sf_open_virtual(&access, SFM_READ, &facts_, this));
    if (!handle_)
      fail(ErrorKind::kInput, "{} cannot be read as WAV, FLAC, Ogg or MP3: {}{}", file_->name,
           sf_strerror(nullptr),
           is_pipe() ? " Not all of those can come through a pipe, so try it as a file." : "");
  }

  const SF_INFO& facts() const { return facts_; }
  bool is_pipe() const { return file_->size < 0; }
  bool is(int format) const { return (facts_.format & SF_FORMAT_TYPEMASK) == format; }
  int64_t position() const { return position_; }

  size_t read(std::span<float> samples) {
    // The library forgets an error at the next call.
    if (sf_error(handle_.get()) == SF_ERR_NO_ERROR) {
      const sf_count_t frames =
          sf_readf_float(handle_.get(), samples.data(), std::ssize(samples) / facts_.channels);
      frames_read_ += frames;
      if (frames > 0) return frames * facts_.channels;
      if (sf_error(handle_.get()) == SF_ERR_NO_ERROR) {
        expect_all_read();
        return 0;
      }
    }
    file_->fail_after(seconds(), sf_strerror(handle_.get()));
  }

 private:
  static Reader& self(void* pointer) { return *static_cast<Reader*>(pointer); }

  static sf_count_t seek(sf_count_t offset, int whence, void* pointer) {
    Reader& own = self(pointer);
    const sf_count_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? own.position_ : own.size();
    return own.position_ = from + std::clamp(offset, -from, own.size() - from);
  }

  static sf_count_t read_bytes(void* out, sf_count_t count, void* pointer) {
    Reader& own = self(pointer);
    count = std::clamp<sf_count_t>(count, 0, own.size() - own.position_);
    count = own.file_->read_at(own.start_ + own.position_,
                               {static_cast<std::byte*>(out), static_cast<size_t>(count)});
    own.position_ += count;
    return count;
  }

  sf_count_t size() const { return end_ - start_; }
  double seconds() const { return static_cast<double>(frames_read_) / facts_.samplerate; }

  std::string log() const {
    std::string text(1 << 14, '\0');
    sf_command(handle_.get(), SFC_GET_LOG_INFO, text.data(), static_cast<int>(text.size()));
    return text;
  }

  void expect_all_read() const {
    constexpr int64_t kRoomForTags = 16384;
    // The library passes over the lost pages of an Ogg file, and only logs that.
    if (is(SF_FORMAT_OGG) && log().find("reports a hole") != std::string::npos)
      fail(ErrorKind::kInput,
           "{} is damaged: a part within it is lost, so the times after that are too early", file_->name);
    if (is_pipe() && (frames_read_ == 0 || is(SF_FORMAT_MPEG) || is(SF_FORMAT_OGG)))
      expect_end(is(SF_FORMAT_OGG) ? 0 : kRoomForTags);
  }

  void expect_end(int64_t most_left) const {
    std::array<char, 4096> piece;
    for (int64_t left = 0, count = 0; (count = os::read_some(file_->descriptor.value().number, piece)) > 0;) {
      left += count;
      if (left > most_left)
        file_->fail_after(seconds(), "more comes than its header says, so try it as a file");
    }
  }

  std::shared_ptr<const SoundFile> file_;
  int64_t start_;
  int64_t end_;
  sf_count_t position_ = 0;
  SF_INFO facts_;
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> handle_{nullptr, sf_close};
  int64_t frames_read_ = 0;
};

/// Where the next stream of an Ogg file begins, or the file ends.
int64_t end_of_stream(const SoundFile& file, int64_t start) {
  constexpr std::string_view kFirstPage("OggS\0\2", 6);
  std::array<char, 4096> piece;
  for (int64_t at = start + 1; at < file.size; at += std::ssize(piece) - std::ssize(kFirstPage)) {
    const size_t count = file.read_at(at, std::as_writable_bytes(std::span(piece)));
    const size_t found = std::string_view(piece.data(), count).find(kFirstPage);
    if (found != std::string_view::npos) return at + static_cast<int64_t>(found);
  }
  return file.size;
}

/// Joined files and recordings of the radio have one stream after another. The library would read only the
/// first.
Audio read_ogg(const std::shared_ptr<const SoundFile>& file) {
  int64_t end = end_of_stream(*file, 0);
  auto reader = std::make_shared<Reader>(file, 0, end);
  const SF_INFO first = reader->facts();
  const auto read = [file, reader, first, end](std::span<float> samples) mutable {
    size_t count = 0;
    while ((count = reader->read(samples)) == 0 && end < file->size) {
      const int64_t start = std::exchange(end, end_of_stream(*file, end));
      reader = std::make_shared<Reader>(file, start, end);
      if (reader->facts().samplerate != first.samplerate || reader->facts().channels != first.channels)
        fail(ErrorKind::kInput, "{} joins recordings that differ in rate or channels; give them one by one",
             file->name);
    }
    return count;
  };
  return {read, first.samplerate, first.channels,
          end == file->size && first.frames != SF_COUNT_MAX ? first.frames : 0};
}

Audio audio_of(const std::shared_ptr<const SoundFile>& file) {
  auto reader = std::make_shared<Reader>(file, 0, file->size);
  if (reader->is(SF_FORMAT_OGG) && !reader->is_pipe()) return read_ogg(file);
  // A recorder that is cut off leaves a header which counts no samples.
  if (SF_INFO raw = reader->facts();
      raw.frames == 0 && !reader->is_pipe() && (reader->is(SF_FORMAT_WAV) || reader->is(SF_FORMAT_WAVEX))) {
    raw.format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | (raw.format & SF_FORMAT_SUBMASK);
    if (reader->position() < file->size)
      reader = std::make_shared<Reader>(file, reader->position(), file->size, raw);
  }
  const SF_INFO& facts = reader->facts();
  Audio audio{[reader](std::span<float> samples) { return reader->read(samples); }, facts.samplerate,
              facts.channels, facts.seekable != 0 && facts.frames != SF_COUNT_MAX ? facts.frames : 0};
  if (reader->is(SF_FORMAT_MPEG) && !reader->is_pipe()) return media::read_mp3(file, std::move(audio));
  return audio;
}

}  // namespace

Audio Audio::open(const std::filesystem::path& path) {
  const auto file = std::make_shared<SoundFile>();
  file->name = to_utf8(path);
  const int number = file->descriptor.emplace(path, os::Access::kRead).number;
  const std::optional<os::FileFacts> facts = number < 0 ? std::nullopt : os::facts_of(number);
  if (!facts) os::fail_to("open", path);
  if (facts->type == std::filesystem::file_type::directory) os::fail_to("open", path, EISDIR);
  if (facts->type == std::filesystem::file_type::regular) file->size = facts->bytes;
  if (file->size == 0) fail(ErrorKind::kInput, "{} is empty", file->name);
  return audio_of(file);
}

Audio Audio::decode(Bytes file) {
  if (file.size() == 0) fail(ErrorKind::kInput, "the file of sound is empty");
  const auto open = std::make_shared<SoundFile>();
  open->name = "the file of sound";
  open->size = static_cast<int64_t>(file.size());
  open->bytes = std::move(file);
  return audio_of(open);
}

}  // namespace rushlight
