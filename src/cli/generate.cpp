#include <csignal>
#include <iostream>
#include <utility>

#include "base/base64.h"
#include "base/letter_case.h"
#include "base/text.h"
#include "base/throw.h"
#include "cli/commands.h"
#include "os/console.h"
#include "os/files.h"
#include "text/unicode.h"

namespace rushlight::cli {
namespace {

using Paths = std::vector<std::filesystem::path>;

volatile std::sig_atomic_t is_stopped = 0;

/// While it lives, an interrupt ends only the reply.
class InterruptGuard {
 public:
  InterruptGuard() : earlier_(std::signal(SIGINT, [](int /*signal*/) { is_stopped = 1; })) {}
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard() {
    std::ignore = std::signal(SIGINT, earlier_);
    is_stopped = 0;
  }

 private:
  void (*earlier_)(int);
};

/// Reasoning goes to the standard error, so that the standard output has only the answer.
void print(Reply reply, const Request& request) {
  size_t answered = 0;
  size_t reasoned = 0;
  const auto show = [&] {
    if (request.json) return;
    std::cerr << printable(reply.reasoning().substr(std::exchange(reasoned, reply.reasoning().size())), true);
    if (reasoned > 0 && answered == 0 && !reply.text().empty()) std::cerr << "\n\n";
    print_result(reply.text().substr(std::exchange(answered, reply.text().size())));
  };
  try {
    const InterruptGuard guard;
    while (reply.next()) {
      show();
      if (is_stopped != 0) reply.cancel();
    }
  } catch (const Error&) {
    std::ignore = without_throwing([&] {
      show();
      print_result(request.json ? reply.json() + "\n" : "\n");
    });
    throw;
  }
  if (request.json) print_result(reply.json());
  for (bool starts_line = answered == 0;
       const ToolCall& call : request.json ? std::vector<ToolCall>() : reply.tool_calls())
    print_result(fmt::format("{}{{\"name\": {}, \"arguments\": {}}}",
                             std::exchange(starts_line, false) ? "" : "\n", text::to_json(call.name),
                             call.arguments));
  print_result("\n");
  const Reply::Speed speed = reply.speed();
  std::cerr << fmt::format("[prompt: {} tokens, {:.0f} per second; reply: {} tokens, {:.1f} per second]\n",
                           speed.prompt_tokens, speed.prompt_tokens_per_second, reply.tokens().size(),
                           speed.tokens_per_second);
  // With --json, the reply tells how it ended.
  if (!request.schema.empty() && !request.json && reply.end() == Reply::End::kMaxTokens)
    fail(ErrorKind::kInput,
         "the reply was cut off after {} tokens, so its JSON may be unfinished; raise --max-tokens",
         reply.tokens().size());
}

void read_chat(Chat& chat, const Request& request) {
  // An empty file, as `mktemp` makes, starts a new chat.
  std::error_code absent;
  if (std::filesystem::exists(request.chat_file) &&
      std::filesystem::file_size(request.chat_file, absent) != 0)
    chat.restore(request.chat_file);
  if (request.chat.system && request.chat.system != chat.system())
    fail(ErrorKind::kInput,
         "the chat in {} has another system prompt; leave --system out, or name a new file",
         request.chat_file);
}

template <class Message>
void take_turn(Chat& chat, const Message& message, const Request& request) {
  if (request.chat_file.empty()) return print(chat.send(message, request.sampling), request);
  os::with_lock_file(request.chat_file, [&] {
    // Another command may have taken turns since our last.
    read_chat(chat, request);
    const Reply reply = chat.send(message, request.sampling);
    try {
      print(reply, request);
    } catch (const Error&) {
      chat.save(request.chat_file);
      throw;
    }
    try {
      chat.save(request.chat_file, request.keeps_cache);
    } catch (const Error&) {
      // The turn is not lost with its cache.
      if (request.keeps_cache) chat.save(request.chat_file);
      throw;
    }
  });
}

/// A chat keeps its pictures in its messages.
void take_turn(Chat& chat, std::string_view text, const Paths& images, const Request& request) {
  if (images.empty()) return take_turn(chat, text, request);
  text::expect_utf8(text, "the message");
  text::List parts;
  for (const std::filesystem::path& path : images) {
    // A fault in it is then told with its name.
    Image::open(path);
    parts.emplace_back(
        text::Dict{{"type", "image"}, {"url", "data:;base64," + to_base64(os::map_file(path).text())}});
  }
  parts.emplace_back(text::Dict{{"type", "text"}, {"text", text}});
  take_turn(chat, Messages::from_json(to_json(text::List{text::Dict{{"role", "user"}, {"content", parts}}})),
            request);
}

void answer_lines(Chat& chat, const Request& request) {
  const bool is_interactive = os::is_terminal(os::Stream::kInput);
  bool is_first = true;
  for (std::optional<std::string> line; std::cerr << (is_interactive ? "> " : ""), (line = read_line());) {
    if (text::trim_front(*line).empty()) continue;
    try {
      take_turn(chat, *line, is_first ? request.images : Paths(), request);
      is_first = false;
    } catch (const Error& error) {
      // A person can mend a message, but not a failed write.
      if (!is_interactive || error.kind() != ErrorKind::kInput) throw;
      print_error(error.what());
    }
  }
}

std::string whole_input() {
  std::string all;
  while (const std::optional<std::string> line = read_line()) all += *line + "\n";
  text::expect_utf8(all, "the standard input");
  return std::string(text::trim_back(all));
}

/// A value is JSON if it can be read so, and else text.
std::string options_from(const std::vector<std::string>& settings) {
  text::Dict options;
  for (const std::string& setting : settings) {
    const size_t sign = setting.find('=');
    if (sign == std::string::npos) fail(ErrorKind::kInput, "--set takes NAME=VALUE, and not '{}'", setting);
    text::expect_utf8(setting, "--set");
    text::Value value = setting.substr(sign + 1);
    const std::string word = lower_case(value.text());
    std::ignore = without_throwing(
        [&] { value = text::parse_json(word == "true" || word == "false" ? word : value.text(), ""); });
    options.set(setting.substr(0, sign), value);
  }
  return to_json(options);
}

}  // namespace

std::string generate_command(const Request& given) {
  Request request = given;
  request.sampling.schema = read_json(request.schema);
  request.sampling.tools = read_json(request.tools);
  request.sampling.adapter = request.adapter;
  const std::string options = options_from(request.template_options);
  std::vector<std::filesystem::path> inputs = request.data;
  inputs.insert(inputs.end(), {request.model, request.draft, request.adapter, request.schema, request.tools,
                               request.messages});
  inputs.insert(inputs.end(), request.images.begin(), request.images.end());
  if (request.prompt.value_or("-") == "-" && request.messages.empty()) inputs.emplace_back("/dev/stdin");
  os::refuse_overwriting({request.chat_file}, inputs);
  if (request.prompt == "-") request.prompt = whole_input();
  // If the reader goes away, the turn is still to be saved.
  if (!request.chat_file.empty()) os::survive_closed_pipe();
  const Task task = open_task(request.model, request, true);
  const LanguageModel& model = task.language_model();
  if (!request.images.empty() && !task.reads_images())
    unsupported("this model reads only text, so it takes no --image");
  request.sampling.template_options = model.read_settings(options).template_options;
  if (!model.has_chat_format() && !request.images.empty() && !request.prompt) request.prompt = "";
  if (request.prompt && !request.chat.system && request.chat_file.empty()) {
    std::vector<Image> images;
    images.reserve(request.images.size());
    for (const std::filesystem::path& path : request.images) images.push_back(Image::open(path));
    print(request.is_raw ? model.complete(*request.prompt, request.sampling)
                         : task.generate(*request.prompt, images, request.sampling),
          request);
    return {};
  }
  Chat chat(model, request.chat);
  read_chat(chat, request);
  if (request.prompt) {
    take_turn(chat, *request.prompt, request.images, request);
  } else if (!request.messages.empty()) {
    take_turn(chat, Messages::from_json(read_json(request.messages)), request);
  } else {
    answer_lines(chat, request);
  }
  return {};
}

}  // namespace rushlight::cli
