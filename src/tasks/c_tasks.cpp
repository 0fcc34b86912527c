#include "rushlight/c_tasks.h"

#include "base/nearest.h"
#include "tasks/json.h"
#include "text/c_handles.h"
#include "text/value.h"

using namespace rushlight;  // NOLINT(google-build-using-namespace)
using host::create;
using host::given;
using text::fill;

struct rushlight_task {
  text::Delegates delegates;
  Task task;
};

struct rushlight_transcript {
  text::Delegates delegates;
  Transcript transcript;
};

namespace {

template <class Open>
rushlight_status load(const rushlight_options* wanted, rushlight_task** task, rushlight_error* error,
                      Open open) {
  return create(task, error, [&] {
    const host::LoadOptions options(wanted);
    return new rushlight_task{options.delegates, Task(open(options.data), options.model)};
  });
}

const Task& task_of(const rushlight_task* task) { return given(task, "task")->task; }

std::vector<std::string> texts_of(const char* const* texts, size_t count) {
  std::vector<std::string> all;
  for (const char* text : given(texts, count, "list of texts")) all.emplace_back(given(text, "text"));
  return all;
}

Image image_of(const rushlight_image& image) {
  const std::span<const uint8_t> bytes = given(image.data, image.size, "image's data");
  return image.channels == 0 ? Image::decode({reinterpret_cast<const char*>(bytes.data()), bytes.size()})
                             : Image({bytes.begin(), bytes.end()}, image.height, image.width, image.channels);
}

Audio audio_of(const rushlight_audio& audio) {
  if (audio.path != nullptr) return Audio::open(to_path(audio.path));
  if (audio.content != nullptr)
    return Audio::decode(Bytes::holding(std::string(static_cast<const char*>(audio.content), audio.size)));
  const std::span<const float> samples = given(audio.samples, audio.size, "sound");
  return Audio::of({samples.begin(), samples.end()}, audio.rate, audio.channels != 0 ? audio.channels : 1);
}

Transcription transcription_of(const char* json) {
  Transcription options;
  const text::Value settings = text::parse_json(json != nullptr ? json : "{}", "the JSON of the settings");
  for (const auto& [key, value] : settings.dict("the settings")) {
    const std::string& name = key.text();
    if (name == "language" || name == "prompt") {
      if (value.is_given()) (name == "prompt" ? options.prompt : options.language) = value.text(name);
    } else if (name == "translate" || name == "timestamps") {
      if (value.is_given())
        (name == "translate" ? options.translate : options.timestamps) = value.integer(name) != 0;
    } else {
      fail(ErrorKind::kInput, "{}",
           no_such("setting", name, {"language", "translate", "prompt", "timestamps"}));
    }
  }
  return options;
}

}  // namespace

rushlight_status rushlight_task_load(const char* path, const rushlight_options* options,
                                     rushlight_task** task, rushlight_error* error) {
  return load(options, task, error, [&](const auto& data) { return Program(host::given_path(path), data); });
}

rushlight_status rushlight_task_load_program(const rushlight_program* program,
                                             const rushlight_options* options, rushlight_task** task,
                                             rushlight_error* error) {
  return load(options, task, error, [&](const auto& /*data*/) { return given(program, "program")->program; });
}

int rushlight_task_can(const rushlight_task* task, const char* ability) {
  return task != nullptr && ability != nullptr && task->task.can(ability) ? 1 : 0;
}

rushlight_status rushlight_embed(const rushlight_task* task, const char* const* texts, size_t count,
                                 const char* prompt, rushlight_buffer* rows, rushlight_error* error) {
  return fill(rows, error, [&] {
    return task_of(task).embed(texts_of(texts, count), prompt != nullptr ? prompt : "").numbers;
  });
}

rushlight_status rushlight_rank(const rushlight_task* task, const char* query, const char* const* texts,
                                size_t count, rushlight_buffer* scores, rushlight_error* error) {
  return fill(scores, error, [&] {
    std::vector<float> all(count);
    for (const Ranked& each : task_of(task).rank(given(query, "query"), texts_of(texts, count)))
      all[each.index] = each.score;
    return all;
  });
}

rushlight_status rushlight_classify_texts(const rushlight_task* task, const char* const* texts, size_t count,
                                          rushlight_buffer* json, rushlight_error* error) {
  return fill(json, error, [&] {
    size_t next = 0;
    return Json::list(task_of(task).classify(texts_of(texts, count)),
                      [&](const std::vector<Label>& labels) { return tasks::json_of(labels, texts[next++]); })
        .text();
  });
}

rushlight_status rushlight_classify_image(const rushlight_task* task, const rushlight_image* image,
                                          rushlight_buffer* json, rushlight_error* error) {
  return fill(json, error, [&] {
    return tasks::json_of(task_of(task).classify(image_of(*given(image, "image")))).text();
  });
}

rushlight_status rushlight_task_generate(const rushlight_task* task, const char* prompt,
                                         const rushlight_image* images, size_t count,
                                         const rushlight_sampling* sampling, rushlight_reply** reply,
                                         rushlight_error* error) {
  return create(reply, error, [&] {
    const Sampling settings = text::from_c(sampling, task_of(task).language_model());
    std::vector<Image> all;
    for (const rushlight_image& image : given(images, count, "list of images"))
      all.push_back(image_of(image));
    return new rushlight_reply{task->delegates, task->task.generate(given(prompt, "prompt"), all, settings)};
  });
}

rushlight_status rushlight_task_language(const rushlight_task* task, rushlight_language_model** model,
                                         rushlight_error* error) {
  return create(model, error, [&] {
    return new rushlight_language_model{given(task, "task")->delegates, task->task.language_model()};
  });
}

rushlight_status rushlight_transcribe(const rushlight_task* task, const rushlight_audio* audio,
                                      const char* settings, rushlight_transcript** transcript,
                                      rushlight_error* error) {
  return create(transcript, error, [&] {
    return new rushlight_transcript{
        given(task, "task")->delegates,
        task->task.transcribe(audio_of(*given(audio, "sound")), transcription_of(settings))};
  });
}

rushlight_status rushlight_transcript_next(rushlight_transcript* transcript, int* goes_on,
                                           rushlight_error* error) {
  return host::guarded(error, [&] {
    *given(goes_on, "place for the result") = 0;
    *goes_on = given(transcript, "transcript")->transcript.next() ? 1 : 0;
  });
}

rushlight_segment rushlight_transcript_segment(const rushlight_transcript* transcript, size_t index) {
  if (transcript == nullptr || index >= transcript->transcript.segments().size()) return {};
  const Transcript::Segment& segment = transcript->transcript.segments()[index];
  return {segment.start, segment.end, segment.text.c_str()};
}

double rushlight_transcript_progress(const rushlight_transcript* transcript) {
  return transcript != nullptr ? transcript->transcript.progress() : 0;
}

rushlight_status rushlight_transcript_format(const rushlight_transcript* transcript, const char* format,
                                             rushlight_buffer* text, rushlight_error* error) {
  return fill(text, error,
              [&] { return given(transcript, "transcript")->transcript.format(given(format, "format")); });
}

void rushlight_transcript_free(rushlight_transcript* transcript) { delete transcript; }
void rushlight_task_free(rushlight_task* task) { delete task; }
