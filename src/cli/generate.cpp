#include <csignal>
#include <iostream>

#include "base/throw.h"
#include "cli/commands.h"
#include "os/console.h"
#include "os/files.h"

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
  }

 private:
  void (*earlier_)(int);
};

void print(Reply reply) {
  try {
    const InterruptGuard guard;
    while (const std::optional<std::string> piece = reply.next()) {
      print_result(*piece);
      if (is_stopped != 0) reply.cancel();
    }
  } catch (const Error&) {
    std::ignore = without_throwing([] { print_result("\n"); });
    throw;
  }
  print_result("\n");
  const Reply::Speed speed = reply.speed();
  std::cerr << fmt::format("[prompt: {} tokens, {:.0f} per second; reply: {} tokens, {:.1f} per second]\n",
                           speed.prompt_tokens, speed.prompt_tokens_per_second, reply.tokens().size(),
                           speed.tokens_per_second);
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

void take_turn(Chat& chat, std::string_view message, const Request& request) {
  if (request.chat_file.empty()) return print(chat.send(message, request.sampling));
  os::with_lock_file(request.chat_file, [&] {
    // Another command may have taken turns since our last.
    read_chat(chat, request);
    const Reply reply = chat.send(message, request.sampling);
    try {
      print(reply);
    } catch (const Error&) {
      chat.save(request.chat_file);
      throw;
    }
    chat.save(request.chat_file);
  });
}

/// Without the byte order mark and the carriage return that Windows' programs put around a line.
std::string_view message_in(std::string_view line) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

void answer_lines(Chat& chat, const Request& request) {
  const bool is_interactive = os::is_terminal(os::Stream::kInput);
  for (std::string line; std::cerr << (is_interactive ? "> " : ""), std::getline(std::cin, line);) {
    try {
      if (!message_in(line).empty()) take_turn(chat, message_in(line), request);
    } catch (const Error& error) {
      // A person can mend a message, but not a failed write.
      if (!is_interactive || error.kind() != ErrorKind::kInput) throw;
      print_error(error.what());
    }
  }
  if (std::ferror(stdin) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot read the standard input");
}

}  // namespace

std::string generate_command(const Request& request) {
  std::vector<std::filesystem::path> inputs = request.data;
  inputs.emplace_back(request.model);
  if (!request.prompt) inputs.emplace_back("/dev/stdin");
  os::refuse_overwriting({request.chat_file}, inputs);
  // If the reader goes away, the turn is still to be saved.
  if (!request.chat_file.empty()) os::survive_closed_pipe();
  const LanguageModel model(Program(request.model, request.data), request.running);
  if (request.prompt && !request.chat.system && request.chat_file.empty()) {
    print(request.is_raw ? model.complete(*request.prompt, request.sampling)
                         : model.generate(*request.prompt, request.sampling));
    return {};
  }
  Chat chat(model, request.chat);
  read_chat(chat, request);
  if (request.prompt) {
    take_turn(chat, *request.prompt, request);
  } else {
    answer_lines(chat, request);
  }
  return {};
}

}  // namespace rushlight::cli
