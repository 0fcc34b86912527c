#include "media/sound.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/throw.h"
#include "media/codecs.h"

namespace rushlight {
namespace {

void check_channels(int64_t channels) {
  constexpr int64_t kMostChannels = 256;
  if (channels < 1 || channels > kMostChannels)
    fail(ErrorKind::kInput, "the sound has {} channels, and must have from 1 to {}", channels, kMostChannels);
}

Audio in_one_channel(Audio audio) {
  const auto read = [from = std::move(audio.read), channels = static_cast<size_t>(audio.channels),
                     all = std::vector<float>()](std::span<float> samples) mutable {
    constexpr size_t kMostFrames = 4096;
    // Some programs save floats on the scale of 32-bit integers.
    constexpr float kLoudest = 0x1p32;
    all.resize(std::min(samples.size(), kMostFrames) * channels);
    const size_t count = std::min(from(all), all.size()) / channels;
    double mixed_power = 0;
    double first_power = 0;
    for (size_t i = 0; i < count; ++i) {
      samples[i] = std::accumulate(&all[i * channels], &all[i * channels] + channels, 0.F) /
                   static_cast<float>(channels);
      if (!(std::abs(samples[i]) <= kLoudest))
        fail(ErrorKind::kInput, "the sound has a sample of {}, and they should lie from -1 to 1", samples[i]);
      mixed_power += std::pow(samples[i] * static_cast<float>(channels), 2);
      first_power += std::pow(all[i * channels], 2);
    }
    // A channel that was wired the wrong way round cancels the other.
    constexpr double kCancelled = 0.01;
    for (size_t i = 0; mixed_power < kCancelled * first_power && i < count; ++i)
      samples[i] = all[i * channels];
    return count;
  };
  return {read, audio.rate};
}

Audio for_model(Audio audio, int64_t rate) {
  constexpr int64_t kLeastRate = 1000;
  constexpr int64_t kMostRate = 768'000;
  if (audio.rate == 0) audio.rate = rate;
  if (!audio.read) fail(ErrorKind::kInput, "the sound has no function to read it");
  if (audio.rate < kLeastRate || audio.rate > kMostRate)
    fail(ErrorKind::kInput, "the sound has {} samples per second, and must have from {} to {}", audio.rate,
         kLeastRate, kMostRate);
  check_channels(audio.channels);
  audio = in_one_channel(std::move(audio));
  return audio.rate == rate ? std::move(audio) : media::resampled(std::move(audio), rate);
}

}  // namespace

Audio Audio::of(std::vector<float> samples, int64_t rate, int64_t channels) {
  check_channels(channels);
  if (std::ssize(samples) % channels != 0)
    fail(ErrorKind::kInput, "{} samples cannot be of {} channels", samples.size(), channels);
  const auto all = std::make_shared<const std::vector<float>>(std::move(samples));
  const auto read = [all, unread = std::span(*all)](std::span<float> out) mutable {
    const size_t count = std::min(out.size(), unread.size());
    std::ranges::copy(unread.first(count), out.begin());
    unread = unread.subspan(count);
    return count;
  };
  return {read, rate, channels, std::ssize(*all) / channels};
}

namespace media {

SoundWindow::SoundWindow(Audio audio, int64_t rate, int64_t size)
    : expected_seconds_(static_cast<double>(audio.length) /
                        static_cast<double>(audio.rate != 0 ? audio.rate : rate)),
      audio_(for_model(std::move(audio), rate)),
      size_(size) {}

std::span<const float> SoundWindow::samples() {
  size_t filled = samples_.size();
  // One more shows whether the window is the last.
  if (!has_ended_) samples_.resize(size_ + 1);
  try {
    while (!has_ended_ && filled < samples_.size()) {
      const size_t count = audio_.read(std::span(samples_).subspan(filled));
      has_ended_ = count == 0;
      filled += count;
    }
  } catch (...) {
    has_ended_ = true;
    failure_ = std::current_exception();
  }
  samples_.resize(filled);
  if (filled == 0 && failure_) std::rethrow_exception(failure_);
  return std::span(samples_).first(std::min(filled, size_));
}

void SoundWindow::advance(int64_t count) {
  samples_.erase(samples_.begin(), samples_.begin() + count);
  passed_ += count;
}

double power_of(std::span<const float> samples) {
  double total = 0;
  for (size_t i = 1; i < samples.size(); ++i) total += std::pow(samples[i] - samples[i - 1], 2);
  return total / static_cast<double>(samples.size());
}

std::optional<int64_t> onset_of(std::span<const float> samples, int64_t rate) {
  // The tenths of a second of a hiss differ by up to about a third, and those of a narrow one by more.
  constexpr double kLeastRise = 2;
  // That is what one bit in 16 has.
  constexpr double kLeastPower = 2e-9;
  // Frames overlap by half, so this is half a second.
  constexpr size_t kReach = 10;
  const size_t frame = rate / 10;
  std::vector<double> powers;
  for (size_t at = 0; at + frame <= samples.size(); at += frame / 2)
    powers.push_back(power_of(samples.subspan(at, frame)));
  for (size_t i = 0; i < powers.size(); ++i) {
    const size_t first = i - std::min(i, kReach);
    const size_t end = std::min(i + kReach + 1, powers.size());
    const auto is_far_below = [&](double power) {
      return powers[i] > std::max(kLeastRise * power, kLeastPower);
    };
    const bool rises = std::any_of(&powers[first], &powers[i], is_far_below);
    const bool falls = std::any_of(&powers[i], powers.data() + end, is_far_below);
    // A word may be cut off at either end.
    if ((rises && (falls || end == powers.size())) || (falls && first == 0)) return first * (frame / 2);
  }
  return std::nullopt;
}

}  // namespace media
}  // namespace rushlight
