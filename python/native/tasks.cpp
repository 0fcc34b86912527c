#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "lock.h"
#include "parts.h"
#include "rushlight/tasks.h"
#include "tasks/pictures.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using Texts = std::vector<std::string>;
template <class T, size_t kRank>
using Given = nb::ndarray<const T, nb::ndim<kRank>, nb::c_contig, nb::device::cpu>;

std::string_view text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void bind_media(nb::module_& module) {
  nb::class_<Audio>(module, "Audio")
      .def_static("open", &Audio::open, WithoutGil())
      .def_static(
          "decode",
          [](const nb::bytes& file) { return Audio::decode(Bytes::holding(std::string(text_of(file)))); })
      .def_static("of", [](const Given<float, 2>& samples, int64_t rate) {
        return Audio::of({samples.data(), samples.data() + samples.size()}, rate,
                         static_cast<int64_t>(samples.shape(1)));
      });
  nb::class_<Image>(module, "Image")
      .def_static("open", &Image::open, WithoutGil())
      .def_static("decode", [](const nb::bytes& file) { return Image::decode(text_of(file)); })
      .def_static("at", &tasks::image_at)
      .def_static(
          "of",
          [](const Given<uint8_t, 3>& pixels) {
            const int64_t* shape = pixels.shape_ptr();
            return Image({pixels.data(), pixels.data() + pixels.size()}, shape[0], shape[1], shape[2]);
          })
      // For settings that are still to be compiled, so that they can be held against transformers.
      .def("tiles", [](const Image& image, std::string_view settings) {
        const tasks::Sizer::Tiles all =
            tasks::Sizer(text::parse_json(settings, "the settings")).tiles_of(image);
        std::string bytes;
        for (const io::Array& tile : all.tiles) bytes += tile.memory.text();
        return nb::make_tuple(nb::bytearray(bytes.data(), bytes.size()), all.rows, all.columns);
      });
}

void bind_results(nb::module_& module) {
  nb::class_<Label>(module, "Label")
      .def_ro("label", &Label::label)
      .def_ro("score", &Label::score)
      .def_ro("start", &Label::start)
      .def_ro("end", &Label::end);
  nb::class_<Ranked>(module, "Ranked").def_ro("index", &Ranked::index).def_ro("score", &Ranked::score);
  nb::class_<Encoding>(module, "Encoding")
      .def_ro("tokens", &Encoding::tokens)
      .def_ro("types", &Encoding::types)
      .def_ro("second_start", &Encoding::second_start)
      .def_ro("offsets", &Encoding::offsets);
  nb::class_<Transcript>(module, "Transcript")
      .def("next", &Transcript::next, WithoutGil())
      .def("format", &Transcript::format)
      .def("segments_from",
           [](const Transcript& transcript, size_t first) {
             nb::list all;
             for (const auto& [start, end, text] : std::span(transcript.segments()).subspan(first))
               all.append(nb::make_tuple(start, end, text));
             return all;
           })
      .def_prop_ro("text", &Transcript::text)
      .def_prop_ro("language", &Transcript::language)
      .def_prop_ro("seconds", &Transcript::seconds)
      .def_prop_ro("progress", &Transcript::progress);
}

}  // namespace

void bind_tasks(nb::module_& module) {
  bind_media(module);
  bind_results(module);
  nb::class_<Task>(module, "Task")
      .def("__init__",
           [](Task* task, const Program& program, int threads, int64_t loop_budget, int64_t memory_limit,
              const std::string& gpu) {
             new (task) Task(program, model_options(threads, loop_budget, memory_limit, gpu));
           })
      .def_prop_ro("abilities", &Task::abilities)
      .def_prop_ro("reads_images", &Task::reads_images)
      .def("language_model", &Task::language_model)
      .def("tokenize", &Task::tokenize, nb::arg(), nb::arg().none())
      .def("embed",
           [](const Task& task, const Texts& texts, std::string_view prompt) {
             const Embeddings all = (ReleaseGil(), task.embed(texts, prompt));
             return nb::make_tuple(nb::bytearray(all.numbers.data(), all.numbers.size() * sizeof(float)),
                                   all.width);
           })
      .def(
          "rank",
          [](const Task& task, std::string_view query, const Texts& texts) {
            return task.rank(query, texts);
          },
          WithoutGil())
      .def(
          "classify_texts", [](const Task& task, const Texts& texts) { return task.classify(texts); },
          WithoutGil())
      .def(
          "classify_image", [](const Task& task, const Image& image) { return task.classify(image); },
          WithoutGil())
      .def("transcribe",
           [](const Task& task, const Audio& audio, const std::string& language, bool translate,
              const std::string& prompt, bool timestamps) {
             return task.transcribe(audio, {language, translate, prompt, timestamps});
           })
      .def(
          "generate",
          [](const Task& task, const std::variant<std::string, Messages>& prompt,
             const std::vector<Image>& images, const Sampling& sampling) {
            return std::visit([&](const auto& each) { return task.generate(each, images, sampling); },
                              prompt);
          },
          WithoutGil());
}

}  // namespace rushlight::python
