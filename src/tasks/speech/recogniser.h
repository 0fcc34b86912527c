#pragma once

#include "media/sound.h"
#include "rushlight/tasks.h"
#include "tasks/settings.h"
#include "text/loaded.h"

namespace rushlight::tasks {

/// What a model makes of a window of sound.
struct Heard {
  struct Words {
    /// In samples of the window.
    int64_t start;
    int64_t end;
    /// With the space that parts it from the text before.
    std::string text;
  };

  std::vector<Words> segments;
  /// How many samples it is done with.
  int64_t length = 0;
};

/// A model that turns speech into text. Any thread may call it.
class Recogniser {
 public:
  explicit Recogniser(const Value& settings)
      : rate(setting(settings, "rate", 1000, 192'000)),
        window(setting(settings, "window", rate, 120 * rate)) {}
  virtual ~Recogniser() = default;

  /// Throws if the model cannot do as they say. It returns them with the language as a code.
  virtual Transcription checked(Transcription options) const = 0;
  /// It sets the language, if that is open and it hears one.
  virtual Heard hear(std::span<const float> samples, bool is_last, Transcription& options) const = 0;

  const int64_t rate;
  const int64_t window;
};

/// For an encoder-decoder that writes timestamps, as Whisper does.
std::shared_ptr<const Recogniser> decoding_recogniser(const Value& settings,
                                                      std::shared_ptr<text::Loaded> model);
/// For a model that gives a character or a blank for each frame.
std::shared_ptr<const Recogniser> ctc_recogniser(const Value& settings, std::shared_ptr<Model> model);

Transcript start_transcript(std::shared_ptr<const Recogniser> recogniser, Audio audio,
                            const Transcription& options);

}  // namespace rushlight::tasks
