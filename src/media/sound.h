#pragma once

#include <exception>
#include <optional>

#include "rushlight/media.h"

namespace rushlight::media {

/// A window that moves over some audio, in one channel and at a model's rate.
class SoundWindow {
 public:
  /// Throws if the audio's rate or channels are out of range.
  SoundWindow(Audio audio, int64_t rate, int64_t size);

  /// They fill the window unless the audio ends. A failure to read is thrown once all before it has been
  /// passed.
  std::span<const float> samples();
  /// Whether those are all that is left.
  bool is_last() const { return has_ended_ && samples_.size() <= size_; }
  void advance(int64_t count);

  int64_t rate() const { return audio_.rate; }
  int64_t size() const { return static_cast<int64_t>(size_); }
  /// The time of a sample of the window.
  double seconds_at(int64_t sample) const {
    return static_cast<double>(passed_ + sample) / static_cast<double>(rate());
  }
  /// Of all the audio, or 0.
  double expected_seconds() const { return expected_seconds_; }

 private:
  double expected_seconds_;
  Audio audio_;
  size_t size_;
  std::vector<float> samples_;
  int64_t passed_ = 0;
  bool has_ended_ = false;
  std::exception_ptr failure_;
};

/// The mean square of the differences between neighbours, in which hum and rumble count for little.
double power_of(std::span<const float> samples);

/// About where something first rises and falls again within a second, as each syllable does. Nothing does in
/// silence, a hiss or a hum.
std::optional<int64_t> onset_of(std::span<const float> samples, int64_t rate);

}  // namespace rushlight::media
