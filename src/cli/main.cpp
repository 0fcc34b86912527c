#include <CLI/CLI.hpp>
#include <iostream>

#include "cli/commands.h"

namespace rushlight::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

void add_quantization_options(CLI::App& compile, Request& request) {
  NumberFormat& format = request.format;
  CLI::App* group = compile.add_option_group("Quantization");
  CLI::Option* quantize =
      group->add_option("--quantize", format.format,
                        "int8, a16w8, a16w16, a16w4, a8w4, da8w8, da8w6, da8w4, or float with overrides");
  const std::array details{
      group->add_option("--calibration", request.calibration,
                        "Samples in a .npy or .npz file or a folder of them, or statistics in a .json file"),
      group->add_option("--save-statistics", request.statistics,
                        "A .json file for the ranges that calibration chose"),
      group
          ->add_option("--override", request.overrides,
                       "A module, node, operator or module type, and its format or 'float'")
          ->type_name("NAME FORMAT")
          ->allow_extra_args(false),
      group->add_option("--observer", format.observer, "histogram (the default), min_max or moving_average"),
      group->add_option("--rounding", format.rounding, "Of weights: nearest or balanced"),
      group->add_option("--block-size", format.block_size, "How many input channels share a weight scale"),
      group->add_flag_callback(
          "--per-tensor", [&format] { format.per_channel = false; },
          "One scale for all of a layer's weights"),
      group->add_flag_callback(
          "--unsigned", [&format] { format.is_signed = false; }, "Unsigned activations"),
      group->add_flag_callback(
          "--no-limit-pairs", [&format] { format.limit_pairs = false; },
          "Finer weights, which are slower on x86")};
  for (CLI::Option* detail : details) detail->needs(quantize);
  group
      ->add_option("--quantized-io", request.quantized_io,
                   "Inputs and outputs to make integers, with commas between; 'inputs,outputs' for all")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void add_running_options(CLI::App& runs, Request& request) {
  runs.add_option("inputs", request.inputs, ".npy or .npz files, in the order of the model's inputs");
  runs.add_option("--method", request.method, "By default forward, or the only one");
  runs.add_option("--threads", request.threads, "By default one for each fast core, up to 8")
      ->check(CLI::NonNegativeNumber);
  CLI::Option* device = runs.add_option("--device", request.device, "ssh:HOST or adb:SERIAL, to run there");
  runs.add_option("--runner", request.runner,
                  "A rushlight-runner built for the device; by default rushlight-runner-MACHINE on the PATH")
      ->needs(device);
}

void add_generation_options(CLI::App& generate, Request& request) {
  Sampling& sampling = request.sampling;
  CLI::Option* prompt = generate.add_option(
      "prompt", request.prompt, "Without one, each line of the standard input is a message of a chat");
  generate.add_option("--max-tokens", sampling.max_tokens, "By default until the model stops");
  generate.add_option("--temperature", sampling.temperature, "By default 0, for the likeliest token");
  generate.add_option("--top-k", sampling.top_k, "Draw from so many of the likeliest tokens");
  generate.add_option("--top-p", sampling.top_p,
                      "Draw from the likeliest tokens that have this probability together");
  generate.add_option("--repetition-penalty", sampling.repetition_penalty,
                      "Above 1, it makes earlier tokens less likely");
  generate.add_option("--seed", sampling.seed, "For draws that can be repeated");
  generate.add_option("--threads", request.threads, "By default one for each fast core, up to 8")
      ->check(CLI::NonNegativeNumber);
  const std::array chat{
      generate.add_option("--system", request.chat.system, "The system prompt"),
      generate.add_option("--chat", request.chat_file, "A file that keeps the chat, to go on with it later"),
      generate.add_flag("--drop-oldest", request.chat.drop_oldest,
                        "Forget the oldest turns when the context is full")};
  CLI::Option* raw =
      generate.add_flag("--raw", request.is_raw, "Continue the prompt, in no chat format")->needs(prompt);
  for (CLI::Option* option : chat) raw->excludes(option);
}

int run(int argc, char** argv) {
  Request request;
  std::string (*chosen)(const Request&) = nullptr;
  CLI::App app("Compiles a PyTorch model into one file, and runs it.", "rushlight");
  app.set_version_flag("--version", RUSHLIGHT_VERSION);
  app.require_subcommand(1);
  const auto command = [&](const char* name, const char* summary, const char* model,
                           decltype(chosen) function) {
    CLI::App* added = app.add_subcommand(name, summary)->callback([&chosen, function] { chosen = function; });
    added->add_option("model", request.model, model)->required();
    return added;
  };

  CLI::App* compile = command("compile", "Turn an exported program into a .pte file",
                              "A .pt2 file from torch.export.save, or ExecuTorch's .pte", compile_command);
  compile->add_option(
      "-o,--output", request.output,
      "The .pte file to write, by default beside the model; or a bare .tosa, .vgf or .bin file");
  compile
      ->add_option("--target", request.targets,
                   "cpu, vgf, vulkan, or one such as qnn:SM8650, tosa:TOSA-1.0+INT or "
                   "ethos-u55-128,shards=2; repeat it in order "
                   "of preference")
      ->allow_extra_args(false);
  compile
      ->add_option("--keep-on-cpu", request.keep_on_cpu,
                   "A module, node, operator or module type that no delegate may take")
      ->allow_extra_args(false);
  compile->add_option("--runtime", request.runtime,
                      "rushlight, or executorch for a file that a stock ExecuTorch runs");
  compile->add_option("--precision", request.precision, "fp32, or fp16 for AArch64 CPUs that compute in it");
  compile->add_option("--save-data", request.save_data,
                      "A .ptd file for the weights, which programs can share");
  compile->add_option("--dump", request.dump, "A folder for the graph after each stage");
  compile
      ->add_option("--custom-op", request.custom_ops,
                   "An operator, and the name of the native kernel that runs it")
      ->type_name("OP KERNEL")
      ->allow_extra_args(false);
  compile
      ->add_option("--shader", request.shaders,
                   "An operator, and the GLSL or SPIR-V file that runs it, such as blur.comp,filter=linear")
      ->type_name("OP FILE")
      ->allow_extra_args(false);

  add_quantization_options(*compile, request);

  CLI::App* run = command("run", "Run a program once", "A .pte file", run_command);
  run->add_option("-o,--output", request.output,
                  "A .npz file for the outputs, or a .npy file for the only one");
  run->add_flag("--trace", request.traces,
                "Also give what delegates tell of their nodes: costs, and intermediate values");
  CLI::App* bench = command("bench", "Time a program", "A .pte file", bench_command);
  bench->add_option("--seconds", request.seconds, "How long to keep running")
      ->check(CLI::Range(0.0, 86400.0))
      ->capture_default_str();
  for (CLI::App* runs : {run, bench}) add_running_options(*runs, request);
  CLI::App* inspect =
      command("inspect", "Show a program's methods, steps and memory", "A .pte file", inspect_command);
  CLI::App* generate = command("generate", "Answer a prompt, or chat, with a language model",
                               "A .pte file from: python -m rushlight.llm NAME", generate_command);
  add_generation_options(*generate, request);
  for (CLI::App* any : {compile, run, bench, inspect, generate})
    any->add_option("--data", request.data, "A .ptd file with the program's weights")
        ->allow_extra_args(false);
  for (CLI::App* reports : {bench, inspect}) reports->add_flag("--json", request.json, "Print JSON");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (!(std::cout << chosen(request) << std::flush))
    throw std::runtime_error("cannot write to the standard output");
  return 0;
}

}  // namespace
}  // namespace rushlight::cli

int main(int argc, char** argv) {
  try {
    return rushlight::cli::run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "rushlight: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "rushlight: " << error.what() << '\n';
  }
  return rushlight::cli::kFailed;
}
