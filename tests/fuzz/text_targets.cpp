// The targets for what a language model reads.

#include <random>

#include "base/text.h"
#include "base/throw.h"
#include "fuzz/targets.h"
#include "import/language.h"
#include "os/files.h"
#include "process/tools.h"
#include "serve/openai/openai.h"
#include "text/chat_template.h"
#include "text/grammar/json.h"
#include "text/language.h"

namespace rushlight {
namespace {

using text::Grammar;

const Program& sound_program() {
  static const Program kProgram(RUSHLIGHT_RELEASED_FILES "/version_1/hybrid.pte");
  return kProgram;
}

LanguageModel sound_model() { return LanguageModel(sound_program(), {.threads = 1}); }

void use_tokenizer(const language::Language& language) {
  const text::Tokenizer tokenizer(*language.tokenizer());
  text::Tokens tokens;
  tokenizer.encode({" The <|end|>naïve  café's 12 世界\n", text::Mark::kSpecial}, true, tokens);
  tokenizer.decode(tokens);
  std::vector<text::Span> spans;
  tokenizer.encode("ª\u0301ﬁ İ한 e\u0301\u0323\r\n", spans);
  std::array logits{1.f, 3.f, 2.f};
  text::Sampler sampler({.seed = 0}, language.generation());
  sampler.adjust(logits, tokens);
  sampler.choose(logits);
}

void fuzz_tokenizer(std::string_view content) {
  const Bytes language =
      content.starts_with('{')
          ? import::convert_language({.tokenizer = std::string(content), .context = 9, .chunk = 1})
          : bytes_of(content);
  use_tokenizer(text::open_language(language.span));
}

/// The parts are a stored template, messages, tools and a reply.
void fuzz_template(std::string_view content) {
  static const text::Tokenizer kTokenizer(*text::language_of(sound_program()).tokenizer());
  auto parts = split(content, kMark);
  parts.resize(4);
  const text::ChatTemplate chat(text::parse_json(parts[0], "it", text::Mark::kSpecial), kTokenizer);
  const Sampling sampling{.tools = std::string(parts[2]), .tool_choice = "required"};
  text::MarkedText prompt;
  attempt([&] {
    prompt = chat.render(text::read_messages(Messages::from_json(std::string(parts[1]))), sampling);
  });
  const text::Expectation expected = chat.expectation(prompt);
  const text::Tools tools = text::read_tools(text::parse_json(sampling.tools, "tools"));
  text::ReplyParser parser(chat.format(), expected.start, tools, {"stop"});
  std::string bytes;
  for (const char byte : parts[3]) parser.read(text::take_characters(bytes += byte, false), false);
  text::assistant_message("", "", parser.read("", true).calls);
  Grammar grammar;
  text::allowed_replies(grammar, sampling, expected, tools, true);
}

/// A random walk through the schema's language must never be stuck.
void fuzz_schema(std::string_view content) {
  Grammar grammar;
  Grammar::Id rest = text::json_schema(grammar, text::parse_json(content, "it"));
  std::minstd_rand random(content.size());
  for (int length = 0; length < 60 && !grammar.has_empty(rest); ++length) {
    const auto first = random();
    Grammar::Id next = Grammar::kNothing;
    for (unsigned i = 0; i < 256 && next == Grammar::kNothing; ++i)
      next = grammar.after(rest, static_cast<uint8_t>(first + i));
    rest = next;
  }
}

void fuzz_request(std::string_view content) {
  static const serve::Offer kOffer{"model", Task(sound_program(), {.threads = 1})};
  const text::Value request = text::parse_json(content, "it").dict();
  const bool is_chat = !request["prompt"].is_defined();
  Reply reply = serve::start_reply(kOffer, request, is_chat);
  serve::Completion completion(kOffer, request, is_chat);
  for (int step = 0; step < 3 && reply.next(); ++step) to_json(completion.next_chunk(reply).value_or(0));
  to_json(completion.last_chunks(reply));
  to_json(completion.whole(reply));
}

void fuzz_adapter(std::string_view content) {
  sound_model().complete("a b", {.max_tokens = 2, .adapter = file_with(content)}).finish();
}

void fuzz_chat(std::string_view content) {
  static const process::Workspace kFolder;
  Chat chat(sound_model());
  chat.restore(file_with(content));
  attempt([&] { chat.send("More", {.max_tokens = 2}).finish(); });
  chat.save(kFolder / "chat", true);
}

}  // namespace

void use_language_model(const Program& program) {
  attempt([&] { use_tokenizer(text::language_of(program)); });
  attempt([&] {
    const LanguageModel model(program, {.threads = 1, .loop_budget = 64, .memory_limit = 16 * kModelBytes});
    const Reply other = model.complete("a", {.max_tokens = 2});
    model.generate("b", {.max_tokens = 2}).finish();
  });
}

Targets text_targets() {
  return {{"tokenizer", fuzz_tokenizer}, {"template", fuzz_template}, {"schema", fuzz_schema},
          {"request", fuzz_request},     {"adapter", fuzz_adapter},   {"chat", fuzz_chat}};
}

}  // namespace rushlight
