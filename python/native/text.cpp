#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/paths.h"
#include "base/throw.h"
#include "format/identify.h"
#include "import/language.h"
#include "lock.h"
#include "os/files.h"
#include "parts.h"
#include "text/chat_template.h"
#include "text/engine/adapter.h"
#include "text/language.h"

namespace rushlight::python {
namespace {

namespace nb = nanobind;
using Tokens = std::vector<int32_t>;
using Prompt = std::variant<std::string, Messages>;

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
  read(given, "min_tokens", own.min_tokens);
  read(given, "first_token", own.first_token);
  read(given, "last_token", own.last_token);
  read(given, "num_beams", own.num_beams);
  read(given, "length_penalty", own.length_penalty);
  read(given, "early_stopping", own.early_stopping);
  return own;
}

/// That of a file which is still to be compiled, so that it can be held against transformers.
struct TrialTokenizer {
  /// Throws if a file with this language could not generate.
  explicit TrialTokenizer(nb::handle given)
      : bytes(import::convert_language(read_language(given))),
        tokenizer(*text::open_language(bytes.span).tokenizer()) {
    const text::Sampler checked({}, text::open_language(bytes.span).generation());
  }

  Tokens encode(const text::MarkedText& text) const {
    Tokens tokens;
    tokenizer.encode(text, true, tokens);
    return tokens;
  }

  Bytes bytes;
  text::Tokenizer tokenizer;
};

/// The same for its chat template.
struct TrialTemplate {
  TrialTemplate(const TrialTokenizer& owner, std::string_view json)
      : owner(owner),
        chat(text::parse_json(json, "the chat template", text::Mark::kSpecial), owner.tokenizer) {}

  std::pair<std::string, Tokens> render(std::string messages, std::string tools, std::string options) const {
    const text::MarkedText prompt =
        chat.render(text::read_messages(Messages::from_json(std::move(messages))),
                    {.tools = std::move(tools), .template_options = std::move(options)});
    return {prompt.text, owner.encode(prompt)};
  }

  /// The message that a reply makes.
  std::string parse(std::string_view prompt, std::string_view reply, std::string_view tools) const {
    const text::Expectation expected = chat.expectation({prompt, text::Mark::kSpecial});
    text::ReplyParser parser(expected.format, expected.start, read_tools(text::parse_json(tools, "tools")),
                             {});
    const text::ReplyParser::Parts parts = parser.read(owner.tokenizer.with_tags(reply), true);
    return to_json(text::assistant_message(parts.text, parts.reasoning, parts.calls));
  }

  const TrialTokenizer& owner;
  text::ChatTemplate chat;
};

void bind_trials(nb::module_& module) {
  nb::class_<TrialTokenizer>(module, "Tokenizer")
      .def(nb::init<nb::handle>())
      .def("round_trip", [](const TrialTokenizer& trial, std::string_view text) {
        const Tokens tokens = trial.encode({text, text::Mark::kSpecial});
        return std::pair(tokens, trial.tokenizer.decode(tokens));
      });
  nb::class_<TrialTemplate>(module, "ChatTemplate")
      .def(nb::init<const TrialTokenizer&, std::string_view>(), nb::keep_alive<1, 2>())
      .def("render", &TrialTemplate::render)
      .def("parse", &TrialTemplate::parse);
}

void bind_adapters(nb::module_& module) {
  module.def("write_adapter",
             [](const std::vector<std::tuple<std::string, int64_t, nb::bytes, nb::bytes>>& given) {
               const auto floats = [](const nb::bytes& bytes) {
                 std::vector<float> numbers(bytes.size() / sizeof(float));
                 std::memcpy(numbers.data(), bytes.c_str(), numbers.size() * sizeof(float));
                 return numbers;
               };
               std::vector<text::LowRank> layers;
               layers.reserve(given.size());
               for (const auto& [path, rank, down, up] : given)
                 layers.push_back({path, rank, floats(down), floats(up)});
               const std::string content = text::write_adapter(layers);
               return nb::bytes(content.data(), content.size());
             });
  module.def("save_adapter", [](const std::filesystem::path& path, const nb::bytes& content) {
    std::error_code absent;
    if (is_regular_file(path, absent) &&
        format::identify(os::map_file(path).text()).kind == format::FileKind::kPte)
      fail(ErrorKind::kInput, "{} is a model; name another file for the adapter", to_utf8(path));
    os::write_file(path, {content.c_str(), content.size()});
  });
}

void bind_model(nb::module_& module) {
  nb::class_<Sampling>(module, "Sampling");  // NOLINT(bugprone-unused-raii)
  nb::class_<Messages>(module, "Messages").def("__init__", [](Messages* messages, std::string json) {
    new (messages) Messages(Messages::from_json(std::move(json)));
  });
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def(
          "__init__",
          [](LanguageModel* model, const Program& program, int threads, int64_t loop_budget,
             int64_t memory_limit, const std::string& gpu, const std::optional<Program>& draft) {
            new (model) LanguageModel(program, model_options(threads, loop_budget, memory_limit, gpu), draft);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("context", &LanguageModel::context)
      .def_prop_ro("has_chat_format", &LanguageModel::has_chat_format)
      .def("encode", &LanguageModel::encode)
      .def("decode", [](const LanguageModel& model, const Tokens& tokens) { return model.decode(tokens); })
      .def("read_settings", &LanguageModel::read_settings)
      .def("prompt_of", &LanguageModel::prompt_of)
      .def(
          "generate",
          [](const LanguageModel& model, const Prompt& prompt, const Sampling& sampling) {
            return std::visit([&](const auto& each) { return model.generate(each, sampling); }, prompt);
          },
          WithoutGil())
      .def(
          "complete",
          [](const LanguageModel& model, const std::variant<std::string, Tokens>& prompt,
             const Sampling& sampling) {
            return std::visit([&](const auto& each) { return model.complete(each, sampling); }, prompt);
          },
          WithoutGil())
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
  read(given, "chat_template", language.chat_template);
  read(given, "longest_context", language.longest_context);
  read(given, "is_recurrent", language.is_recurrent);
  read(given, "source_length", language.source_length);
  read(given, "suffix", language.suffix);
  read(given, "start", language.start);
  return language;
}

void bind_text(nb::module_& module) {
  bind_model(module);
  bind_trials(module);
  bind_adapters(module);
  nb::class_<Reply>(module, "Reply")
      .def("next", &Reply::next, WithoutGil())
      .def("cancel", &Reply::cancel)
      .def_prop_ro("text", &Reply::text)
      .def_prop_ro("tokens", &Reply::tokens)
      .def_prop_ro("reasoning", &Reply::reasoning)
      .def("message", &Reply::message)
      .def_prop_ro("logprobs",
                   [](const Reply& reply) {
                     nb::list all;
                     for (const Logprob& each : reply.logprobs())
                       all.append(nb::make_tuple(each.token, each.logprob, each.top));
                     return all;
                   })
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
      .def(
          "send",
          [](Chat& chat, const Prompt& prompt, const Sampling& sampling) {
            return std::visit([&](const auto& each) { return chat.send(each, sampling); }, prompt);
          },
          WithoutGil())
      .def("save", &Chat::save, WithoutGil())
      .def("restore", &Chat::restore, WithoutGil())
      .def_prop_ro("system", &Chat::system)
      .def_prop_ro("dropped", &Chat::dropped)
      .def_prop_ro("turns", [](const Chat& chat) {
        nb::list turns;
        for (const Chat::Turn& turn : chat.turns()) turns.append(nb::make_tuple(turn.message, turn.reply));
        return turns;
      });
}

}  // namespace rushlight::python
