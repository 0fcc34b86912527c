#include <algorithm>
#include <utility>

#include "base/json.h"
#include "base/letter_case.h"
#include "base/throw.h"
#include "serve/openai/openai.h"

namespace rushlight::serve {
namespace {

/// A small file can hold days of silence.
constexpr int64_t kMostHours = 6;

void check_length(double seconds) {
  if (seconds > kMostHours * 3600)
    fail(ErrorKind::kInput, "the sound is longer than {} hours; send it in parts", kMostHours);
}

std::string format_of(const Form& form) {
  constexpr std::string_view kFormats[] = {"json", "text", "srt", "vtt", "verbose_json"};
  const std::string_view format = field_of(form, "response_format");
  if (!format.empty() && std::ranges::count(kFormats, format) == 0)
    unsupported("response_format must be one of {}", join(kFormats));
  for (const auto& [name, value] : form) {
    if (name.starts_with("timestamp_granularities") && value.text() != "segment")
      unsupported("timestamp_granularities can only be segment");
    if (name.starts_with("include")) unsupported("a transcript cannot include logprobs");
  }
  return std::string(format.empty() ? kFormats[0] : format);
}

Transcript start(const Offer& offer, const Form& form, bool translates) {
  const auto file = form.find("file");
  if (file == form.end()) fail(ErrorKind::kInput, "the request has no file");
  Audio audio = Audio::decode(file->second);
  check_length(static_cast<double>(audio.length) / static_cast<double>(audio.rate));
  return offer.task.transcribe(std::move(audio), {std::string(field_of(form, "language")), translates,
                                                  std::string(field_of(form, "prompt"))});
}

}  // namespace

Hearing::Hearing(const Offer& offer, const Form& form, bool translates)
    : format_(format_of(form)),
      streams_(lower_case(field_of(form, "stream")) == "true"),
      translates_(translates),
      transcript_(start(offer, form, translates)) {}

bool Hearing::next() {
  check_length(transcript_.seconds());
  has_ended_ = !transcript_.next();
  return !has_ended_;
}

std::vector<std::string> Hearing::new_events() {
  const std::string text = transcript_.text();
  const std::string more = text.substr(std::exchange(sent_bytes_, text.size()));
  std::vector<std::string> events;
  if (!more.empty())
    events.push_back(Json::object({{"type", "transcript.text.delta"}, {"delta", more}}).text());
  if (has_ended_) events.push_back(Json::object({{"type", "transcript.text.done"}, {"text", text}}).text());
  return events;
}

std::string_view Hearing::content_type() const {
  return format_.ends_with("json") ? "application/json" : "text/plain; charset=utf-8";
}

std::string Hearing::whole() const {
  if (format_ == "json") return Json::object({{"text", transcript_.text()}}).text();
  if (format_ != "verbose_json") return transcript_.format(format_);
  text::Dict all = text::parse_json(transcript_.format("json"), "the transcript").dict();
  all.set("task", translates_ ? "translate" : "transcribe");
  return to_json(all);
}

}  // namespace rushlight::serve
