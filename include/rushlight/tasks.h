#pragma once

// Speech, search, translation and vision, with a file from `rushlight.tasks.compile`. Link
// `rushlight::tasks`. Every failure is a `rushlight::Error`.

#include "rushlight/media.h"
#include "rushlight/text.h"

namespace rushlight {

namespace tasks {
struct Loaded;
}

struct Encoding {
  std::vector<int32_t> tokens;
  /// Which text of a pair each is of, as the model numbers them.
  std::vector<int32_t> types;
  /// The first token of a pair's second text, which some models give no type of its own; or else their count.
  size_t second_start = 0;
  /// Where each starts and ends in its text, in bytes. Both are 0 for a token that the model adds.
  std::vector<std::pair<size_t, size_t>> offsets;
};

struct Embeddings {
  /// A row for each text.
  std::vector<float> numbers;
  size_t width = 0;
  /// How many the model has read.
  int64_t tokens = 0;

  std::span<const float> row(size_t index) const { return std::span(numbers).subspan(index * width, width); }
};

struct Ranked {
  /// Among the texts that were given.
  size_t index;
  float score;
};

struct Label {
  std::string label;
  float score;
  /// Of a model that labels tokens: where in the text its words start and end, in bytes.
  size_t start = 0;
  size_t end = 0;
};

struct Transcription {
  /// A code such as "de", or an English name. Without one it is detected.
  std::string language;
  /// Whether to write English, whatever is spoken.
  bool translate = false;
  /// Text in the style that is wanted, with names as they are to be spelled.
  std::string prompt;
  /// Without them, sound that the model hears at once is one segment.
  bool timestamps = true;
};

/// What is said, as it is recognised. It keeps its model alive, and is for one thread at a time.
class Transcript {
 public:
  struct Segment {
    /// In seconds.
    double start;
    double end;
    std::string text;
  };

  /// Hears up to half a minute more, which may add segments. Returns false once all has been heard.
  bool next();
  /// Calls `next` until the end, and returns all of the text.
  std::string finish();

  // So far.
  std::string text() const;
  const std::vector<Segment>& segments() const;
  /// Its code, or nothing if the model tells none apart or has heard no speech.
  const std::string& language() const;
  double seconds() const;
  /// From 0 to 1. It stays 0 until the end if the length is not known.
  double progress() const;
  /// As "text", "json", "srt" or "vtt".
  std::string format(std::string_view name) const;

  // Internal.
  struct State;
  explicit Transcript(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// A model with all that lies around its network, which copies share. Any thread may call it. A call that the
/// model has no ability for throws.
class Task {
 public:
  /// A `draft` is as for a `LanguageModel`.
  explicit Task(Program program, const ModelOptions& options = {}, std::optional<Program> draft = {});

  /// Some of "embed", "rank", "classify", "transcribe" and "generate".
  const std::vector<std::string>& abilities() const;
  bool can(std::string_view ability) const;
  bool reads_images() const;

  /// What a model that embeds, ranks or classifies reads of a text or a pair. It cuts off what is too long.
  Encoding tokenize(std::string_view text, std::optional<std::string_view> second = {}) const;
  /// `prompt` names one of the model's own, such as "query", which then goes before each text.
  Embeddings embed(std::span<const std::string> texts, std::string_view prompt = {}) const;
  /// The best is first. A model that embeds gives the cosines.
  std::vector<Ranked> rank(std::string_view query, std::span<const std::string> texts) const;
  /// For each text all classes, the likeliest first. A model that labels tokens gives what it finds, in
  /// order.
  std::vector<std::vector<Label>> classify(std::span<const std::string> texts) const;
  std::vector<Label> classify(const Image& image) const;

  Transcript transcribe(Audio audio, const Transcription& options = {}) const;

  Reply generate(std::string_view prompt, std::span<const Image> images = {},
                 const Sampling& sampling = {}) const;
  /// The images take the places of the messages' parts of the type "image".
  Reply generate(const Messages& messages, std::span<const Image> images = {},
                 const Sampling& sampling = {}) const;
  /// That of a model which generates, for chats and settings. Its messages may hold pictures as `data:` URLs.
  const LanguageModel& language_model() const;

 private:
  std::shared_ptr<tasks::Loaded> loaded_;
};

}  // namespace rushlight
