// Compiling and serving the models of transformers.

#include <algorithm>

#include "base/letter_case.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "cli/commands.h"
#include "os/platform.h"

namespace rushlight::cli {

bool is_language_source(const std::string& model) {
  const std::filesystem::path path = model;
  std::error_code absent;
  if (exists(path, absent))
    return exists(path / "config.json", absent) || exists(path / "adapter_config.json", absent);
  constexpr std::string_view kEndings[] = {".pt2", ".pte", ".ptd", ".pt", ".pth", ".onnx", ".json"};
  const auto suits_a_name = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("-_./").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return !model.empty() && std::isalnum(static_cast<unsigned char>(model[0])) != 0 &&
         std::ranges::all_of(model, suits_a_name) && std::ranges::count(model, '/') <= 1 &&
         std::ranges::count(kEndings, ending_of(path)) == 0;
}

void compile_language_model(std::vector<std::string> arguments) {
  constexpr const char* kStart =
      "try: from rushlight.llm.__main__ import main\n"
      "except ImportError as error: sys.exit(f\"rushlight: {error}; run: {sys.executable} -m pip install "
      "'rushlight[llm]'\")\n"
      "main('rushlight compile', True)";
  run_python(kStart, std::move(arguments));
}

std::string serve_command(const Request& request) {
  serve::Options options = request.serving;
  options.key = os::environment_variable("RUSHLIGHT_API_KEY").value_or("");
  serve::check_options(options);
  std::vector<std::filesystem::path> files = request.others;
  files.insert(files.begin(), request.model);
  std::vector<serve::Offer> offers;
  for (const std::filesystem::path& file : files) {
    const std::string name = printable(to_utf8(file.stem()));
    if (std::ranges::count(offers, name, &serve::Offer::name) > 0)
      fail(ErrorKind::kInput, "two files are named '{}', and clients choose by that name; rename one", name);
    if (ending_of(file) == ".lora" && !offers.empty()) {
      offers.push_back({name, offers.back().task, file});
      // One that does not fit is refused now.
      offers.back().model().complete(std::array{0}, {.max_tokens = 0, .adapter = file});
    } else {
      offers.push_back({name, open_task(file, request, offers.empty())});
    }
  }
  serve::run_server(offers, options, [&](const std::string& address) {
    const bool chats = std::ranges::any_of(offers, &serve::Offer::chats);
    print_result(fmt::format("{} clients the base URL {}/v1\n",
                             chats ? "Chat at " + address + "/ or give" : "Give", address));
  });
}

}  // namespace rushlight::cli
