#include <unistd.h>

#include <csignal>
#include <iostream>

#include "base/throw.h"
#include "cli/commands.h"

namespace rushlight::cli {
namespace {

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
    print_result("\n");
  }

 private:
  void (*earlier_)(int);
};

void print(Reply reply) {
  {
    const InterruptGuard guard;
    while (const std::optional<std::string> piece = reply.next()) {
      if (!print_result(*piece) || is_stopped != 0) reply.cancel();
    }
  }
  const Reply::Speed speed = reply.speed();
  std::cerr << fmt::format("[prompt: {} tokens, {:.0f} per second; reply: {} tokens, {:.1f} per second]\n",
                           speed.prompt_tokens, speed.prompt_tokens_per_second, reply.tokens().size(),
                           speed.tokens_per_second);
}

void take_turn(Chat& chat, const std::string& message, const Request& request) {
  const Reply reply = chat.send(message, request.sampling);
  const auto save = [&] {
    if (!request.chat_file.empty()) chat.save(request.chat_file);
  };
  try {
    print(reply);
  } catch (const Error&) {
    save();
    throw;
  }
  save();
}

}  // namespace

std::string generate_command(const Request& request) {
  const LanguageModel model(Program(request.model, request.data), request.running);
  if (request.prompt && !request.chat.system && request.chat_file.empty()) {
    print(request.is_raw ? model.complete(*request.prompt, request.sampling)
                         : model.generate(*request.prompt, request.sampling));
    return {};
  }
  Chat chat(model, request.chat);
  if (std::filesystem::exists(request.chat_file)) chat.restore(request.chat_file);
  if (request.chat.system && request.chat.system != chat.system())
    fail(ErrorKind::kInput,
         "the chat in {} has another system prompt; leave --system out, or name a new file",
         request.chat_file);
  if (request.prompt) take_turn(chat, *request.prompt, request);
  const bool is_interactive = isatty(STDIN_FILENO) != 0;
  for (std::string line;
       !request.prompt && (std::cerr << (is_interactive ? "> " : ""), std::getline(std::cin, line));) {
    try {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty()) take_turn(chat, line, request);
    } catch (const Error& error) {
      if (!is_interactive) throw;
      print_error(error.what());
    }
  }
  return {};
}

}  // namespace rushlight::cli
