#include <soxr.h>

#include "base/throw.h"
#include "media/codecs.h"

namespace rushlight::media {
namespace {

class Resampler {
 public:
  Resampler(Audio from, int64_t rate) : from_(std::move(from)) {
    soxr_error_t error = nullptr;
    handle_.reset(soxr_create(static_cast<double>(from_.rate), static_cast<double>(rate), 1, &error, nullptr,
                              nullptr, nullptr));
    check(error);
  }

  size_t read(std::span<float> samples) {
    for (size_t taken = 0, given = 0;;) {
      if (unread_.empty() && !has_ended_) {
        unread_ = std::span(buffer_).first(from_.read(buffer_));
        has_ended_ = unread_.empty();
      }
      check(soxr_process(handle_.get(), has_ended_ ? nullptr : unread_.data(), unread_.size(), &taken,
                         samples.data(), samples.size(), &given));
      unread_ = unread_.subspan(taken);
      if (given > 0 || has_ended_) return given;
    }
  }

 private:
  static void check(soxr_error_t error) {
    if (error != nullptr) fail(ErrorKind::kFailure, "cannot resample: {}", error);
  }

  Audio from_;
  std::unique_ptr<soxr, void (*)(soxr_t)> handle_{nullptr, soxr_delete};
  std::vector<float> buffer_ = std::vector<float>(8192);
  std::span<float> unread_;
  bool has_ended_ = false;
};

}  // namespace

Audio resampled(Audio audio, int64_t rate) {
  const auto resampler = std::make_shared<Resampler>(std::move(audio), rate);
  return {[resampler](std::span<float> samples) { return resampler->read(samples); }, rate};
}

}  // namespace rushlight::media
