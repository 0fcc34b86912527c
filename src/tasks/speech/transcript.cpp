#include <cmath>

#include "base/json.h"
#include "base/nearest.h"
#include "tasks/speech/recogniser.h"

namespace rushlight {

struct Transcript::State {
  void hear();

  std::shared_ptr<const tasks::Recogniser> recogniser;
  Transcription options;
  media::SoundWindow window;
  std::vector<Segment> segments;
  std::string text;
  bool has_ended = false;
};

namespace {

std::string_view trimmed(std::string_view text) { return text::trim_front(text::trim_back(text)); }

/// Some programs keep floats on the scale of their integers. Only those are copied, into `scaled`.
std::span<const float> at_usual_level(std::span<const float> samples, std::vector<float>& scaled) {
  constexpr float kLoudest = 4;
  float peak = 0;
  for (const float sample : samples) peak = std::max(peak, std::abs(sample));
  if (peak <= kLoudest) return samples;
  for (const float sample : samples) scaled.push_back(sample / peak);
  return scaled;
}

std::string clock_time(double seconds, char point) {
  const int64_t all = std::llround(1000 * seconds);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", all / 3'600'000, all / 60'000 % 60, all / 1000 % 60, point,
                     all % 1000);
}

/// A cue is one line, in which nothing can pass for the format's own marks.
std::string subtitles(const std::vector<Transcript::Segment>& segments, bool is_vtt) {
  const char point = is_vtt ? '.' : ',';
  std::string all = is_vtt ? "WEBVTT\n\n" : "";
  for (int64_t number = 0; const Transcript::Segment& segment : segments) {
    const std::string line = escaped(segment.text, [&](char32_t letter) -> std::string {
      if (letter < ' ') return " ";
      if (letter == '&' && is_vtt) return "&amp;";
      if (letter == '<') return is_vtt ? "&lt;" : "\u2039";
      return letter != '>' ? "" : is_vtt ? "&gt;" : "\u203a";
    });
    all += fmt::format("{}{} --> {}\n{}\n\n", is_vtt ? "" : fmt::format("{}\n", ++number),
                       clock_time(segment.start, point), clock_time(segment.end, point), line);
  }
  return all;
}

}  // namespace

Transcript tasks::start_transcript(std::shared_ptr<const Recogniser> recogniser, Audio audio,
                                   const Transcription& options) {
  Transcription checked = recogniser->checked(options);
  media::SoundWindow window(std::move(audio), recogniser->rate, recogniser->window);
  return Transcript(std::make_shared<Transcript::State>(
      Transcript::State{std::move(recogniser), std::move(checked), std::move(window)}));
}

void Transcript::State::hear() {
  throw_if_interrupted();
  const std::span<const float> samples = window.samples();
  has_ended = samples.empty();
  // A model would make up words for silence, and lose those that start late in a window of it.
  const std::optional<int64_t> onset = media::onset_of(samples, window.rate());
  if (!onset) return window.advance(std::ssize(samples) - (window.is_last() ? 0 : window.rate() / 2));
  if (*onset > window.rate()) return window.advance(*onset);
  // Only timestamps tell where the next window is to start.
  options.timestamps |= !window.is_last();
  std::vector<float> scaled;
  const tasks::Heard heard = recogniser->hear(at_usual_level(samples, scaled), window.is_last(), options);
  const auto seconds = [&](int64_t sample) {
    return window.seconds_at(std::min<int64_t>(sample, std::ssize(samples)));
  };
  for (const tasks::Heard::Words& words : heard.segments) {
    const auto is_in_a_word = [](unsigned char byte) { return byte >= 0x80 || std::isalnum(byte) != 0; };
    if (std::ranges::none_of(trimmed(words.text), is_in_a_word)) continue;
    text += words.text;
    segments.push_back(
        {seconds(words.start), seconds(std::max(words.start, words.end)), std::string(trimmed(words.text))});
  }
  window.advance(heard.length > 0 ? std::min<int64_t>(heard.length, std::ssize(samples))
                                  : std::ssize(samples));
}

bool Transcript::next() {
  if (!state_->has_ended) state_->hear();
  return !state_->has_ended;
}

std::string Transcript::finish() {
  while (next()) {
  }
  return text();
}

std::string Transcript::text() const { return std::string(trimmed(state_->text)); }
const std::vector<Transcript::Segment>& Transcript::segments() const { return state_->segments; }
const std::string& Transcript::language() const { return state_->options.language; }
double Transcript::seconds() const { return state_->window.seconds_at(0); }

double Transcript::progress() const {
  const double all = state_->window.expected_seconds();
  return state_->has_ended ? 1 : all > 0 ? std::min(seconds() / all, 1.0) : 0;
}

std::string Transcript::format(std::string_view name) const {
  if (name == "text") return segments().empty() ? "" : text() + "\n";
  if (name == "srt" || name == "vtt") return subtitles(segments(), name == "vtt");
  if (name != "json") fail(ErrorKind::kInput, "{}", no_such("format", name, {"text", "json", "srt", "vtt"}));
  const Json all = Json::list(segments(), [&](const Segment& segment) {
    return Json::object({{"id", &segment - segments().data()},
                         {"start", segment.start},
                         {"end", segment.end},
                         {"text", segment.text}});
  });
  return Json::object(
             {{"text", text()}, {"language", language()}, {"duration", seconds()}, {"segments", all}})
             .text() +
         "\n";
}

}  // namespace rushlight
