#include <algorithm>
#include <cmath>
#include <utility>

#include "tasks/speech/recogniser.h"

namespace rushlight::tasks {
namespace {

class CtcRecogniser final : public Recogniser {
 public:
  CtcRecogniser(const Value& settings, std::shared_ptr<Model> model)
      : Recogniser(settings),
        model_(std::move(model)),
        spellings_(texts_in(settings["spellings"])),
        least_(setting(settings, "least", 1, rate)) {
    const std::vector<Port>& outputs = model_->method().signature().outputs;
    if (spellings_.empty() || outputs.size() != 1 || outputs[0].dtype != DType::kFloat32 ||
        outputs[0].shape.size() != 2 || outputs[0].shape[1] != std::ssize(spellings_))
      fail(ErrorKind::kInput, "a CTC model gives a logit for each frame and spelling");
  }

  Transcription checked(Transcription options) const override {
    if (options.translate || !options.prompt.empty())
      unsupported("this model only spells what it hears, so it cannot {}",
                  options.translate ? "translate" : "take a prompt");
    return options;
  }

  Heard hear(std::span<const float> samples, bool is_last, Transcription& options) const override {
    if (!is_last) samples = samples.first(quietest_place(samples));
    std::vector<float> longer(samples.size() < least_ ? least_ : 0);
    if (!longer.empty()) std::ranges::copy(samples, longer.begin());
    const std::span<const float> padded = longer.empty() ? samples : longer;
    io::Array logits;
    model_->method().run(std::array{Tensor::contiguous(const_cast<float*>(padded.data()), DType::kFloat32,
                                                       std::array<int64_t, 1>{std::ssize(padded)})},
                         [&](size_t /*index*/, const Tensor& wanted) {
                           return (logits = io::new_array("", wanted.dtype, wanted.shape())).tensor;
                         });
    return {segments_of(io::floats_in(logits), std::ssize(padded), options.timestamps), std::ssize(samples)};
  }

 private:
  /// In the last third. A cut there falls between two words.
  size_t quietest_place(std::span<const float> samples) const {
    const size_t frame = rate / 5;
    std::pair<double, size_t> best(HUGE_VAL, samples.size());
    for (size_t at = samples.size() * 2 / 3; at + frame <= samples.size(); at += frame / 8)
      best = std::min(best, {media::power_of(samples.subspan(at, frame)), at + frame / 2});
    return best.second;
  }

  /// A segment ends at a pause, or once it is as long as a subtitle should be.
  std::vector<Heard::Words> segments_of(std::span<const float> logits, int64_t samples, bool divides) const {
    const int64_t pause = rate / 2;
    const int64_t longest = 7 * rate;
    const auto frames = static_cast<int64_t>(logits.size() / spellings_.size());
    std::vector<Heard::Words> segments;
    std::string gap = " ";
    for (int64_t frame = 0, last = -1; frame < frames; ++frame) {
      const int64_t token = text::likeliest_of(logits.subspan(frame * spellings_.size(), spellings_.size()));
      const std::string& spelling = spellings_[token];
      const bool repeats = std::exchange(last, token) == token;
      const int64_t start = frame * samples / frames;
      if (spelling == " " && !repeats) gap = " ";
      if (spelling == " " || spelling.empty()) continue;
      const bool starts_word = !repeats && (!gap.empty() || spelling.starts_with(' '));
      if (segments.empty() ||
          (divides && starts_word &&
           (start - segments.back().end >= pause || start - segments.back().start >= longest)))
        segments.push_back({start});
      if (!repeats) segments.back().text += std::exchange(gap, "") + spelling;
      segments.back().end = (frame + 1) * samples / frames;
    }
    return segments;
  }

  std::shared_ptr<Model> model_;
  /// That of the blank is empty.
  std::vector<std::string> spellings_;
  size_t least_;
};

}  // namespace

std::shared_ptr<const Recogniser> ctc_recogniser(const Value& settings, std::shared_ptr<Model> model) {
  return std::make_shared<CtcRecogniser>(settings, std::move(model));
}

}  // namespace rushlight::tasks
