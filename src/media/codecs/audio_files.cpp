#include <sndfile.h>

#include <algorithm>
#include <mutex>

#include "media/codecs.h"
#include "os/descriptor.h"

namespace rushlight {
namespace {

/// It keeps what the library reads from.
struct OpenFile {
  std::string name;
  std::optional<os::Descriptor> descriptor;
  Bytes bytes;
  sf_count_t position = 0;
  SF_INFO facts{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> handle{nullptr, sf_close};
  int64_t frames_read = 0;

  size_t read(std::span<float> samples) {
    // The library forgets an error at the next call.
    if (sf_error(handle.get()) == SF_ERR_NO_ERROR) {
      const sf_count_t frames =
          sf_readf_float(handle.get(), samples.data(), std::ssize(samples) / facts.channels);
      frames_read += frames;
      if (frames > 0 || sf_error(handle.get()) == SF_ERR_NO_ERROR) return frames * facts.channels;
    }
    fail(ErrorKind::kInput, "{} is damaged or cut off after {:.1f} seconds: {}", name,
         static_cast<double>(frames_read) / facts.samplerate, sf_strerror(handle.get()));
  }
};

OpenFile& file_of(void* pointer) { return *static_cast<OpenFile*>(pointer); }

sf_count_t size_of_bytes(void* file) { return static_cast<sf_count_t>(file_of(file).bytes.size()); }

sf_count_t seek_in_bytes(sf_count_t offset, int whence, void* file) {
  sf_count_t& position = file_of(file).position;
  const sf_count_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position : size_of_bytes(file);
  return position = from + std::clamp(offset, -from, size_of_bytes(file) - from);
}

sf_count_t read_bytes(void* out, sf_count_t count, void* file) {
  const sf_count_t start = file_of(file).position;
  count = seek_in_bytes(std::max<sf_count_t>(count, 0), SEEK_CUR, file) - start;
  std::copy_n(file_of(file).bytes.data() + start, count, static_cast<std::byte*>(out));
  return count;
}

Audio audio_of(const std::shared_ptr<OpenFile>& file) {
  // The library has one place for all errors of opening.
  static std::mutex opening;
  const std::lock_guard lock(opening);
  SF_VIRTUAL_IO in_memory{size_of_bytes, seek_in_bytes, read_bytes, nullptr,
                          [](void* own) { return file_of(own).position; }};
  file->handle.reset(
      file->descriptor ? sf_open_fd(os::duplicate(file->descriptor->number), SFM_READ, &file->facts, SF_TRUE)
                       : sf_open_virtual(&in_memory, SFM_READ, &file->facts, file.get()));
  if (!file->handle)
    fail(ErrorKind::kInput, "{} cannot be read as WAV, FLAC, Ogg or MP3: {}", file->name,
         sf_strerror(nullptr));
  const bool has_length = file->facts.seekable != 0 && file->facts.frames != SF_COUNT_MAX;
  return {[file](std::span<float> samples) { return file->read(samples); }, file->facts.samplerate,
          file->facts.channels, has_length ? file->facts.frames : 0};
}

}  // namespace

Audio Audio::open(const std::filesystem::path& path) {
  const auto file = std::make_shared<OpenFile>();
  file->name = to_utf8(path);
  const int number = file->descriptor.emplace(path, os::Access::kRead).number;
  const std::optional<os::FileFacts> facts = number < 0 ? std::nullopt : os::facts_of(number);
  if (!facts) os::fail_to("open", path);
  if (facts->type == std::filesystem::file_type::directory) os::fail_to("open", path, EISDIR);
  if (facts->type == std::filesystem::file_type::regular && facts->bytes == 0)
    fail(ErrorKind::kInput, "{} is empty", file->name);
  return audio_of(file);
}

Audio Audio::decode(Bytes file) {
  if (file.size() == 0) fail(ErrorKind::kInput, "the file of sound is empty");
  const auto open = std::make_shared<OpenFile>();
  open->name = "the file of sound";
  open->bytes = std::move(file);
  return audio_of(open);
}

}  // namespace rushlight
