#include <iostream>
#include <sstream>

#include "base/nearest.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "cli/options.h"
#include "os/console.h"
#include "os/platform.h"

namespace rushlight::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

struct Command {
  const char* name;
  const char* summary;
  const char* model;
  std::string (*function)(const Request&);
  /// Lines, each of which follows "rushlight NAME".
  std::string_view examples;
};

constexpr Command kCommands[] = {
    {"compile", "Turn an exported program or a model of transformers into a .pte file",
     "A .pt2 file from torch.export.save, ExecuTorch's .pte, or the name or folder of a model of "
     "transformers or a LoRA adapter",
     compile_command,
     "model.pt2 -o model.pte\n"
     "HuggingFaceTB/SmolLM2-135M-Instruct -o chat.pte\n"
     "openai/whisper-tiny -o speech.pte\n"
     "model.pt2 --quantize int8 --calibration samples.npz --least-cosine 0.99\n"
     "model.pt2 --target qnn:SM8650 --check sample.npz --strip"},
    {"run", "Run a program once", "A .pte file", run_command,
     "model.pte x.npy -o out.npz\n"
     "model.pte --check --device ssh:board"},
    {"bench", "Time a program", "A .pte file", bench_command, "model.pte --threads 2 --seconds 5"},
    {"inspect", "Show a file's methods, placement, size and memory", "A .pte or .pt2 file", inspect_command,
     "model.pte\n"
     "model.pte --graph model.svg --extract payloads"},
    {"profile", "Show where a program's time goes", "A .pte or .pt2 file", profile_command,
     "model.pte x.npy --html report.html\n"
     "model.pte --device adb:SERIAL --trace trace.json"},
    {"compare", "Show where a program's numbers leave those of another", "A .pte file", compare_command,
     "model.pte model.pt2 x.npy\n"
     "model.pte model.pt2 images.npy --labels labels.npy --html report.html"},
    {"tune", "Find the fastest format that is accurate enough, and write that file",
     "A .pt2 file from torch.export.save, or ExecuTorch's .pte", tune_command,
     "model.pt2 samples.npy -o model.pte\n"
     "model.pt2 images.npy --labels labels.npy --most-drop 0.005 --device ssh:board"},
    {"generate", "Answer a prompt, or chat, with a language model",
     "A .pte file from: rushlight compile NAME", generate_command,
     "model.pte 'Why is the sky blue?'\n"
     "model.pte 'Name a city.' --schema city.json\n"
     "model.pte 'What is this?' --image photo.jpg\n"
     "model.pte --chat today.chat --temperature 0.7"},
    {"transcribe", "Turn speech into text or subtitles", "A .pte file from: rushlight compile NAME",
     transcribe_command,
     "speech.pte talk.mp3\n"
     "speech.pte talk.mp3 -o talk.srt --translate"},
    {"embed", "Turn texts into vectors, for search", "A .pte file from: rushlight compile NAME",
     embed_command, "model.pte 'Owls hunt at night.' 'Bread needs time.' -o vectors.npy"},
    {"rank", "Sort texts by how well they answer a query", "A .pte file from: rushlight compile NAME",
     rank_command, "model.pte 'When do owls hunt?' 'Bread needs time.' 'Owls hunt at night.'"},
    {"classify", "Give the classes of texts or images, or the names in a text",
     "A .pte file from: rushlight compile NAME", classify_command, "model.pte photo.jpg"},
    {"serve", "Offer models through OpenAI's API and a chat page", "A .pte file from: rushlight compile NAME",
     serve_command,
     "model.pte\n"
     "model.pte legal.lora other.pte --port 8000"}};

/// It names the first word that was not understood, which often explains any other error.
std::string usage_message(const CLI::App* app, const CLI::Error& error) {
  const std::vector<CLI::App*> given = app->get_subcommands();
  std::vector<std::string> known = names_in(kCommands, &Command::name);
  if (!given.empty()) known.clear();
  const CLI::App* inner = given.empty() ? app : given[0];
  std::vector<const CLI::App*> groups =
      inner->get_subcommands([](const CLI::App* each) { return each->get_name().empty(); });
  groups.push_back(inner);
  for (const CLI::App* group : groups) {
    for (const CLI::Option* option : group->get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
  }
  for (const std::string& extra : app->remaining(true)) {
    const std::string word = extra.substr(0, extra.find('='));
    const bool is_option = word.starts_with('-');
    if (const std::string guess = did_you_mean(word, known); !guess.empty() && (is_option || given.empty()))
      return printable(fmt::format("There is no {} '{}'{}\n", is_option ? "option" : "command", word, guess),
                       true);
  }
  return printable(CLI::FailureMessage::simple(app, error), true);
}

int run(int argc, char** argv) {
  Request request;
  std::string (*chosen)(const Request&) = nullptr;
  CLI::App app("Compiles a PyTorch model into one file, and runs it.", "rushlight");
  app.set_version_flag("--version", RUSHLIGHT_VERSION);
  app.require_subcommand(1);
  std::string first_examples = "Examples:";
  for (const Command& command : kCommands) {
    const auto line = [&](std::string_view example) {
      return std::string("\n  rushlight ") + command.name + " " + std::string(example);
    };
    first_examples += line(split(command.examples, "\n")[0]);
    app.add_subcommand(command.name, command.summary)
        ->callback([&] { chosen = command.function; })
        ->footer("Examples:" + join(split(command.examples, "\n"), "", line))
        ->add_option("model", request.model, command.model)
        ->required();
  }
  app.footer(first_examples);
  app.add_flag_callback(
      "--cmake-dir",
      [] {
        print_cmake_folder();
        throw CLI::Success();
      },
      "Print the folder to give CMake as rushlight_DIR");
  app.failure_message(usage_message);
  add_options(app, request);
  // Vendors' libraries print to the standard output, where only results belong.
  os::reserve_standard_output();
  // A limit on the size of files then fails a write as a full disk does, and leaves no temporary file.
  os::survive_file_size_limit();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    if (app.exit(error, help) != 0) return kWrongUsage;
    print_result(help.str());
    return 0;
  }
  expand_home(request);
  if (chosen == compile_command && is_language_source(request.model))
    compile_language_model({argv + 2, argv + argc});
  print_result(chosen(request));
  return 0;
}

}  // namespace

void print_result(std::string_view text) {
  static const bool kIsTerminal = os::is_terminal(os::Stream::kOutput);
  // A terminal would take some control characters in a model's text as commands.
  std::string shown(text);
  if (kIsTerminal)
    std::erase_if(shown, [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
  os::print(shown);
}

void print_error(std::string_view message) {
  const bool has_colour =
      os::is_terminal(os::Stream::kError) && os::environment_variable("NO_COLOR").value_or("").empty();
  std::cerr << (has_colour ? "\033[1;31mrushlight:\033[0m " : "rushlight: ") << printable(message, true)
            << '\n';
}

}  // namespace rushlight::cli

int main(int argc, char** argv) {
  try {
    return rushlight::cli::run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "rushlight: out of memory\n";
  } catch (const std::exception& error) {
    rushlight::cli::print_error(error.what());
  }
  return rushlight::cli::kFailed;
}
