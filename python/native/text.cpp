#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "import/language.h"
#include "lock.h"
#include "parts.h"
#include "rushlight/text.h"
#include "text/engine.h"
#include "text/sampler.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using Tokens = std::vector<int32_t>;

Sampling read_sampling(nb::handle given) {
  Sampling sampling;
  read(given, "temperature", sampling.temperature);
  read(given, "top_k", sampling.top_k);
  read(given, "top_p", sampling.top_p);
  read(given, "repetition_penalty", sampling.repetition_penalty);
  read(given, "seed", sampling.seed);
  read(given, "max_tokens", sampling.max_tokens);
  return sampling;
}

Generation read_generation(nb::handle given) {
  Generation own;
  read(given, "temperature", own.temperature);
  read(given, "top_k", own.top_k);
  read(given, "top_p", own.top_p);
  read(given, "repetition_penalty", own.repetition_penalty);
  read(given, "max_tokens", own.max_tokens);
  read(given, "min_p", own.min_p);
  read(given, "no_repeat_ngram_size", own.no_repeat_ngram_size);
  read(given, "banned", own.banned);
  return own;
}

/// Throws if a file with this language could not generate. Gives each text's tokens, and their text.
std::vector<std::pair<Tokens, std::string>> check_language(nb::handle given,
                                                           const std::vector<std::string>& texts) {
  const Bytes bytes = import::convert_language(read_language(given));
  const language::Language& opened = text::open_language(bytes.span);
  const text::Sampler checked({}, opened.generation());
  const text::Tokenizer tokenizer(*opened.tokenizer());
  std::vector<std::pair<Tokens, std::string>> results;
  for (const std::string& each : texts) {
    Tokens tokens;
    tokenizer.encode(text::MarkedText().add(each, true), true, tokens);
    results.emplace_back(tokens, tokenizer.decode(tokens));
  }
  return results;
}

void bind_model(nb::module_& module) {
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def("__init__", construct_model<LanguageModel>, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def_prop_ro("context", &LanguageModel::context)
      .def_prop_ro("has_chat_format", &LanguageModel::has_chat_format)
      .def("encode", &LanguageModel::encode)
      .def("decode", [](const LanguageModel& model, const Tokens& tokens) { return model.decode(tokens); })
      .def("generate", [](const LanguageModel& model, std::string_view prompt,
                          nb::handle sampling) { return model.generate(prompt, read_sampling(sampling)); })
      .def("complete", [](const LanguageModel& model, std::string_view text,
                          nb::handle sampling) { return model.complete(text, read_sampling(sampling)); })
      .def("complete", [](const LanguageModel& model, const Tokens& tokens,
                          nb::handle sampling) { return model.complete(tokens, read_sampling(sampling)); })
      .def("logits", [](const LanguageModel& model, const Tokens& tokens) {
        const std::vector<float> logits = (ReleaseGil(), model.logits(tokens));
        return nb::bytearray(logits.data(), logits.size() * sizeof(float));
      });
}

}  // namespace

Language read_language(nb::handle given) {
  Language language;
  read(given, "tokenizer", language.tokenizer);
  read(given, "prefix", language.prefix);
  read(given, "stop_tokens", language.stop_tokens);
  read(given, "context", language.context);
  read(given, "chunk", language.chunk);
  read(given, "has_fixed_chunks", language.has_fixed_chunks);
  read(given, "classes", language.classes);
  language.generation = read_generation(given.attr("generation"));
  if (const nb::object format = given.attr("chat"); !format.is_none()) {
    ChatFormat& chat = language.chat.emplace();
    read(format, "opening", chat.opening);
    read(format, "before_system", chat.before_system);
    read(format, "after_system", chat.after_system);
    read(format, "after_message", chat.after_message);
    read(format, "after_reply", chat.after_reply);
    read(format, "trims", chat.trims);
  }
  return language;
}

void bind_text(nb::module_& module) {
  bind_model(module);
  module.def("check_language", check_language, nb::arg(), nb::arg() = nb::tuple());
  nb::class_<Reply>(module, "Reply")
      .def("next", &Reply::next, WithoutGil())
      .def("cancel", &Reply::cancel)
      .def_prop_ro("text", &Reply::text)
      .def_prop_ro("tokens", &Reply::tokens)
      .def_prop_ro("end", [](const Reply& reply) { return static_cast<int>(reply.end()); })
      .def_prop_ro("speed", [](const Reply& reply) {
        const Reply::Speed speed = reply.speed();
        return nb::make_tuple(speed.prompt_tokens, speed.prompt_tokens_per_second, speed.tokens_per_second);
      });
  nb::class_<Chat>(module, "Chat")
      .def(
          "__init__",
          [](Chat* chat, const LanguageModel& model, const std::optional<std::string>& system,
             bool drop_oldest) {
            new (chat) Chat(model, {system, drop_oldest});
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("send", [](Chat& chat, std::string_view message,
                      nb::handle sampling) { return chat.send(message, read_sampling(sampling)); })
      .def("save", &Chat::save)
      .def("restore", &Chat::restore)
      .def_prop_ro("system", &Chat::system)
      .def_prop_ro("dropped", &Chat::dropped)
      .def_prop_ro("turns", [](const Chat& chat) {
        nb::list turns;
        for (const Chat::Turn& turn : chat.turns()) turns.append(nb::make_tuple(turn.message, turn.reply));
        return turns;
      });
}

}  // namespace rushlight::python
